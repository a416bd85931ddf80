package lifecycle

import (
	"context"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// reconcile changes the nodes of a cluster that is up.
type reconcile struct {
	*Cluster
	options ApplyOptions
	change  planner.Change

	draft   draft
	volumes *volumes
	joined  []*observe.Node
	// relabelled names the nodes whose labels or taints were changed, and relabelling is how.
	relabelled  []string
	relabelling steps.Plan
}

func (r *reconcile) execute(ctx context.Context) error { return inOrder(ctx, r.begin, r.finish) }

// begin ends with a cluster that has only nodes that work.
func (r *reconcile) begin(ctx context.Context) error {
	return inOrder(ctx, r.checkConfig, r.checkVolumes, r.updatePodNetwork, r.finishVolumeMoves, r.clearNodes)
}

func (r *reconcile) finish(ctx context.Context) error {
	return inOrder(ctx,
		r.joinNodes,
		r.prepareForAddons,
		r.handOnBaseline,
		// Before any removal, so that the pods of the last worker have control planes to go to.
		r.updateNodes,
		r.removeNodes,
		r.moveStrandedVolumes,
		r.setAPIBackends,
		r.scheduleRenewals,
		r.updatePartitions,
		r.awaitUsable,
	)
}

// settle finishes what a change left undone once its nodes had come or gone: labels, taints and volumes.
func (c *Cluster) settle(ctx context.Context) error {
	r := &reconcile{Cluster: c, change: planner.Change{Target: c.records.Members()}}
	rendered, err := c.renderMembers()
	if err != nil {
		return err
	}
	r.draft.Rendered = rendered
	return inOrder(ctx, r.checkVolumes, r.finishVolumeMoves, r.updateNodes, r.moveStrandedVolumes)
}

// checkConfig shows a mistake in a patch before anything is changed.
func (r *reconcile) checkConfig(context.Context) error {
	request := r.renderer().request(r.change.Target, r.change.Join)
	resolved, err := r.connector.Preview(request)
	if err != nil {
		return err
	}
	r.draft, err = r.renderer().draft(request, resolved)
	if err != nil {
		return err
	}
	if r.options.Config != nil {
		r.warn(slices.Concat(r.options.Config.Warnings(), r.draft.Warnings)...)
	}
	return nil
}

func (r *reconcile) checkVolumes(ctx context.Context) error {
	r.volumes = &volumes{Cluster: r.Cluster, change: r.change, rendered: r.draft.Rendered, options: r.options}
	return r.volumes.preflight(ctx)
}

// updatePodNetwork has no steps in a dry run on a cluster that is down, for which the start has listed them.
func (r *reconcile) updatePodNetwork(ctx context.Context) error {
	var plan steps.Plan
	r.podNetwork(r.draft.Rendered).planUpdate(&plan, filter(r.working(), func(n *observe.Node) bool {
		return n.Object != nil && !slices.Contains(r.change.Leaving(), n.Name())
	}))
	return r.run(ctx, &plan)
}

func (r *reconcile) finishVolumeMoves(ctx context.Context) error {
	if inventory := r.volumes.inventory; inventory == nil || !inventory.Unfinished {
		return nil
	}
	return r.volumes.finishMoves(ctx)
}

func (r *reconcile) clearNodes(ctx context.Context) error {
	return r.remove(ctx, r.change.Clear, &steps.Plan{})
}

func (r *reconcile) removeNodes(ctx context.Context) error {
	return r.remove(ctx, r.change.Remove, &r.relabelling)
}

func (r *reconcile) remove(ctx context.Context, names []string, preparation *steps.Plan) error {
	if len(names) == 0 {
		return nil
	}
	removing := &removal{
		volumes: r.volumes, preparation: preparation,
		nodes: planner.InLeavingOrder(r.observed, names), through: r.via(slices.Concat(names, r.change.Remove)...),
	}
	return removing.execute(ctx)
}

func (r *reconcile) joinNodes(ctx context.Context) error {
	if len(r.change.Join) == 0 {
		return nil
	}
	request := r.renderer().request(r.change.Target, r.change.Join)
	j := &join{
		provisioning: provisioning{Cluster: r.Cluster, request: request, draft: r.draft},
		options:      r.options, through: r.via(r.change.Leaving()...),
	}
	if err := j.execute(ctx); err != nil {
		return err
	}
	r.joined = j.nodes()
	if len(r.change.Remove) == 0 {
		return nil
	}
	// The removals may have to go through a control plane that has only now joined.
	return r.Effect(func() error { return r.observe(ctx) })
}

func (r *reconcile) moveStrandedVolumes(ctx context.Context) error {
	changed := len(r.change.Leaving())+len(r.change.Join)+len(r.change.Adopt)+len(r.relabelled) > 0
	if r.volumes.stranded || (changed && r.volumes.existed) {
		return r.volumes.followPods(ctx)
	}
	return nil
}

func (r *reconcile) awaitUsable(ctx context.Context) error {
	// A join has waited for its own nodes.
	onlyJoined := r.options.Config == nil && len(r.change.Leaving()) == 0
	// A dry run of a cluster that is as the config says has no steps.
	unchanged := r.DryRun && len(slices.Concat(r.Listed...)) == 0
	if r.options.NoWait || onlyJoined || unchanged {
		return nil
	}
	// An unhealthy node is no reason for the removal of another to fail.
	var awaited []*observe.Node
	for _, name := range r.change.Target.NodeNames() {
		asked := r.options.Config != nil && !slices.Contains(r.change.Extra, name)
		if i := slices.Index(observe.Names(r.joined), name); i >= 0 {
			awaited = append(awaited, r.joined[i])
		} else if n := r.observed.Node(name); n.Running && !n.Disrupted && (asked || (n.Ready() && n.Up())) {
			awaited = append(awaited, n)
		}
	}
	return r.podNetwork(r.draft.Rendered).awaitUsable(ctx, &steps.Plan{}, awaited)
}
