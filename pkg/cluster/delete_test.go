//go:build unix

package cluster_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// engineWithOneNode serves a Docker that has the cluster "here", until that is deleted.
func engineWithOneNode(t *testing.T) (host string) {
	const labels = `{"io.x-k8s.kind.cluster": "here", "io.x-k8s.kind.role": "control-plane"}`
	var removed atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		filters := r.URL.Query().Get("filters")
		asksForIt := strings.Contains(filters, "kind.cluster=here") || strings.Contains(filters, `kind.cluster"`)
		switch {
		case r.URL.Path == "/_ping":
			w.Header().Set("Api-Version", "1.45")
		case r.Method == http.MethodDelete:
			removed.Store(true)
		case asksForIt && !removed.Load():
			_, _ = io.WriteString(w, `[{"Id": "1", "Names": ["/here-control-plane"], "State": "exited", "Labels": `+labels+`}]`)
		case strings.HasSuffix(r.URL.Path, "/containers/json"), strings.HasSuffix(r.URL.Path, "/images/json"):
			_, _ = io.WriteString(w, "[]")
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return "tcp://" + server.Listener.Addr().String()
}

// useMockDocker also sets up a Podman that does not answer, and returns the home directory.
func useMockDocker(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "KINDLIKE_CACHE_DIR", "KINDLIKE_CONFIG_DIR", "DOCKER_CONFIG"} {
		t.Setenv(name, dir)
	}
	t.Setenv("DOCKER_HOST", engineWithOneNode(t))
	t.Setenv("CONTAINER_HOST", "unix://"+filepath.Join(dir, "podman.sock"))
	t.Setenv("KIND_EXPERIMENTAL_PROVIDER", "")
	return dir
}

func TestOnlyListAllFailsForAnEngineThatDoesNotAnswer(t *testing.T) {
	dir := useMockDocker(t)
	var notes string
	m := &cluster.Manager{Progress: func(e cluster.Event) { notes += e.Text }}
	listed, err := m.List(t.Context())
	if err != nil || len(listed) != 1 || listed[0].Name != "here" || !strings.Contains(notes, "does not answer") {
		t.Errorf("List: got %v, %v, and the notes %q", listed, err, notes)
	}
	if listed, err := m.ListAll(t.Context()); err == nil || len(listed) != 1 {
		t.Errorf("ListAll: got %v, %v", listed, err)
	}
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(dir, "docker.sock"))
	if listed, err := m.List(t.Context()); err == nil {
		t.Errorf("with no engine at all: got %v", listed)
	}
}

func TestAMistypedClusterGetsTheNearestName(t *testing.T) {
	useMockDocker(t)
	t.Setenv("KIND_EXPERIMENTAL_PROVIDER", "docker")
	for name, want := range map[string]string{"heer": `did you mean "here"?`, "production": "'kindlike get clusters'"} {
		_, err := new(cluster.Manager).Describe(t.Context(), name)
		if !errors.Is(err, cluster.ErrNotFound) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestDeleteWhilePodmanDoesNotAnswer(t *testing.T) {
	dir := useMockDocker(t)
	options := cluster.DeleteOptions{Kubeconfig: filepath.Join(dir, "kubeconfig")}
	const entries = "apiVersion: v1\nkind: Config\ncontexts: [{name: kind-here}, {name: kind-there}]\n"
	if err := os.WriteFile(options.Kubeconfig, []byte(entries), 0o600); err != nil {
		t.Fatal(err)
	}
	deleteAndLook := func(name string) (listed bool, err error) {
		err = (&cluster.Manager{}).Delete(t.Context(), name, options)
		left, _ := os.ReadFile(options.Kubeconfig)
		return strings.Contains(string(left), "kind-"+name), err
	}

	if listed, err := deleteAndLook("here"); listed || err != nil {
		t.Errorf("Docker's cluster: still listed: %v, error: %v", listed, err)
	}
	listed, err := deleteAndLook("there")
	if !listed || err == nil || !strings.Contains(err.Error(), "KIND_EXPERIMENTAL_PROVIDER=docker") {
		t.Errorf("a cluster that may be Podman's: still listed: %v, error: %v", listed, err)
	}
	t.Setenv("KIND_EXPERIMENTAL_PROVIDER", "docker")
	if listed, err := deleteAndLook("there"); listed || err != nil {
		t.Errorf("after following the advice: still listed: %v, error: %v", listed, err)
	}
}
