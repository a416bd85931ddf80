//go:build unix

package cmd

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/google/go-cmp/cmp"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// mockEngine has the stopped clusters "dev" and "staging". It fails when it is asked about the cluster broken.
type mockEngine struct {
	mu         sync.Mutex
	containers []container.Summary
	broken     string
}

func withMockEngine(t *testing.T, broken string) {
	inEmptyHome(t)
	engine := &mockEngine{broken: broken}
	for name := range strings.FieldsSeq("dev-control-plane dev-external-load-balancer dev-worker staging-control-plane") {
		clusterName, role, _ := strings.Cut(name, "-")
		engine.containers = append(engine.containers, container.Summary{
			ID: name, Names: []string{"/" + name}, State: "exited", Created: time.Now().Add(-245 * time.Hour).Unix(),
			Labels: map[string]string{"io.x-k8s.kind.cluster": clusterName, "io.x-k8s.kind.role": role},
		})
	}
	server := httptest.NewServer(engine)
	t.Cleanup(server.Close)
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "DOCKER_CONFIG"} {
		t.Setenv(name, t.TempDir())
	}
	t.Setenv("DOCKER_HOST", "tcp://"+server.Listener.Addr().String())
	t.Setenv("KIND_EXPERIMENTAL_PROVIDER", "docker")
}

func (e *mockEngine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	filters := r.URL.Query().Get("filters")
	switch {
	case r.URL.Path == "/_ping":
		w.Header().Set("Api-Version", "1.45")
	case strings.Contains(filters, "cluster="+e.broken+`"`):
		http.Error(w, "out of order", http.StatusInternalServerError)
	case r.Method == http.MethodDelete:
		id := path.Base(r.URL.Path)
		e.containers = slices.DeleteFunc(e.containers, func(c container.Summary) bool { return c.ID == id })
	case strings.HasSuffix(r.URL.Path, "/containers/json"), strings.HasSuffix(r.URL.Path, "/images/json"):
		_ = json.NewEncoder(w).Encode(slices.DeleteFunc(slices.Clone(e.containers), func(c container.Summary) bool {
			ofItsCluster := strings.Contains(filters, "kind.cluster="+c.Labels["io.x-k8s.kind.cluster"])
			return !ofItsCluster && !strings.Contains(filters, `kind.cluster"`)
		}))
	default:
		http.NotFound(w, r)
	}
}

func TestGet(t *testing.T) {
	withMockEngine(t, "staging")
	const warning = `Warning: cannot describe cluster "staging"`
	for _, test := range []struct{ args, stdout, stderr string }{
		{"clusters", "dev\nstaging\n", ""},
		{"nodes -n dev", "dev-control-plane\ndev-worker\n", ""},
		{"nodes -n stagign", "", "No kind nodes found for cluster \"stagign\".\n" +
			"No cluster has that name; did you mean \"staging\"?"},
		{"nodes -n other -o wide", "", "No kind nodes found for cluster \"other\".\n"},
		{"nodes -n other -o json", "[]\n", ""},
		{"clusters -o wide", `
NAME      PROVIDER   DISTRIBUTION   VERSION     NODES   STATE       AGE
dev       docker     <unknown>      <unknown>   2       stopped     10d
staging   docker     <unknown>      <unknown>   1       <unknown>   <unknown>
`, warning},
		{"nodes -n dev -o wide", `
NAME                CLUSTER   ROLE            PROVIDER   DISTRIBUTION   VERSION     STATE    ADDRESS     AGE
dev-control-plane   dev       control-plane   docker     <unknown>      <unknown>   exited   <unknown>   10d
dev-worker          dev       worker          docker     <unknown>      <unknown>   exited   <unknown>   10d
`, ""},
	} {
		status, stdout, stderr := runCommand(t, "", strings.Fields("get "+test.args)...)
		stderrFits := strings.HasPrefix(stderr, test.stderr) && (stderr == "") == (test.stderr == "")
		if status != 0 || stdout != strings.TrimPrefix(test.stdout, "\n") || !stderrFits {
			t.Errorf("get %s: status %d, stderr %q, stdout:\n%s", test.args, status, stderr, stdout)
		}
	}
}

