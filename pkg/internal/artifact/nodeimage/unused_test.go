package nodeimage

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"

	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

func TestWhichImagesPruningKeeps(t *testing.T) {
	const outdated, base = "kindlike/node:v1.34.3-release-0123456789ab", "kindlike/base:1"
	version := kubeversion.Version{Minor: 34, Patch: "3"}
	current := origin{name: "release", version: version, key: currentKey("release", "v1.34.3", "amd64")}.imageName()
	var details image.InspectResponse
	const inspected = `{"Architecture": "amd64", "Config": {}, "RootFS": {"Layers": ["lower", "upper"]}}`
	if err := json.Unmarshal([]byte(inspected), &details); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		keeper          keeper
		repository, tag string
		kept            bool
	}{
		"current":            {keeper{}, localRepository, current, true},
		"current, on Podman": {keeper{}, localRepository, "localhost/" + current, true},
		"current, with all":  {keeper{all: true}, localRepository, current, false},
		"outdated":           {keeper{}, localRepository, outdated, false},
		"in use":             {keeper{containers: []container.Summary{{ImageID: "id"}}}, localRepository, outdated, true},
		"the user's tag":     {keeper{all: true}, localRepository, "kindlike/node:mine", true},
		"a kept node's base": {keeper{layers: []string{"lower", "upper", "node"}}, baseRepository, base, true},
		"another base":       {keeper{layers: []string{"lower", "node"}}, baseRepository, base, false},
	} {
		if got := test.keeper.needs("id", test.repository, []string{test.tag}, details); got != test.kept {
			t.Errorf("%s: kept is %v", name, got)
		}
	}
}

func TestPruningTheCacheLeavesWhatIsCurrentOrNotOurs(t *testing.T) {
	store := cache.Cache{Dir: t.TempDir()}
	const prefix = "bundles/kubeadm-v1.34.3-amd64-release-"
	current := prefix + currentKey("release", "v1.34.3", "amd64")
	for _, entry := range []string{current, prefix + "0123456789ab", "parts/old", "parts/new", "parts/cut"} {
		if _, err := store.Fill(t.Context(), entry, func(string) error { return nil }); err != nil {
			t.Fatal(err)
		}
	}
	store.Mark("parts/foreign")
	old := time.Now().Add(-2 * partLife)
	err := errors.Join(os.Rename(store.Path("parts/cut"), store.Path("parts/cut.partial")),
		os.Chtimes(store.Path("parts/old"), old, old), os.Chtimes(store.Path("parts/foreign"), old, old))
	items, listErr := UnusedInCache(store, false)
	for _, item := range items {
		err = errors.Join(err, item.Remove(t.Context()))
	}
	left, _ := filepath.Glob(store.Path("*/*[^k]")) // Locks are left out.
	want := []string{store.Path(current), store.Path("parts/foreign"), store.Path("parts/new")}
	if err := errors.Join(err, listErr); err != nil || len(items) != 3 || !slices.Equal(left, want) {
		t.Errorf("%d items were removed, and %v is left: %v", len(items), left, err)
	}
}
