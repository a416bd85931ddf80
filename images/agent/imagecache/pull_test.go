//go:build linux

package imagecache

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

// Whole pulls are tested with containerd's own client, in pkg/internal/node/imagecache.

func TestASourceIsWhereContainerdWouldGo(t *testing.T) {
	for _, test := range []struct{ registry, url, want string }{
		{"docker.io", "", "https://registry-1.docker.io/v2"},
		{"docker.io", "https://registry-1.docker.io", "https://registry-1.docker.io/v2"},
		{"lab.test:5000", "", "https://lab.test:5000/v2"},
		{"lab.test:5000", "http://lab.test:5000", "http://lab.test:5000/v2"},
		{"docker.io", "https://mirror.test/hub/", "https://mirror.test/hub/v2?ns=docker.io"},
		{"docker.io", "https://mirror.test/hub/v2/", "https://mirror.test/hub/v2?ns=docker.io"},
		{"localhost:5000", "", ""},
		{"[::1]:5000", "", ""},
		{"", "", ""},
	} {
		var got string
		if sources, err := sourcesOf(test.registry, strings.Fields(test.url)); err == nil {
			got = sources[0].String()
		}
		if got != test.want {
			t.Errorf("%q through %q is at %q; want %q", test.registry, test.url, got, test.want)
		}
	}
}

func TestOnlyPullsAreTaken(t *testing.T) {
	cache, err := Open(t.TempDir(), 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	blob := "/blobs/sha256:" + strings.Repeat("a", 64)
	for request, want := range map[string]bool{
		"HEAD /v2/a/b/manifests/v1.0_x": true, "GET /v2/a" + blob: true, "GET /v2/manifests/blobs" + blob: true,
		"PUT /v2/a/manifests/1": false, "GET /v2/a/../b" + blob: false, "GET /v2/a/blobs/salt": false,
		"GET /v2/a/manifests/..": false, "GET /v2/a%3Fx/manifests/1": false, "GET /v2/_catalog": false,
	} {
		method, path, _ := strings.Cut(request, " ")
		if _, err := cache.parse(httptest.NewRequest(method, path+"?ns=lab.test", http.NoBody)); (err == nil) != want {
			t.Errorf("%s: %v", request, err)
		}
	}
}

func TestANewerCacheIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	usage := filepath.Join(dir, protocol.ImageCacheUsageName)
	if err := os.WriteFile(usage, []byte(`{"formatVersion": 2}`), 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir, 1); err == nil || !strings.Contains(err.Error(), "newer kindlike") {
		t.Errorf("got %v", err)
	}
}
