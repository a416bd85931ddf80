package lifecycle

import (
	"context"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/kubelet"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const rollingBack = "Rolling back"

// provisioning has the phases that get new machines, which a bootstrap and a join share.
type provisioning struct {
	*Cluster
	request provider.Request
	draft   draft
	// plan makes the machines, and goes on to use them. Undoing it takes everything back.
	plan steps.Plan
	// machineStopped is called if a new machine stops unasked.
	machineStopped func(error)

	resolved provider.Resolved
	binaries map[distro.Platform]distro.Binaries
	batch    provider.Batch
	added    []newNode
	endpoint provider.Endpoint
}

// watch returns a context that ends when a new machine stops. Call end once the machines are not new any more.
func (p *provisioning) watch(ctx context.Context) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	p.machineStopped = cancel
	return ctx, func() {
		cancel(nil)
		if p.batch != nil {
			p.batch.Close()
		}
	}
}

// resolveImages checks the machines, and unless this is a dry run, gets what they will run.
func (p *provisioning) resolveImages(ctx context.Context) (err error) {
	p.request.Network = p.draft.Network
	if p.DryRun {
		p.resolved, err = p.provider.Preflight(ctx, p.request)
		return err
	}
	defer p.Timeline.Begin("Resolving images")()
	defer p.StopClock()()
	p.batch, err = p.provider.Prepare(ctx, p.request)
	if err != nil {
		return err
	}
	p.resolved = p.batch.Resolved()
	p.binaries = map[distro.Platform]distro.Binaries{}
	for _, image := range p.resolved.Nodes {
		platform := platformOf(image)
		if _, fetched := p.binaries[platform]; fetched {
			continue
		}
		p.binaries[platform], err = p.driver.FetchBinaries(ctx, p.request.Config, platform)
		if err != nil {
			return err
		}
	}
	return nil
}

// redraft is for images that turn out to be other than the preview took them to be.
func (p *provisioning) redraft(context.Context) (err error) {
	if !p.draft.holdsFor(p.resolved) {
		p.draft, err = p.renderer().draft(p.request, p.resolved)
	}
	return err
}

// provisionMachines makes the machines, and plans their boot.
func (p *provisioning) provisionMachines(ctx context.Context) error {
	provisionTitle, bootTitle := "Creating nodes", "Booting nodes"
	if !p.capabilities.ProvisionsMachines {
		provisionTitle = "Preparing hosts"
	}
	if !p.capabilities.NodeImages {
		bootTitle = "Installing containerd and the images"
	}
	// Stand-ins are all that a dry run has.
	p.added = p.renderer().standIns(p.request, p.resolved)
	p.endpoint = endpointOf(p.request, p.resolved)
	made := p.plan.Add(steps.Step{
		Title: provisionTitle, Nodes: observe.Names(p.nodes()), NoDiagnosis: true,
		Do: p.makeMachines, Undo: func(ctx context.Context) error { return p.batch.Remove(ctx) },
	})
	if err := p.run(ctx, &p.plan); err != nil {
		return err
	}
	for i := range p.added {
		n := &p.added[i]
		n.prepared = p.plan.Add(steps.Step{Title: bootTitle, Node: n.Name(), After: []*steps.Step{made}, Do: n.AwaitBoot})
		n.writable = n.prepared
		if n.WritableAtOnce {
			n.writable = made
		}
	}
	return nil
}

func (p *provisioning) makeMachines(ctx context.Context) error {
	machines, endpoint, err := p.batch.Provision(ctx, p.draft.Network, p.machineStopped)
	p.endpoint = endpoint
	for i, machine := range machines {
		image := p.resolved.Nodes[machine.Name()]
		p.added[i] = newNode{Node: observe.NewNode(machine, p.Log), image: image, binaries: p.binaries[platformOf(image)]}
		p.observed.Nodes = append(p.observed.Nodes, p.added[i].Node)
	}
	return err
}

// connectControlPlanes gives the new ones their clients.
func (p *provisioning) connectControlPlanes(context.Context) error {
	return p.Effect(func() error { return p.observer.Attach(filter(p.nodes(), (*observe.Node).ControlPlane)...) })
}

func (p *provisioning) nodes() (nodes []*observe.Node) {
	for _, n := range p.added {
		nodes = append(nodes, n.Node)
	}
	return nodes
}

func (p *provisioning) firstControlPlane() newNode {
	return p.added[slices.IndexFunc(p.added, func(n newNode) bool { return n.ControlPlane() })]
}

// render works with the machines' own addresses, and returns their entries for the record too.
func (p *provisioning) render() (rendered rendering, entries []record.Node, err error) {
	rendered, err = p.renderer().render(p.request.Config, p.added, p.endpoint)
	if err != nil {
		return rendered, nil, err
	}
	for i, index := range p.request.New {
		n, own := p.added[i], rendered.Nodes[index]
		n.Recorded.Config = p.request.Config.Nodes[index]
		n.Recorded.KubernetesName = own.KubernetesName
		n.Recorded.LabelsAndTaints = own.LabelsAndTaints
		entries = append(entries, n.Recorded)
		p.Preview.Nodes = append(p.Preview.Nodes, PreviewedNode{n.Recorded, n.image, own.ShownConfig})
		p.Log.Debug(string(p.request.Config.Distro)+" config:\n"+own.ShownConfig, "node", n.Name())
	}
	return rendered, entries, nil
}

// planKeepingEtcd has an etcd that a patch has put on a tmpfs outlast a restart of the engine.
func (p *provisioning) planKeepingEtcd(title string, after []*steps.Step) {
	for _, n := range filter(p.nodes(), power{p.Cluster}.mayLoseEtcd) {
		p.plan.Add(steps.Step{
			Title: title, Detail: "Checking etcd's disk", Node: n.Name(), After: after,
			Do: func(ctx context.Context) error {
				_, err := kubelet.KeepEtcd(ctx, n)
				return err
			},
		})
	}
}
