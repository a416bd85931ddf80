package simulation

import (
	"context"
	"errors"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const localAPI = "localhost:6443"

type driver struct{ *Session }

// NewDriver returns the session's distribution.
func (s *Session) NewDriver(*config.Cluster, progress.Reporter) (distro.Driver, error) {
	return driver{s}, nil
}

// reach returns the handle of whichever machine has a node's name now.
func (s *Session) reach(n node.Node) handle { return handle{Session: s, name: n.Name()} }

func (driver) Requirements() node.HostRequirements {
	return node.HostRequirements{APIPort: distro.APIPort}
}

func (driver) FetchBinaries(context.Context, *config.Cluster, distro.Platform) (distro.Binaries, error) {
	return distro.Binaries{}, nil
}

func (d driver) GeneratePKI() (*distro.PKI, error) { return &distro.PKI{Credentials: d}, nil }

func (d driver) LoadPKI(ctx context.Context, n node.Node) (*distro.PKI, error) {
	err := d.reach(n).onMachine(ctx, Call{What: "read the keys"}, func(*machine) error { return nil })
	return &distro.PKI{Credentials: d}, err
}

func (d driver) API(via node.Node, address string) (*kube.Client, error) {
	transport := apiServer{handle: d.reach(via), balanced: address != localAPI}
	return kube.ClientFor(&rest.Config{Host: "http://" + address, Transport: transport}, func() {})
}

func (d driver) Etcd(via node.Node, address string) (*etcd.Client, error) {
	h := d.reach(via)
	if remote, err := netip.ParseAddrPort(address); err == nil {
		d.world.mu.Lock()
		defer d.world.mu.Unlock()
		h.name, h.address = address, remote.Addr()
		if m := d.world.machineAt(h.address); m != nil {
			h.name = m.name
		}
	}
	return h.etcdClient(), nil
}

func (d driver) StopServices(ctx context.Context, n node.Node) error {
	return d.reach(n).onMachine(ctx, Call{What: "stop the services", Changes: true}, func(m *machine) error {
		d.world.stopKubelet(m)
		m.apiServer = false
		return nil
	})
}

func (w *World) stopKubelet(m *machine) {
	m.kubelet = false
	if w.SingleBinary {
		m.apiServer, m.etcd = false, false
	}
}

func (d driver) ServiceRunsEtcd() bool { return d.world.SingleBinary }

func (driver) DeleteNode(ctx context.Context, api *kube.Client, name string) error {
	return api.DeleteNode(ctx, name)
}

// HoldsLease is never asked, since the API has no leases.
func (driver) HoldsLease(context.Context, node.Node, kube.Leader) (bool, error) { return true, nil }

func (driver) WatchCrashes(node.Node, crashloop.Options) crashloop.Check { return nil }

func (driver) Diagnose(context.Context, node.Node) string { return "" }

type installer struct {
	driver
	distro.Cluster
}

func (d driver) Render(cluster distro.Cluster) (distro.Installer, error) {
	d.LastRendered = cluster
	d.Renders++
	return installer{d, cluster}, nil
}

func (d installer) Rendered() distro.Rendered {
	rendered := distro.Rendered{Expected: readiness.Expectation{NoDNS: "it is not simulated"}, Endpoint: "balancer:6443"}
	for _, m := range d.Members {
		own := distro.RenderedNode{KubernetesName: m.Name(), LabelsAndTaints: d.LabelsAndTaints(m)}
		rendered.Nodes = append(rendered.Nodes, own)
	}
	return rendered
}

func (d installer) Bootstrap(plan *steps.Plan) []*steps.Step {
	var started []*steps.Step
	for _, m := range d.With(config.ControlPlane) {
		started = append(started, plan.Add(d.install("Starting the control plane", m, m.Prepared)))
	}
	for _, m := range d.With(config.Worker) {
		plan.Add(d.install("Joining workers", m, append([]*steps.Step{m.Prepared}, started...)...))
	}
	return started
}

func (d installer) Join(plan *steps.Plan, via distro.Member) {
	const title = "Joining control planes"
	var voting []*steps.Step
	for _, m := range d.New(config.ControlPlane) {
		add := func(ctx context.Context) error { return via.Etcd.AddLearner(ctx, m.Addresses.V4) }
		promote := func(ctx context.Context) error { return via.Etcd.Promote(ctx, m.Addresses) }
		added := plan.Add(steps.Step{Title: title, Node: m.Name(), After: append(voting, m.Prepared), Do: add})
		started := plan.Add(d.install(title, m, added))
		voting = []*steps.Step{plan.Add(steps.Step{Title: title, Node: m.Name(), After: []*steps.Step{started}, Do: promote})}
	}
	for _, m := range d.New(config.Worker) {
		plan.Add(d.install("Joining workers", m, m.Prepared))
	}
}

// install registers a member's Node, and starts its kubelet.
func (d installer) install(title string, m distro.Member, after ...*steps.Step) steps.Step {
	w := d.world
	return steps.Step{Title: title, Node: m.Name(), After: after, Do: func(ctx context.Context) error {
		if d.PKI == nil {
			return errors.New("the installer was given no PKI")
		}
		return d.reach(m).onMachine(ctx, Call{What: "install", Changes: true}, func(on *machine) error {
			if d.Bootstrapping && on.role == config.ControlPlane {
				w.etcd = append(w.etcd, member{id: uint64(w.next()), address: on.address})
				w.makeNamespaces()
				w.editProxy(func(c *corev1.Container) {
					c.Image, c.Args = on.versions.apiServer.String(), []string{gatesOf(d.Config)}
				})
			}
			on.gates = gates{written: gatesOf(d.Config), running: gatesOf(d.Config)}
			w.issue(on, time.Now().Add(year))
			given := d.LabelsAndTaints(m)
			w.register(on.name, given.Labels, given.Taints, !d.Bootstrapping)
			on.installed, on.kubelet = true, true
			return nil
		})
	}}
}

func (w *World) makeNamespaces() {
	for _, name := range []string{namespace, metav1.NamespaceSystem} {
		w.put("namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
}
