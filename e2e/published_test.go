//go:build e2e

package e2e

import (
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = Describe("A repository of node images", func() {
	It("is asked before a build, which goes ahead if it lacks the image", func() {
		images := emptyUpstream()
		var outage atomic.Int32
		// Whichever tag a build would give is there.
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasPrefix(path.Base(r.URL.Path), "v1.31.") {
				if outage.Add(-1) >= 0 {
					w.WriteHeader(http.StatusServiceUnavailable)
					return
				}
				r.URL.Path = path.Dir(r.URL.Path) + "/any"
			}
			images.ServeHTTP(w, r)
		}))
		DeferCleanup(server.Close)
		repository, published := server.Listener.Addr().String()+"/node", imageSaying("published")
		u := newUser().with("KINDLIKE_IMAGE_REPOSITORY="+repository, "KINDLIKE_FILE_MIRROR="+server.URL,
			"KINDLIKE_REGISTRY_MIRROR="+server.URL, "KINDLIKE_CACHE_DIR="+sharedTempDir())
		build := []string{"build", "node-image", "--source", "release", "--kubernetes-version", "1.31.1"}
		Expect(u.mustFail(build...)).To(
			containAll("Pulling "+repository+":v1.31.1-release-", "Going on without it", "Building the node image"))

		removeNewImagesLater()
		images.PublishImage("node:any", published)
		// Docker asks for a manifest twice before it gives up.
		outage.Store(2)
		pulled := u.mustRun(build...)
		Expect(pulled.Stderr).NotTo(ContainSubstring("Building"))
		Expect(inspect("{{.RepoTags}}", pulled.line())).To(Equal("[" + pulled.line() + "]"))
		Expect(docker("run", "--rm", "--network", "none", pulled.line(), "cat", "/words")).To(Equal("published"))
	})
})
