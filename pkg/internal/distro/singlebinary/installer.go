package singlebinary

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// installer is a rendered cluster.
type installer struct {
	*Driver
	distro.Cluster
	configs Configs
	facts   Facts
	network *podnetwork.Network
}

// Render renders every member's config.
func (d *Driver) Render(cluster distro.Cluster) (distro.Installer, error) {
	if cluster.Bootstrapping {
		if err := cmp.Or(d.checkImages(cluster), d.checkVersions(cluster)); err != nil {
			return nil, err
		}
	}
	configs, err := d.Flavor.Render(cluster)
	if err != nil {
		return nil, err
	}
	facts, networking := configs.Facts(), cluster.Config.Networking
	if err := facts.checkAgainst(networking); err != nil {
		return nil, fmt.Errorf("%s: %w", cluster.Config.Locate("distroConfig"), err)
	}
	return &installer{Driver: d, Cluster: cluster, configs: configs, facts: facts, network: &podnetwork.Network{
		Cluster: cluster, Subnets: facts.Subnets, API: cluster.EndpointIn(facts.Services[0]),
		Installed: !networking.DisableDefaultCNI && !facts.OwnNetwork, Proxied: !facts.NoProxy,
	}}, nil
}

func (d *Driver) checkImages(cluster distro.Cluster) error {
	for _, member := range cluster.Members {
		if member.KindImage && !member.Uninspected {
			return fmt.Errorf("%s needs a node image of kindlike's, and %s has one of kind's; name no image",
				d.Layout.Name, member.Name())
		}
	}
	return nil
}

func (f Facts) checkAgainst(networking config.Networking) error {
	if f.OwnNetwork && networking.DisableDefaultCNI {
		return errors.New("chooses a pod network, and networking.disableDefaultCNI asks for none; keep one of the two")
	}
	if f.OwnNetwork && networking.Encryption == config.WireGuard {
		return errors.New("chooses a pod network, and networking.encryption is for the default one; keep one of the two")
	}
	for _, subnet := range slices.Concat(f.Pods, f.Services) {
		if networking.IPFamily != config.DualStack && subnet.Addr().Is4() != (networking.IPFamily == config.IPv4) {
			return fmt.Errorf("sets the subnet %s; set networking.ipFamily to suit it", subnet)
		}
	}
	return nil
}

func (in *installer) Rendered() distro.Rendered {
	rendered := in.network.Rendered()
	rendered.Warnings = in.facts.Warnings
	rendered.Expected.DNSDomain = in.facts.DNSDomain
	takesDNS := false
	for _, member := range in.Members {
		takesDNS = takesDNS || !slices.ContainsFunc(in.Taints(member), in.RepelsDNS)
		rendered.Nodes = append(rendered.Nodes, distro.RenderedNode{
			KubernetesName: member.Name(), LabelsAndTaints: in.LabelsAndTaints(member), ShownConfig: in.configs.Shown(member),
		})
	}
	switch {
	case rendered.Expected.NoNetwork != "":
	case in.facts.NoDNS:
		rendered.Expected.NoDNS = "CoreDNS is not installed"
	case in.facts.NoProxy:
		rendered.Expected.NoDNS = "it needs something to take kube-proxy's place"
	case !takesDNS:
		rendered.Expected.NoDNS = "taints keep CoreDNS off every node"
	}
	return rendered
}

func (in *installer) Bootstrap(plan *steps.Plan) []*steps.Step {
	const installing = "Installing network and storage"
	first := in.With(config.ControlPlane)[0]
	serving, done := in.planMembers(plan, first)
	allowed := plan.Add(first.Step(installing, "", distro.AllowSystemPods, serving...))
	if in.network.Installed {
		done = append(done, plan.Add(first.Step(installing, "", in.network.Install, allowed)))
	}
	return append(done, plan.Add(first.Step(installing, "", in.InstallStorage, allowed)))
}

func (in *installer) Join(plan *steps.Plan, via distro.Member) { in.planMembers(plan, via) }

// planMembers starts the new control planes one at a time, as etcd needs, and then all workers at once.
// After serving, every control plane's API answers. After registered, each has its Node.
func (in *installer) planMembers(plan *steps.Plan, via distro.Member) (serving, registered []*steps.Step) {
	install := func(ctx context.Context, member distro.Member) error { return in.install(ctx, member, via) }
	register := func(ctx context.Context, member distro.Member) error { return in.register(ctx, member, via) }
	added := slices.Concat(in.New(config.ControlPlane), in.New(config.Worker))
	var installed []*steps.Step
	for _, member := range added {
		installed = append(installed, plan.Add(member.Step("Installing "+in.Layout.Name, "", install, member.Prepared)))
	}
	for i, member := range added {
		title, through := distro.JoiningWorkers, &via
		if member.Name() == via.Name() {
			title, through = distro.StartingControlPlane, nil
		} else if member.ControlPlane() {
			title = distro.JoiningControlPlanes
		}
		start := func(ctx context.Context, member distro.Member) error {
			return in.configs.Start(ctx, member, through, func(ctx context.Context, args ...string) error {
				return in.runService(ctx, member, via, args)
			})
		}
		started := plan.Add(member.Step(title, "", start, append(slices.Clone(serving), installed[i])...))
		labelled := plan.Add(member.Step(title, "", register, started))
		if member.ControlPlane() {
			serving = []*steps.Step{started}
			registered = append(registered, labelled)
		}
	}
	return serving, registered
}

// register awaits a Node, and labels it. A kubelet may not set the labels of roles,
// and k3s would put back at each start any that it was given.
func (in *installer) register(ctx context.Context, member, via distro.Member) error {
	registered := func(ctx context.Context) error { return in.awaitNode(ctx, member, via) }
	if err := in.whileRunning(ctx, member, registered); err != nil {
		return err
	}
	if err := in.pinImages(ctx, member); err != nil {
		return err
	}
	if err := via.API.EditNode(ctx, member.Name(), func(object *corev1.Node) {
		labels := map[string]string{"node-role.kubernetes.io/" + string(member.Desired.Role): "true"}
		maps.Copy(labels, object.Labels)
		maps.Copy(labels, in.LabelsAndTaints(member).Labels)
		object.Labels = labels
		object.Spec.Unschedulable = !in.Bootstrapping
	}); err != nil {
		return err
	}
	// Logs and exec work only once the kubelet has its certificate, or in k3s its tunnel.
	return kube.Retry(ctx, func() error { return via.API.CheckKubelet(ctx, member.Name()) })
}

// Taints returns a member's, as both distributions' flags take them.
func Taints(cluster distro.Cluster, member distro.Member) (texts []string) {
	for _, taint := range cluster.Taints(member) {
		texts = append(texts, taint.ToString())
	}
	return texts
}
