package container

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

const controlPlaneName, workerName, lbName = "c-control-plane", "c-worker", "c-external-load-balancer"

// shape is how a mock cluster was made. An unlabelled one has only the labels of the first release.
type shape struct{ inside, unlabelled bool }

var shapes = map[string]shape{"fixed": {}, "inside": {inside: true}, "unlabelled": {unlabelled: true}}

func mockSettings() *config.Cluster {
	return (&config.Cluster{
		Name: "c", LoadBalancer: true, RegistryPort: 5001, Networking: config.Networking{IPFamily: config.DualStack},
		Nodes: []config.Node{{Name: controlPlaneName, Role: config.ControlPlane}, {Name: workerName, Role: config.Worker}},
	}).WithDefaults()
}

func mockCluster(t *testing.T, s shape) *mockEngine {
	m := newMockEngine(t)
	settings := mockSettings()
	for i := range settings.Nodes {
		settings.Nodes[i].Image = "node"
	}
	request := provider.Request{Config: settings, New: []int{0, 1}}
	request.Requirements.APIPort = apiLBPort
	b := &batch{Request: request, cluster: m.cluster, id: "run", addressInside: s.inside}
	must(t, b.start(t.Context()))
	b.Close()
	for _, name := range m.names() {
		m.with(name, func(c *mockContainer) {
			if s.unlabelled {
				delete(c.Labels, ipv6Label)
				delete(c.Labels, apiLBLabel)
			}
		})
	}
	m.takeRequests()
	return m
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (m *mockEngine) discover(t *testing.T) provider.Infrastructure {
	t.Helper()
	infra, err := m.cluster.Discover(t.Context())
	must(t, err)
	return infra
}

func (m *mockEngine) machine(t *testing.T, name string) provider.Machine {
	infra := m.discover(t)
	all := slices.Concat(infra.Machines, []provider.Machine{*infra.LoadBalancer})
	return all[slices.IndexFunc(all, func(each provider.Machine) bool { return each.Name() == name })]
}

func (m *mockEngine) expect(t *testing.T, name, state string, boots int) {
	t.Helper()
	if c := m.get(name); c.state != state || c.boots != boots || (state == container.StateRunning && c.halting) {
		t.Errorf("%s is %s after %d boots (halting: %v), want %s after %d", name, c.state, c.boots, c.halting, state, boots)
	}
}

func setPause(t *testing.T, setting *time.Duration, pause time.Duration) {
	usual := *setting
	*setting = pause
	t.Cleanup(func() { *setting = usual })
}

func TestAHealthyClusterCostsNothingExtra(t *testing.T) {
	setPause(t, &stuckAfter, time.Hour)
	for name, s := range shapes {
		m := mockCluster(t, s)
		infra := m.discover(t)
		if requests := m.takeRequests(); len(requests) != 1 {
			t.Errorf("%s: discovery made the requests %q", name, requests)
		}
		for _, machine := range append(infra.Machines, *infra.LoadBalancer) {
			must(t, machine.Start(t.Context()))
			m.expect(t, machine.Name(), container.StateRunning, 1)
			must(t, machine.Stop(t.Context(), false))
			must(t, machine.Stop(t.Context(), false))
			must(t, machine.Start(t.Context()))
			m.expect(t, machine.Name(), container.StateRunning, 2)
			must(t, machine.Destroy(t.Context()))
		}
		for _, request := range m.takeRequests() {
			if strings.HasSuffix(request, "connect") || strings.HasSuffix(request, "/create") {
				t.Errorf("%s: %s was not needed", name, request)
			}
		}
	}
}

func TestStopKillsOnlyWhenToldTo(t *testing.T) {
	m := mockCluster(t, shape{})
	worker := m.machine(t, workerName)
	m.with(workerName, func(c *mockContainer) { c.slow, c.state = true, container.StatePaused })
	ctx, cancel := context.WithCancel(t.Context())
	m.refuse = func(request string) string {
		if strings.HasSuffix(request, "/wait") {
			cancel()
		}
		return ""
	}
	if err := worker.Stop(ctx, false); !errors.Is(err, context.Canceled) {
		t.Errorf("the stop ended with %v", err)
	}
	if c := m.get(workerName); !c.halting || c.killed || c.state != container.StateRunning {
		t.Errorf("the node is %s, halting: %v, killed: %v", c.state, c.halting, c.killed)
	}
	must(t, worker.Stop(t.Context(), true))
	m.expect(t, workerName, container.StateExited, 1)
}

func TestStopReachesANodeThatIsStillBooting(t *testing.T) {
	setPause(t, &signalInterval, time.Millisecond)
	m := mockCluster(t, shape{})
	m.with(workerName, func(c *mockContainer) { c.deaf = 2 })
	must(t, m.machine(t, workerName).Stop(t.Context(), false))
	m.expect(t, workerName, container.StateExited, 1)
}

func TestStartRebootsOnlyANodeThatRunsNoCommandForGood(t *testing.T) {
	for _, test := range []struct {
		failures, boots int32
		reason          string
		refused         bool
	}{{1, 1, "busy", false}, {9, 2, "cannot exec in a stopped state", false}, {9, 1, "no space left on device", true}} {
		m := mockCluster(t, shape{})
		var tries atomic.Int32
		m.refuse = func(request string) string {
			if strings.HasSuffix(request, "/exec") && tries.Add(1) <= test.failures {
				return test.reason
			}
			return ""
		}
		if err := m.machine(t, workerName).Start(t.Context()); (err != nil) != test.refused {
			t.Errorf("%s: the start ended with %v", test.reason, err)
		}
		m.expect(t, workerName, container.StateRunning, int(test.boots))
	}
}

func TestNoPartOfACancelledStopLandsAfterAStart(t *testing.T) {
	for _, name := range []string{workerName, lbName} {
		for _, at := range []string{"/json", "/update", "/kill", "/wait"} {
			m := mockCluster(t, shape{})
			machine := m.machine(t, name)
			ctx, cancel := context.WithCancel(t.Context())
			var pending atomic.Bool
			m.refuse = func(request string) string {
				if strings.HasSuffix(request, at) && ctx.Err() == nil {
					pending.Store(at == "/update" || at == "/kill")
					cancel()
					time.Sleep(20 * time.Millisecond)
					pending.Store(false)
				}
				return ""
			}
			_ = machine.Stop(ctx, false)
			if pending.Load() {
				t.Errorf("%s: the stop returned while the engine had yet to carry out %s", name, at)
			}
			must(t, machine.Start(t.Context()))
			m.with(name, func(c *mockContainer) {
				if c.state != container.StateRunning || c.halting || c.HostConfig.RestartPolicy.IsNone() {
					t.Errorf("%s, cancelled at %s, is %s with the policy %v", name, at, c.state, c.HostConfig.RestartPolicy)
				}
			})
			cancel()
		}
	}
}

func TestAFrozenNodeIsThawedAndNoOther(t *testing.T) {
	setPause(t, &stuckAfter, time.Millisecond)
	for name, end := range map[string]func(provider.Machine) error{
		"stop":    func(n provider.Machine) error { return n.Stop(t.Context(), false) },
		"kill":    func(n provider.Machine) error { return n.Stop(t.Context(), true) },
		"destroy": func(n provider.Machine) error { return n.Destroy(t.Context()) },
	} {
		m := mockCluster(t, shape{})
		for _, frozen := range []string{workerName, controlPlaneName} {
			m.with(frozen, func(c *mockContainer) { c.frozen = true })
		}
		must(t, end(m.machine(t, workerName)))
		if !m.get(controlPlaneName).frozen || len(m.names()) > 3 {
			t.Errorf("%s: another node was thawed, or a container was left among %q", name, m.names())
		}
		_, err := m.cluster.Delete(t.Context())
		if err != nil || len(m.names()) > 0 {
			t.Errorf("%s: the delete left %q: %v", name, m.names(), err)
		}
	}
}

func TestANodeThatPodmanHasGivenUpOnIsThawed(t *testing.T) {
	m := mockCluster(t, shape{})
	m.with(workerName, func(c *mockContainer) { c.frozen, c.state = true, container.StateExited })
	m.refuse = func(request string) string {
		if request == "DELETE /containers/"+workerName && m.get(workerName).frozen {
			return "removing container from runtime: `runc delete --force` failed: exit status 1"
		}
		return ""
	}
	must(t, m.machine(t, workerName).Destroy(t.Context()))
	if names := m.names(); len(names) != 2 {
		t.Errorf("left are %q", names)
	}
}

func TestStartFinishesAShutdownThatHangs(t *testing.T) {
	setPause(t, &stuckAfter, time.Millisecond)
	m := mockCluster(t, shape{})
	m.with(workerName, func(c *mockContainer) { c.frozen, c.halting = true, true })
	must(t, m.machine(t, workerName).Start(t.Context()))
	m.expect(t, workerName, container.StateRunning, 2)
}

func TestStartGivesAddressesBack(t *testing.T) {
	for fault, harm := range map[string]func(c *mockContainer){
		"is disconnected from the network kind":          func(c *mockContainer) { c.endpoints = nil },
		"has the address 172.18.0.5 in place of 172.18.": func(c *mockContainer) { c.connect(&network.EndpointSettings{}) },
		"has the address fd00::5 in place of fd00::ac12:": func(c *mockContainer) {
			c.connect(&network.EndpointSettings{IPAMConfig: &network.EndpointIPAMConfig{IPv4Address: c.Labels[addressLabel]}})
		},
	} {
		for shapeName, s := range shapes {
			for _, name := range []string{workerName, lbName} {
				for _, state := range []string{container.StateRunning, container.StateExited} {
					t.Run(strings.Join([]string{fault, shapeName, name, state}, "/"), func(t *testing.T) {
						checkRepair(t, s, name, fault, func(c *mockContainer) {
							harm(c)
							c.state = state
						})
					})
				}
			}
		}
	}
}

func checkRepair(t *testing.T, s shape, name, fault string, harm func(*mockContainer)) {
	m := mockCluster(t, s)
	before, endpoints := m.machine(t, name), m.get(name).endpoints
	m.with(name, harm)
	harmed := m.machine(t, name)
	if harmed.Addresses != before.Addresses || (harmed.Fault != "") != harmed.Running ||
		(harmed.Running && !s.inside && !strings.HasPrefix(harmed.Fault, fault)) {
		t.Errorf("got %v %q, want %v %q", harmed.Addresses, harmed.Fault, before.Addresses, fault)
	}
	must(t, harmed.Start(t.Context()))
	m.expect(t, name, container.StateRunning, 2)
	if diff := cmp.Diff(endpoints, m.get(name).endpoints); diff != "" {
		t.Error(diff)
	}
}

func TestOpenDisk(t *testing.T) {
	m := mockCluster(t, shape{})
	worker := m.machine(t, workerName)
	must(t, worker.Stop(t.Context(), false))
	for _, dir := range []string{"/data", "/tmp/a", "/variable", "/var/../etc", "/var/run/a"} {
		_, _, err := worker.OpenDisk(t.Context(), []string{"/var/a", dir})
		if err == nil || !strings.Contains(err.Error(), "'kindlike start node c-worker'") || len(m.names()) != 3 {
			t.Errorf("%s: got %v, with the containers %q", dir, err, m.names())
		}
	}
	disk, release, err := worker.OpenDisk(t.Context(), []string{"/var/a"})
	must(t, err)
	defer release()
	host := m.get(m.names()[3]).HostConfig
	if disk.Name() != workerName || !slices.Equal(host.VolumesFrom, []string{workerName}) || !host.AutoRemove {
		t.Errorf("the disk of %s is in a container with %+v", disk.Name(), host)
	}
	if machines := m.discover(t).Machines; len(machines) != 2 {
		t.Errorf("there are %d machines", len(machines))
	}
	removed, err := m.cluster.Delete(t.Context())
	if err != nil || len(removed) != 3 || len(m.names()) > 0 {
		t.Errorf("the delete removed %q and left %q: %v", removed, m.names(), err)
	}
}

func (m *mockEngine) restore(t *testing.T, settings *config.Cluster) error {
	infra := m.discover(t)
	return infra.RestoreLoadBalancer(t.Context(), settings, []node.Addresses{infra.Machines[0].Addresses}, apiLBPort)
}

func TestALostAPILoadBalancerIsRestoredWhereverThatIsCutOff(t *testing.T) {
	for name, s := range shapes {
		for _, at := range []string{"/create", "/archive", "/attach", "/start"} {
			t.Run(name+at, func(t *testing.T) { checkRestoreCutOffAt(t, s, at) })
		}
	}
}

func checkRestoreCutOffAt(t *testing.T, s shape, at string) {
	m := mockCluster(t, s)
	before, old := m.discover(t), m.get(lbName)
	must(t, before.LoadBalancer.Destroy(t.Context()))
	// As if the client had died, nothing reaches the engine from there on.
	var cut, healed atomic.Bool
	m.refuse = func(request string) string {
		if strings.HasSuffix(request, at) {
			cut.Store(true)
		}
		if cut.Load() && !healed.Load() {
			return "cut off"
		}
		return ""
	}
	if m.restore(t, mockSettings()) == nil {
		t.Fatalf("%s was never asked for", at)
	}
	healed.Store(true)
	lost := m.discover(t)
	if !lost.LoadBalancerLost() || !cmp.Equal(lost.Endpoint, before.Endpoint, cmpopts.EquateComparable(netip.Addr{})) {
		t.Errorf("lost: %v, at %v", lost.LoadBalancerLost(), lost.Endpoint)
	}
	must(t, m.restore(t, mockSettings()))
	m.expect(t, lbName, container.StateRunning, 1)
	essence := func(c mockContainer) []any {
		if s.unlabelled {
			c.HostConfig = nil
		}
		return []any{
			c.endpoints, c.Env, c.Entrypoint, c.HostConfig,
			c.Labels[poolLabel], c.Labels[usesRegistryLabel], c.files[protocol.BackendsFile],
		}
	}
	if diff := cmp.Diff(essence(old), essence(m.get(lbName))); diff != "" {
		t.Error(diff)
	}
}

func TestARestoredAPILoadBalancerMovesOnlyAPortThatTheUserDidNotChoose(t *testing.T) {
	m := mockCluster(t, shape{})
	old := m.get(lbName).HostConfig.PortBindings[apiPort][0].HostPort
	must(t, m.discover(t).LoadBalancer.Destroy(t.Context()))
	m.refuse = func(request string) string {
		if !strings.HasSuffix(request, "/start") {
			return ""
		}
		if port := m.get(lbName).HostConfig.PortBindings[apiPort][0].HostPort; port == old || port == "7" {
			return "port is already allocated"
		}
		return ""
	}
	chosen := mockSettings()
	chosen.Networking.APIServerPort = 7
	if err := m.restore(t, chosen); err == nil || !strings.Contains(err.Error(), "has taken its port") {
		t.Errorf("with a chosen port: %v", err)
	}
	must(t, m.restore(t, mockSettings()))
	m.expect(t, lbName, container.StateRunning, 1)
}

func TestALostAPILoadBalancerKeepsItsClaims(t *testing.T) {
	m := mockCluster(t, shape{})
	apiLB := *m.discover(t).LoadBalancer
	pool := ipv4Pool(m.get(lbName).Labels[poolLabel])
	must(t, apiLB.Destroy(t.Context()))
	taken, err := m.cluster.client.takenAddresses(t.Context(), sharedNetwork{}, "another run")
	if err != nil || !taken[apiLB.Addresses.V4] || !taken[pool.Addr().Next()] {
		t.Errorf("%v and %v are not both claimed: %v", apiLB.Addresses.V4, pool, err)
	}
}
