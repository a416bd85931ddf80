package nodeimage

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/release"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

func TestWithNoNetworkAHostGetsTheBundleThatAnEarlierReleaseCached(t *testing.T) {
	store := cache.Cache{Dir: t.TempDir()}
	version, _ := kubeversion.Parse("1.37.0")
	dir := store.Path("bundles/kubeadm-v1.37.0-amd64-release-0123456789ab")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	earlier, err := bundle.Begin(dir, version, "amd64", bundle.UpstreamImages(version, "1", "1", "1"))
	if err != nil {
		t.Fatal(err)
	}
	files := append(slices.Collect(maps.Keys(bundle.Binaries)), bundle.RootFS)
	for _, role := range bundle.Roles {
		files = append(files, role.File())
	}
	for _, file := range files {
		err = errors.Join(err, earlier.Put(file, strings.NewReader(file)))
	}
	if err := errors.Join(err, earlier.Seal()); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		refuse := func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("no network") }
		offline := &http.Transport{DialContext: refuse}
		ctx, done := download.WithRoute(t.Context(), offline, func() download.Route { return download.Route{} })
		defer done()
		builder := Builder{Cache: store}
		got, err := builder.Bundle(ctx, Request{KubernetesVersion: "1.37.0", Source: release.Name, Arch: "amd64"})
		if err != nil || got.Dir != earlier.Dir {
			t.Errorf("got %+v, %v", got, err)
		}
		_, err = builder.Bundle(ctx, Request{KubernetesVersion: "1.37.1", Source: release.Name, Arch: "amd64"})
		if !errors.Is(err, release.ErrUnreachable) {
			t.Errorf("another version gives %v", err)
		}
	})
}
