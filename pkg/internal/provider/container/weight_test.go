package container

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"

	"github.com/kindlike/kindlike/pkg/internal/engine"
)

// engineWithWeights is a mockEngine whose containers have the cpu.weight that a runtime makes of their shares.
func engineWithWeights(t *testing.T, weights map[int64]string) (*mockEngine, *Provider) {
	m := &mockEngine{containers: map[string]*mockContainer{}}
	routes := m.routes()
	routes["POST /containers/{name}/update"] = func(r mockRequest) any { //nolint:unparam // It has no answer.
		r.c.HostConfig.CPUShares = bodyOf[container.UpdateConfig](r).CPUShares
		return struct{}{}
	}
	routes["POST /containers/{name}/exec"] = func(r mockRequest) any {
		m.outputs = append(m.outputs, weights[r.c.HostConfig.CPUShares])
		return container.ExecCreateResponse{ID: fmt.Sprint(len(m.outputs) - 1)}
	}
	mux := http.NewServeMux()
	for pattern, handle := range routes {
		mux.HandleFunc(strings.Replace(pattern, " ", " /v1.45", 1), func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, handle) })
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	api, err := client.NewClientWithOpts(client.WithHost("tcp://"+server.Listener.Addr().String()), client.WithVersion("1.45"))
	if err != nil {
		t.Fatal(err)
	}
	return m, &Provider{Engine: &engine.Engine{Client: api}}
}

func TestControlPlanesGetTheDefaultWeightBackOnEveryRuntime(t *testing.T) {
	linear := func(shares int64) string { return fmt.Sprintln(1 + (shares-2)*9999/262142) }
	if linear(linearShares) != defaultWeight+"\n" {
		t.Errorf("linearShares gives the weight %s", linear(linearShares))
	}
	for name, runtime := range map[string]struct {
		weights map[int64]string
		want    int64
	}{
		"cgroup v1":           {nil, defaultShares},
		"cgroup v2, old runc": {map[int64]string{defaultShares: linear(defaultShares)}, linearShares},
		"cgroup v2, new runc": {map[int64]string{defaultShares: "100\n"}, defaultShares},
	} {
		m, on := engineWithWeights(t, runtime.weights)
		nodes := []struct {
			name, cluster string
			shares, want  int64
		}{
			{"boosted", "c", bootShares, runtime.want}, {"set-by-hand", "c", 512, 512}, {"still-booting", "other", bootShares, bootShares},
		}
		for _, n := range nodes {
			c := &mockContainer{state: container.StateRunning}
			c.Config = &container.Config{Labels: map[string]string{clusterLabel: n.cluster, roleLabel: controlPlaneRole}}
			c.HostConfig = &container.HostConfig{Resources: container.Resources{CPUShares: n.shares}}
			m.containers[n.name] = c
		}
		if err := on.ResetCPUWeights(t.Context(), "c"); err != nil {
			t.Fatal(err)
		}
		for _, n := range nodes {
			if got := m.get(n.name).HostConfig.CPUShares; got != n.want {
				t.Errorf("%s: %s has %d shares, want %d", name, n.name, got, n.want)
			}
		}
	}
}
