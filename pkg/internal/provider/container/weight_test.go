package container

import (
	"fmt"
	"testing"

	"github.com/docker/docker/api/types/container"
)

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
		m := newMockEngine(t)
		m.weights = runtime.weights
		nodes := []struct {
			name, cluster string
			shares, want  int64
		}{
			{"boosted", "c", bootShares, runtime.want},
			{"set-by-hand", "c", 512, 512},
			{"still-booting", "other", bootShares, bootShares},
		}
		for _, n := range nodes {
			c := &mockContainer{state: container.StateRunning}
			labels := map[string]string{clusterLabel: n.cluster, roleLabel: controlPlaneRole}
			c.Config = &container.Config{Labels: labels}
			c.HostConfig = &container.HostConfig{Resources: container.Resources{CPUShares: n.shares}}
			m.containers[n.name] = c
		}
		if err := m.cluster.client.resetCPUWeights(t.Context(), "c"); err != nil {
			t.Fatal(err)
		}
		for _, n := range nodes {
			if got := m.get(n.name).HostConfig.CPUShares; got != n.want {
				t.Errorf("%s: %s has %d shares, want %d", name, n.name, got, n.want)
			}
		}
	}
}

// A weight counts against every container of the engine, so one that lasted would starve other clusters' workers.
func TestTheBootWeightEndsWithTheCreateOrWithTheNextCommand(t *testing.T) {
	m := mockCluster(t, shape{})
	if got := m.get(controlPlaneName).HostConfig.CPUShares; got != defaultShares {
		t.Errorf("after the create, the control plane has %d shares", got)
	}
	// A create that is killed leaves this.
	m.with(controlPlaneName, func(c *mockContainer) { c.HostConfig.CPUShares = bootShares })
	release, err := m.cluster.TryLock(t.Context(), "a command", func(error) {})
	must(t, err)
	release()
	if got := m.get(controlPlaneName).HostConfig.CPUShares; got != defaultShares {
		t.Errorf("after the next command, the control plane has %d shares", got)
	}
}
