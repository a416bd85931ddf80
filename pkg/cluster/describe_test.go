package cluster

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

func clusterOf(lb provider.Machine, machines ...provider.Machine) *observe.Cluster {
	c := &observe.Cluster{Name: "c"}
	c.Record.Config = &config.Cluster{}
	lb.Node = node.Absent("lb")
	c.Infrastructure.LoadBalancer = &lb
	for i, m := range machines {
		m.Node = node.Absent(fmt.Sprint("n", i))
		c.Nodes = append(c.Nodes, &observe.Node{Machine: m})
	}
	return c
}

func TestStateOf(t *testing.T) {
	up, stopped := provider.Machine{Running: true}, provider.Machine{Stopped: true}
	away, faulty := provider.Machine{Problem: errors.New("no route")}, provider.Machine{Running: true, Fault: "is broken"}
	for want, clusters := range map[string][]*observe.Cluster{
		"running":     {clusterOf(up, up, up)},
		"stopped":     {clusterOf(stopped, stopped, stopped)},
		"unreachable": {clusterOf(up, away, away)},
		"degraded":    {clusterOf(up, up, stopped), clusterOf(stopped, up), clusterOf(up, faulty), clusterOf(up)},
	} {
		for i, c := range clusters {
			if got := stateOf(c); got != want {
				t.Errorf("%s #%d: got %s", want, i, got)
			}
		}
	}
}

func TestDetailsHaveTheFirstKnownVersionAndTheOldestMachinesAge(t *testing.T) {
	oldest := time.Unix(100, 0)
	c := clusterOf(provider.Machine{Created: oldest}, provider.Machine{}, provider.Machine{Created: time.Unix(200, 0)})
	got := detailsOf(c, []string{"", "v1.34.3"})
	if got.KubernetesVersion != "v1.34.3" || got.Distro != config.Kubeadm || !got.Created.Equal(oldest) ||
		len(got.Nodes) != 3 || got.Nodes[1].KubernetesVersion != "v1.34.3" || got.Nodes[2].Name != "lb" {
		t.Errorf("got %+v", got)
	}
	if got := detailsOf(c, []string{"", ""}); got.Distro != "" {
		t.Errorf("with no node to ask, got the distro %s", got.Distro)
	}
	c.Record.Distribution = "k0s"
	if got := detailsOf(c, []string{"v1.34.3", ""}); got.Distro != config.K0s {
		t.Errorf("with a record, got the distro %s", got.Distro)
	}
}

func TestAddressesOf(t *testing.T) {
	access := lifecycle.Access{Server: "https://127.0.0.1:6443"}
	want := []Address{{Kind: APIAddress, Address: access.Server}}
	if got := addressesOf(&config.Cluster{}, access); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	port := config.PortMapping{ListenAddress: "::1", HostPort: 8053, ContainerPort: 53, Protocol: config.UDP}
	published := []config.PortMapping{port, {HostPort: 32768, ContainerPort: 6443, Protocol: config.TCP}}
	access.Infrastructure.Machines = []provider.Machine{{Node: node.Absent("w"), Ports: published}}
	nodes := []config.Node{{Name: "w", ExtraPortMappings: published[:1]}}
	access.Infrastructure.ServiceAddresses = []string{"192.0.2.0/28"}
	want = append(want, Address{RegistryAddress, "localhost:5001", ""}, Address{LoadBalancerAddresses, "192.0.2.0/28", ""},
		Address{PortAddress, "[::1]:8053", "w:53/udp"})
	if got := addressesOf(&config.Cluster{RegistryPort: 5001, Nodes: nodes}, access); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAnEnginesProblemKeepsItsCauseApartFromItsRemedy(t *testing.T) {
	problem := &engine.Problem{Cause: "Docker is down; so is its socket", Remedy: "start it"}
	for err, want := range map[error][2]string{
		problem:                                 {problem.Cause, "start it"},
		fmt.Errorf("%w\nso is Podman", problem): {problem.Cause, "start it\nso is Podman"},
		errors.New("a; b"):                      {"a; b", "see the engine's own log"},
	} {
		if got := engineFinding(err); got.Verdict != VerdictProblem || [2]string{got.Detail, got.Remedy} != want {
			t.Errorf("%v: got %+v", err, got)
		}
	}
}
