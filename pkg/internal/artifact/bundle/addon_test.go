package bundle

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
)

// withAddon returns a bundle that has the add-on metrics, and that add-on's directory.
func withAddon(t *testing.T) (b *Bundle, dir string) {
	b, addon := sealed(t), BeginAddon(t.TempDir(), config.Metrics, "arm64")
	err := errors.Join(os.WriteFile(addon.ImagePath(), []byte("image"), 0o644), addon.Seal(nil), addon.CopyTo(b.Dir))
	if err != nil {
		t.Fatal(err)
	}
	return b, AddonDir(b.Dir, config.Metrics)
}

func TestAnAddonChangesNeitherTheFormatNorTheKeyOfItsBundle(t *testing.T) {
	b, dir := withAddon(t)
	with, withErr := Open(b.Dir)
	without, withoutErr := Open(sealed(t).Dir)
	addon, addonErr := OpenAddon(dir, config.Metrics, "arm64")
	if err := errors.Join(withErr, withoutErr, addonErr); err != nil {
		t.Fatal(err)
	}
	if with.FormatVersion != 1 || with.Key() != without.Key() || addon.Image != AddonImages[config.Metrics] {
		t.Errorf("got %+v and %+v", with, addon)
	}
}

func TestOpenAddonRefuses(t *testing.T) {
	for _, test := range []struct{ file, content, arch, want string }{
		{addonImage, "changed", "arm64", "is damaged"},
		{addonCRDs, "kind: Pod", "arm64", "is damaged"},
		{addonManifest, `{"formatVersion": 2}`, "arm64", "format version 2"},
		{addonManifest, `{"formatVersion": 1, "name": "metrics", "arch": "arm64"}`, "arm64", "is damaged"},
		{addonImage, "image", "amd64", "built with --arch amd64"},
	} {
		_, dir := withAddon(t)
		if err := os.WriteFile(filepath.Join(dir, test.file), []byte(test.content), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := OpenAddon(dir, config.Metrics, test.arch); !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("want %q, got %v", test.want, err)
		}
	}
}

func TestDefinitionsOtherThanThePinnedOnesAreRefused(t *testing.T) {
	addon := BeginAddon(t.TempDir(), config.Ingress, "amd64")
	if err := os.WriteFile(addon.ImagePath(), []byte("no definition"), 0o644); err != nil {
		t.Fatal(err)
	}
	err := addon.Seal(func(CRDFile) (string, error) { return addon.ImagePath(), nil })
	if !strings.Contains(fmt.Sprint(err), "is not as the Gateway API") {
		t.Errorf("got %v", err)
	}
}
