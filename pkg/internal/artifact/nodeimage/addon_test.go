package nodeimage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/packages"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
)

func writeAddon(t *testing.T, dir, arch string) {
	addon := bundle.BeginAddon(dir, config.Metrics, arch)
	err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(addon.ImagePath(), nil, 0o644), addon.Seal(nil))
	if err != nil {
		t.Fatal(err)
	}
}

func TestACachedAddonIsTakenWhicheverSourceItCameFrom(t *testing.T) {
	t.Setenv(SourceVariable, "")
	builder := Builder{Cache: cache.Cache{Dir: t.TempDir()}}
	writeAddon(t, builder.Cache.Path(addonEntry(&packages.Source{}, config.Metrics, "amd64")), "amd64")
	if got, err := builder.Addon(t.Context(), Request{Arch: "amd64"}, config.Metrics); got.Source != packages.Name {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestABundleGivesOnlyTheAddonsThatItHas(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	writeAddon(t, bundle.AddonDir("both/arm64", config.Metrics), "arm64")
	request := Request{Source: "both", Arch: "arm64"}
	got, err := new(Builder).Addon(t.Context(), request, config.Metrics)
	if err != nil || got.Source != filepath.Join(dir, "both") {
		t.Errorf("got %+v, %v", got, err)
	}
	_, err = new(Builder).Addon(t.Context(), request, config.Ingress)
	if !strings.Contains(fmt.Sprint(err), "kindlike build bundle DIRECTORY --addon ingress") {
		t.Errorf("got %v", err)
	}
}
