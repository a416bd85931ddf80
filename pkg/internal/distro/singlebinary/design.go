package singlebinary

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// installer is one design.
type installer struct {
	*Driver
	distro.Cluster
	rendering Rendering
	facts     Facts
	network   *podnetwork.Network
}

// Render renders every member's config.
func (d *Driver) Render(cluster distro.Cluster) (distro.Installer, error) {
	for _, member := range cluster.Members {
		if cluster.Bootstrapping && member.KindImage && !member.Uninspected {
			return nil, fmt.Errorf("%s needs a node image of kindlike's, and %s has one of kind's; name no image", d.Layout.Name, member.Name())
		}
	}
	if cluster.Bootstrapping {
		if err := d.checkVersions(cluster); err != nil {
			return nil, err
		}
	}
	rendering, err := d.Flavor.Render(cluster)
	if err != nil {
		return nil, err
	}
	facts := rendering.Facts()
	if facts.OwnNetwork && cluster.Config.Networking.DisableDefaultCNI {
		return nil, fmt.Errorf("%s: chooses a pod network, and networking.disableDefaultCNI asks for none; keep one of the two", cluster.Config.Locate("distroConfig"))
	}
	if facts.OwnNetwork && cluster.Config.Networking.Encryption == config.WireGuard {
		return nil, fmt.Errorf("%s: chooses a pod network, and networking.encryption is for the default one; keep one of the two", cluster.Config.Locate("distroConfig"))
	}
	for _, subnet := range slices.Concat(facts.PodSubnets, facts.ServiceSubnets) {
		if family := cluster.Config.Networking.IPFamily; family != config.DualStack && subnet.Addr().Is4() != (family == config.IPv4) {
			return nil, fmt.Errorf("%s: sets the subnet %s; set networking.ipFamily to suit it", cluster.Config.Locate("distroConfig"), subnet)
		}
	}
	return &installer{Driver: d, Cluster: cluster, rendering: rendering, facts: facts, network: &podnetwork.Network{
		PodSubnets: facts.PodSubnets, ServiceSubnets: facts.ServiceSubnets, API: cluster.EndpointIn(facts.ServiceSubnets[0]),
		Tunnel: cluster.Tunnel, OnHosts: !cluster.PrivateNetwork, Proxied: !facts.NoProxy,
	}}, nil
}

func (in *installer) defaultNetwork() bool {
	return !in.Config.Networking.DisableDefaultCNI && !in.facts.OwnNetwork
}

func (in *installer) Rendered() distro.Rendered {
	outcome := distro.Rendered{Endpoint: in.network.API, Network: in.network.Describe(in.defaultNetwork()), Warnings: in.facts.Warnings}
	outcome.Expected.Probed = !in.PrivateNetwork && in.defaultNetwork()
	takesDNS := false
	for _, member := range in.Members {
		marks := in.LabelsAndTaints(member)
		takesDNS = takesDNS || !slices.ContainsFunc(marks.Taints, in.RepelsDNS)
		outcome.Nodes = append(outcome.Nodes, distro.RenderedNode{KubernetesName: member.Name(), LabelsAndTaints: marks, ShownConfig: in.rendering.Shown(member)})
	}
	switch outcome.Expected.DNSDomain = in.facts.DNSDomain; {
	case in.Config.Networking.DisableDefaultCNI:
		outcome.Expected.NoNetwork = "they need the CNI plugin that you install"
	case in.facts.NoDNS:
		outcome.Expected.NoDNS = "CoreDNS is not installed"
	case in.facts.NoProxy:
		outcome.Expected.NoDNS = "it needs something to take kube-proxy's place"
	case !takesDNS:
		outcome.Expected.NoDNS = "taints keep CoreDNS off every node"
	}
	return outcome
}

