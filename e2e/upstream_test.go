//go:build e2e

package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	. "github.com/onsi/ginkgo/v2"

	"github.com/kindlike/kindlike/internal/upstreamtest"
)

// upstream is a local HTTP server and registry with real binaries, laid out as their projects publish them.
type upstream struct {
	*upstreamtest.Upstream
	url, debianMirror string
}

func (u *upstream) env() []string {
	return []string{
		"KINDLIKE_SOURCE=", "KINDLIKE_FILE_MIRROR=" + u.url, "KINDLIKE_REGISTRY_MIRROR=" + u.url,
		"KINDLIKE_DEBIAN_MIRROR=" + u.debianMirror,
	}
}

// emptyUpstream has its storage served, and leaves the rest to the caller.
func emptyUpstream() *upstreamtest.Upstream {
	u := upstreamtest.New()
	storage := httptest.NewServer(http.HandlerFunc(u.ServeStorage))
	DeferCleanup(storage.Close)
	u.StorageURL = storage.URL
	return u
}

// newUpstream serves the contents of a bundle of Kubernetes 1.34.3.
func newUpstream(bundle string) *upstream {
	u := &upstream{Upstream: emptyUpstream()}
	server := httptest.NewServer(u)
	DeferCleanup(server.Close)
	u.url = server.URL
	u.PublishBinaries(runtime.GOARCH, func(file string) []byte { return must(os.ReadFile(filepath.Join(bundle, file))) })
	u.PublishImages(runtime.GOARCH, func(role string) v1.Image {
		return must(tarball.ImageFromPath(filepath.Join(bundle, "images", role+".tar"), nil))
	})

	// Like the real image, this Debian has little but apt, and so the build has to install the rest.
	debian := filepath.Join(GinkgoT().TempDir(), "debian.tar")
	args := []string{"--variant=apt", "--skip=output/dev", "trixie", debian}
	u.debianMirror = host("bash", "-c", "source ../hack/lib/apt.sh; debian_mirror")
	if u.debianMirror != "" {
		// With its own sources gone, only the mirror that the user names can serve the build.
		args = append(args, u.debianMirror, `--customize-hook=rm "$1/etc/apt/sources.list"`)
	}
	host("mmdebstrap", args...)
	image := must(mutate.AppendLayers(empty.Image, must(tarball.LayerFromFile(debian))))
	u.PublishIndex(upstreamtest.Debian, runtime.GOARCH, image)
	return u
}

func layerOf(files map[string][]byte) v1.Layer { return upstreamtest.Layer(files) }
