package release

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/kindlike/kindlike/internal/upstreamtest"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
)

func TestAnAddonHasUpstreamsImageForTheArchitecture(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, dir := newTrial(t, "arm64"), t.TempDir()
		published := must(mutate.Config(empty.Image, v1.Config{User: "published"}))
		tr.upstream.PublishIndex("registry.k8s.io/metrics-server/metrics-server:v0.8.1", "arm64", published)
		if err := tr.FillAddon(tr.through(upstreamtest.Internet(t, tr.upstream.ByHost())), config.Metrics, dir); err != nil {
			t.Fatal(err)
		}
		saved := must(tarball.ImageFromPath(must(bundle.OpenAddon(dir, config.Metrics, "arm64")).ImagePath(), nil))
		if got := must(saved.ConfigFile()); got.Config.User != "published" {
			t.Errorf("got %+v", got)
		}
	})
}

func TestDefinitionsComeFromTheReleasesTagAndMustHaveThePinnedChecksum(t *testing.T) {
	const first = "raw.githubusercontent.com/kubernetes-sigs/gateway-api/v1.6.3/" +
		"config/crd/standard/gateway.networking.k8s.io_backendtlspolicies.yaml"
	synctest.Test(t, func(t *testing.T) {
		tr := newTrial(t, "amd64")
		tr.upstream.PublishIndex("docker.io/library/traefik:v3.7.1", "amd64", empty.Image)
		hosts := tr.upstream.ByHost()
		ctx := tr.through(upstreamtest.Internet(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Host+r.URL.Path == first {
				_, _ = io.WriteString(w, "kind: ClusterRoleBinding")
				return
			}
			hosts.ServeHTTP(w, r)
		})))
		err := tr.FillAddon(ctx, config.Ingress, t.TempDir())
		if !strings.Contains(fmt.Sprint(err), first+" has the SHA-256") {
			t.Errorf("got %v", err)
		}
	})
}