func (in *installer) Bootstrap(plan *steps.Plan) []*steps.Step {
	const installing = "Installing network and storage"
	first := in.With(config.ControlPlane)[0]
	serving, founded := in.add(plan, first)
	serving = []*steps.Step{plan.Add(steps.Step{Title: installing, Node: first.Name(), After: serving, Do: func(ctx context.Context) error {
		return first.API.AllowPrivilegedPods(ctx, metav1.NamespaceSystem)
	}})}
	if in.defaultNetwork() {
		founded = append(founded, plan.Add(steps.Step{Title: installing, Node: first.Name(), After: serving, Do: func(ctx context.Context) error {
			return in.network.Install(ctx, first.API, first, in.NetworkManifest())
		}}))
	}
	return append(founded, plan.Add(steps.Step{Title: installing, Node: first.Name(), After: serving, Do: func(ctx context.Context) error {
		return in.InstallStorage(ctx, first)
	}}))
}

func (in *installer) Join(plan *steps.Plan, via distro.Member) { in.add(plan, via) }

// add takes the new control planes in one at a time, as etcd needs, and then all workers at once.
// After serving, every control plane's API answers. After registered, each has its Node.
func (in *installer) add(plan *steps.Plan, via distro.Member) (serving, registered []*steps.Step) {
	installed := map[string]*steps.Step{}
	for _, member := range slices.Concat(in.New(config.ControlPlane), in.New(config.Worker)) {
		installed[member.Name()] = plan.Add(steps.Step{Title: "Installing " + in.Layout.Name, Node: member.Name(), After: []*steps.Step{member.Prepared},
			Do: func(ctx context.Context) error { return in.install(ctx, member, via) }})
	}
	enter := func(title string, member distro.Member, through *distro.Member) (entered, marked *steps.Step) {
		entered = plan.Add(steps.Step{Title: title, Node: member.Name(), After: append(slices.Clone(serving), installed[member.Name()]), Do: func(ctx context.Context) error {
			return in.rendering.Enter(ctx, member, through, func(ctx context.Context, args ...string) error { return in.start(ctx, member, via, args) })
		}})
		return entered, plan.Add(steps.Step{Title: title, Node: member.Name(), After: []*steps.Step{entered}, Do: func(ctx context.Context) error {
			return in.mark(ctx, member, via)
		}})
	}
	for _, member := range in.New(config.ControlPlane) {
		title, through := "Joining control planes", &via
		if member.Name() == via.Name() {
			title, through = "Starting the control plane", nil
		}
		entered, marked := enter(title, member, through)
		serving, registered = []*steps.Step{entered}, append(registered, marked)
	}
	for _, member := range in.New(config.Worker) {
		enter("Joining workers", member, &via)
	}
	return serving, registered
}

// mark gives a Node its labels. A kubelet may not set those of roles, and k3s would put back at each start any that it was given.
func (in *installer) mark(ctx context.Context, member, via distro.Member) error {
	if err := in.whileRunning(ctx, member, func(ctx context.Context) error { return in.awaitNode(ctx, member, via) }); err != nil {
		return err
	}
	if err := in.pinHandedOver(ctx, member); err != nil {
		return err
	}
	if err := via.API.EditNode(ctx, member.Name(), func(object *corev1.Node) {
		labels := map[string]string{"node-role.kubernetes.io/" + string(member.Desired.Role): "true"}
		maps.Copy(labels, object.Labels)
		maps.Copy(labels, in.LabelsAndTaints(member).Labels)
		object.Labels, object.Spec.Unschedulable = labels, !in.Bootstrapping
	}); err != nil {
		return err
	}
	// Logs and exec work only once the kubelet has its certificate, or in k3s its tunnel.
	return kube.Retry(ctx, func() error { return via.API.CheckKubelet(ctx, member.Name()) })
}

// Taints returns a member's, as both distributions' flags take them.
func Taints(cluster distro.Cluster, member distro.Member) (texts []string) {
	for _, taint := range cluster.LabelsAndTaints(member).Taints {
		texts = append(texts, (&corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)}).ToString())
	}
	return texts
}
