package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

const defaultCapacity = 100

var endpoint = provider.Endpoint{Addresses: node.Addresses{V4: netip.MustParseAddr("192.0.2.1")}}

type machines struct{ *Session }

// Backend returns the session's way to machines.
func (s *Session) Backend() provider.Backend { return machines{s} }

func (machines) Name() config.Provider { return "simulation" }

func (p machines) Names() []config.Provider { return []config.Provider{p.Name()} }

// Capabilities leave out PublishesAPI, since there is no kubeconfig.
func (p machines) Capabilities() node.Capabilities {
	if p.world.Hosts {
		return node.Capabilities{PrivateNetwork: true}
	}
	return node.Capabilities{
		ProvisionsMachines: true, NodeImages: true, SharedKernel: true, PrivateNetwork: true, PowersOff: true,
	}
}

func (machines) Knows(string) (bool, error) { return true, nil }

func (machines) List(context.Context) ([]provider.Summary, error) { return nil, errors.ErrUnsupported }

func (p machines) Open(provider.Options) provider.Connector { return p }

func (p machines) Connect(context.Context) (provider.Provider, error) { return p, nil }

func (machines) Close() {}

func (machines) Identify(_ context.Context, desired *config.Cluster) (*config.Cluster, error) {
	return desired, nil
}

func (machines) Node(context.Context, string) (node.Node, error) { return nil, errors.ErrUnsupported }

func (machines) APIServers(context.Context, provider.Machine, int, bool) ([]provider.APIServer, error) {
	return nil, errors.ErrUnsupported
}

func (machines) CleanUp(context.Context, []string) error { return nil }

func (p machines) Discover(ctx context.Context) (infra provider.Infrastructure, err error) {
	w := p.world
	err = p.read(ctx, "discover", func() error {
		for _, name := range w.Machines() {
			infra.Machines = append(infra.Machines, p.describe(w.machines[name]))
		}
		slices.SortStableFunc(infra.Machines, func(a, b provider.Machine) int {
			return strings.Compare(string(a.Role), string(b.Role))
		})
		infra.Endpoint, infra.Locker = endpoint, p
		if !w.Hosts && w.lb == nil {
			infra.RestoreLoadBalancer = p.restoreLoadBalancer
		}
		if w.lb != nil {
			infra.LoadBalancer = &provider.Machine{
				Node: node.Absent(w.Name + "-balancer"), Power: loadBalancerPower(p), Running: w.lb.running,
			}
		}
		return nil
	})
	return infra, err
}

func (s *Session) describe(m *machine) provider.Machine {
	h := handle{Session: s, name: m.name, address: m.address}
	described := provider.Machine{
		Node: h, Power: h, Updater: updater{h}, Role: m.role, Addresses: node.Addresses{V4: m.address}, Hostname: m.name,
		Running: m.running, Stopped: !m.running,
	}
	if m.unreachable {
		described.Running, described.Stopped, described.Problem = false, false, errUnreachable
	}
	return described
}

// EnsureRegistry finds every port taken.
func (p machines) EnsureRegistry(ctx context.Context, _ *config.Cluster) error {
	return p.read(ctx, "start the registry", func() error { return errors.New("the port is already in use") })
}

func (machines) StartRegistry(context.Context) error { return nil }

func succeed() error { return nil }

// TryLock always succeeds, since sessions follow each other.
func (p machines) TryLock(ctx context.Context, _ string, _ func(error)) (func(), error) {
	return func() {}, p.read(ctx, "lock", succeed)
}

func (machines) Preview(request provider.Request) (provider.Resolved, error) {
	version, err := kubeversion.Parse(cmp.Or(request.Recorded.KubernetesVersion, firstVersion))
	resolved := provider.Resolved{Nodes: map[string]provider.ResolvedImage{}, Example: endpoint}
	for _, i := range request.New {
		resolved.Nodes[request.Config.Nodes[i].Name] = provider.ResolvedImage{Version: version}
	}
	return resolved, err
}

func (p machines) Preflight(ctx context.Context, request provider.Request) (provider.Resolved, error) {
	if err := p.read(ctx, "preflight", succeed); err != nil {
		return provider.Resolved{}, err
	}
	return p.Preview(request)
}

func (p machines) Prepare(ctx context.Context, request provider.Request) (provider.Batch, error) {
	resolved, err := p.Preflight(ctx, request)
	if err != nil {
		return nil, err
	}
	return &batch{Session: p.Session, Locker: p, request: request, resolved: resolved}, nil
}

func (p machines) SetAPIBackends(ctx context.Context, controlPlanes []node.Addresses, _ int) error {
	return p.change(ctx, "set the API backends", func() error {
		if p.world.Hosts {
			return nil
		}
		if p.world.lb == nil {
			return errors.New("there is no load balancer")
		}
		p.world.lb.backends = primaries(controlPlanes)
		return nil
	})
}

func (p machines) restoreLoadBalancer(ctx context.Context, _ *config.Cluster, backends []node.Addresses, _ int) error {
	return p.change(ctx, "restore the API load balancer", func() error {
		p.world.lb = &loadBalancer{running: true, backends: primaries(backends)}
		return nil
	})
}