func TestWideRowsOfNodes(t *testing.T) {
	info := cluster.Info{Name: "c", Provider: "p", Nodes: []cluster.Node{
		{Name: "up", Role: "worker"},
		{Name: "lb", Role: "external-load-balancer", State: "running"},
		{Name: "silent", Role: "worker", State: "unknown", Address: "box"},
	}}
	details := cluster.Details{Distro: "k0s", Nodes: []cluster.NodeDetails{{
		Node:              cluster.Node{Name: "up", State: "running", Address: "192.0.2.1"},
		KubernetesVersion: "v1.34.3", Created: time.Now().Add(time.Hour),
	}}}
	want := []string{
		"up\tc\tworker\tp\tk0s\tv1.34.3\trunning\t192.0.2.1\t0s",
		"lb\tc\texternal-load-balancer\tp\t<none>\t<none>\trunning\t<unknown>\t<unknown>",
		"silent\tc\tworker\tp\tk0s\t<unknown>\t<unknown>\tbox\t<unknown>",
	}
	if diff := cmp.Diff(want, nodeRows(info, details)); diff != "" {
		t.Error(diff)
	}
}

func TestCompletion(t *testing.T) {
	withMockEngine(t, "none")
	const allNodes = "dev-control-plane dev-worker staging-control-plane"
	for line, want := range map[string]string{
		"delete clusters dev ":                         "staging",
		"exec ":                                        allNodes,
		"exec dev-worker ":                             "",
		"delete node ":                                 allNodes,
		"start node -n staging ":                       "staging-control-plane",
		"stop node dev-worker ":                        "dev-control-plane staging-control-plane",
		"load image-archive -n staging --nodes ":       "staging-control-plane",
		"load docker-image -n dev --nodes dev-worker,": "dev-worker,dev-control-plane",
		"get nodes -o ":                                "name wide json",
		"status -o ":                                   "table json",
		"apply --provider ":                            "docker podman ssh",
		"doctor --provider ":                           "docker podman",
		"create cluster --distro ":                     "kubeadm k0s k3s",
		"create node --role ":                          "worker control-plane",
	} {
		checkCompletion(t, line, want)
	}
	for _, c := range allCommands((&app{}).root()) {
		if c.Flags().Lookup("name") != nil {
			checkCompletion(t, strings.TrimPrefix(c.CommandPath(), "kindlike ")+" --name ", "dev staging")
		}
	}
}

func checkCompletion(t *testing.T, line, want string) {
	t.Helper()
	_, stdout, _ := runCommand(t, "", strings.Split("__complete "+line, " ")...)
	if got := strings.Join(strings.Fields(stdout), " "); got != strings.TrimSpace(want+" :4") {
		t.Errorf("%q: got %q", line, got)
	}
}

func TestDeletingAllFailsAfterwardsIfAnEngineIsSilent(t *testing.T) {
	withMockEngine(t, "none")
	t.Setenv("KIND_EXPERIMENTAL_PROVIDER", "") // CONTAINER_HOST names a Podman that does not answer.
	if _, stderr := runFailing(t, "", "delete clusters --all"); !strings.Contains(stderr, "ERROR: no Podman engine") {
		t.Errorf("said %q", stderr)
	}
	t.Setenv("KIND_EXPERIMENTAL_PROVIDER", "docker")
	if status, _, stderr := runCommand(t, "", "get", "clusters"); status != 0 || stderr != "No kind clusters found.\n" {
		t.Errorf("afterwards: status %d, stderr %q", status, stderr)
	}
	if status, _, stderr := runCommand(t, "", "delete", "clusters", "--all"); status != 0 {
		t.Errorf("with no silent engine: status %d, stderr %q", status, stderr)
	}
}

func TestDeletingFromHostsNeedsConsent(t *testing.T) {
	inEmptyHome(t)
	dir := filepath.Join(os.Getenv("KINDLIKE_CONFIG_DIR"), "clusters")
	const inventory = `{"formatVersion": 1, "cluster": "lab",
		"hosts": [{"node": "lab-control-plane", "role": "control-plane", "ssh": {"host": "127.0.0.1", "port": %d}}]}`
	// The host is a server of the test's own, in case the command goes ahead.
	host := httptest.NewServer(http.NotFoundHandler())
	defer host.Close()
	text := fmt.Appendf(nil, inventory, host.Listener.Addr().(*net.TCPAddr).Port)
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "lab.json"), text, 0o600)); err != nil {
		t.Fatal(err)
	}
	if _, stderr := runFailing(t, "", "delete cluster -n lab"); !strings.Contains(stderr, "pass --yes") {
		t.Errorf("said %q", stderr)
	}
}
