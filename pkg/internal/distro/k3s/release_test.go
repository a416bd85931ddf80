package k3s

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

// serveRelease serves assets of v1.34.3+k3s1, and as GitHub does, only after a redirect. It has nothing else.
func serveRelease(t *testing.T, assets map[string]string) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := strings.TrimPrefix(r.URL.Path, "/github.com/k3s-io/k3s/releases/download/v1.34.3+k3s1/")
		if content, found := assets[r.URL.Query().Get("asset")]; found {
			_, _ = w.Write([]byte(content))
		} else if _, found := assets[name]; found {
			http.Redirect(w, r, "/?asset="+name, http.StatusFound)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	t.Setenv("KINDLIKE_CACHE_DIR", t.TempDir())
	t.Setenv("KINDLIKE_FILE_MIRROR", server.URL)
	return server
}

// The names are those of k3s's .github/workflows/release.yml and scripts/package-airgap (v1.35.0).
// Some releases, such as v1.34.2, publish the images' checksums in a file of their own.
func TestTheImagesChecksumMayBeInEitherFile(t *testing.T) {
	for _, list := range []string{"sha256sum-%s.txt", "k3s-airgap-images-%s.sha256sum"} {
		tr, arch := newTrial(t, ""), runtime.GOARCH
		binary, err := os.ReadFile("/bin/sh")
		tr.Expect(err).NotTo(HaveOccurred())
		assets := map[string]string{}
		publish := func(name, content, list string) {
			assets[name] = content
			assets[fmt.Sprintf(list, arch)] += fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(content)), name)
		}
		publish(strings.TrimSuffix("k3s-"+arch, "-amd64"), string(binary), "sha256sum-%s.txt")
		for _, ending := range []string{".tar", ".tar.gz", ".tar.zst"} {
			publish("k3s-airgap-images-"+arch+ending, "images"+ending, list)
		}
		server := serveRelease(t, assets)
		// The second run has only the cache.
		for range 2 {
			driver, err := New(tr.settings, nil)
			tr.Expect(err).NotTo(HaveOccurred())
			platform := distro.Platform{Version: kubeversion.Version{Minor: 34, Patch: "3"}, Arch: arch}
			tr.Expect(driver.(nodeimage.Distro).CheckRelease(t.Context(), platform.Version, arch)).To(Succeed())
			tr.Expect(driver.FetchBinaries(t.Context(), &config.Cluster{}, platform)).Error().NotTo(HaveOccurred())
			server.Close()
		}
		images := fmt.Sprintf("%x", sha256.Sum256([]byte("images.tar")))
		tr.Expect(filepath.Join(os.Getenv("KINDLIKE_CACHE_DIR"), "downloads", images)).To(BeARegularFile())
	}
}

func TestAnUnknownReleaseIsRefusedBeforeTheBundleIsMade(t *testing.T) {
	tr := newTrial(t, "")
	serveRelease(t, nil)
	driver, err := New(tr.settings, nil)
	tr.Expect(err).NotTo(HaveOccurred())
	builder := nodeimage.Builder{Cache: cache.Cache{Dir: t.TempDir()}}
	request := nodeimage.Request{KubernetesVersion: "1.34.0", Source: "release", Arch: "arm64"}
	request.Distro = driver.(nodeimage.Distro)
	tr.Expect(builder.Bundle(t.Context(), request)).Error().To(MatchError(And(
		HavePrefix("there is no k3s v1.34.0+k3s1"),
		ContainSubstring("1.34.11, 1.35.8"), ContainSubstring("--distro-binary"))))
	tr.Expect(os.ReadDir(builder.Cache.Dir)).To(BeEmpty())
}