func primaries(all []node.Addresses) (addresses []netip.Addr) {
	for _, each := range all {
		addresses = append(addresses, each.Primary())
	}
	return addresses
}

func (p machines) Delete(ctx context.Context) (removed []string, err error) {
	infra, err := p.Discover(ctx)
	if err != nil {
		return nil, err
	}
	for _, m := range infra.Machines {
		if err := p.change(ctx, "delete "+m.Name(), func() error { p.world.remove(m.Name()); return nil }); err != nil {
			return removed, err
		}
		removed = append(removed, m.Name())
	}
	return removed, p.change(ctx, "delete the API load balancer", func() error { p.world.lb = nil; return nil })
}

// remove destroys a machine. The cluster's state goes with the last control plane.
func (w *World) remove(name string) {
	delete(w.machines, name)
	for _, m := range w.machines {
		if m.role == config.ControlPlane {
			return
		}
	}
	w.etcd = nil
	clear(w.objects)
}

type batch struct {
	*Session
	provider.Locker
	resolved provider.Resolved
	request  provider.Request
	made     []string
	madeLB   bool
}

func (b *batch) Resolved() provider.Resolved { return b.resolved }

func (b *batch) Provision(
	ctx context.Context, _ node.Network, _ func(error),
) (made []provider.Machine, _ provider.Endpoint, err error) {
	w := b.world
	if !b.request.Joining && !w.Hosts {
		err = b.change(ctx, "make the API load balancer", func() error {
			w.lb, b.madeLB = &loadBalancer{running: true}, true
			return nil
		})
	}
	for _, i := range b.request.New {
		if err != nil {
			break
		}
		desired := b.request.Config.Nodes[i]
		err = b.change(ctx, "make "+desired.Name, func() error {
			m, err := w.makeMachine(desired)
			if err != nil {
				return err
			}
			version := b.resolved.Nodes[m.name].Version
			m.versions = versions{installed: version, apiServer: version}
			described := b.describe(m)
			described.AwaitBoot = func(ctx context.Context) error { return b.read(ctx, "boot "+m.name, succeed) }
			b.made = append(b.made, m.name)
			made = append(made, described)
			return nil
		})
	}
	if err != nil {
		return nil, endpoint, err
	}
	return made, endpoint, nil
}

func (w *World) makeMachine(desired config.Node) (*machine, error) {
	if w.machines[desired.Name] != nil {
		return nil, fmt.Errorf("a machine named %s exists", desired.Name)
	}
	serial := w.next()
	w.machines[desired.Name] = &machine{
		name: desired.Name, role: desired.Role, address: netip.AddrFrom4([4]byte{198, 18, byte(serial >> 8), byte(serial)}),
		running: true, capacity: defaultCapacity,
		files: map[string][]byte{}, dirs: map[string]directory{}, containers: map[string]container{},
	}
	return w.machines[desired.Name], nil
}

func (b *batch) Remove(ctx context.Context) error {
	return b.change(ctx, "remove the batch", func() error {
		for _, name := range b.made {
			b.world.remove(name)
		}
		if b.madeLB {
			b.world.lb = nil
		}
		return nil
	})
}

func (*batch) Close() {}

// Start leaves a container that runs as it is. On a host, it is Kubernetes that starts.
func (h handle) Start(ctx context.Context) error {
	return h.onMachine(ctx, Call{What: "start", Changes: true}, func(m *machine) error {
		if !m.running || h.world.Hosts {
			m.running, m.kubelet = true, m.installed
		}
		return nil
	})
}

func (h handle) Stop(ctx context.Context, kill bool) error {
	return h.onMachine(ctx, Call{What: fmt.Sprint("stop, kill=", kill), Changes: true}, func(m *machine) error {
		m.powerOff()
		return nil
	})
}

func (h handle) Destroy(ctx context.Context) error {
	return h.change(ctx, h.name+": destroy", func() error {
		defer h.world.guardQuorum("destroying " + h.name)()
		h.world.remove(h.name)
		return nil
	})
}

func (h handle) OpenDisk(ctx context.Context, _ []string) (node.Node, func(), error) {
	h.diskOnly = true
	return h, func() {}, h.onMachine(ctx, Call{What: "open the disk"}, func(*machine) error { return nil })
}

type loadBalancerPower machines

func (b loadBalancerPower) Start(ctx context.Context) error { return b.switchTo(ctx, true) }

func (b loadBalancerPower) Stop(ctx context.Context, _ bool) error { return b.switchTo(ctx, false) }

func (b loadBalancerPower) switchTo(ctx context.Context, on bool) error {
	return b.change(ctx, fmt.Sprint("switch the API load balancer to ", on), func() error {
		b.world.lb.running = on
		return nil
	})
}

func (loadBalancerPower) Destroy(context.Context) error { return errors.ErrUnsupported }

func (loadBalancerPower) OpenDisk(context.Context, []string) (node.Node, func(), error) {
	return nil, nil, errors.ErrUnsupported
}
