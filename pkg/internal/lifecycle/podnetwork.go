package lifecycle

import (
	"context"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// podNetwork keeps a cluster's pod network up to date, and waits until nodes are usable through it.
type podNetwork struct {
	*Cluster
	api      *kube.Client
	rendered distro.Rendered
}

func (c *Cluster) podNetwork(rendered distro.Rendered) podNetwork {
	return podNetwork{c, c.via().API, rendered}
}

func hasEarlierAgent(n *observe.Node) bool { return n.UpdateAgent != nil }

// planUpdate gives nodes what they lack of the pod network, after all that is in the plan.
func (p podNetwork) planUpdate(plan *steps.Plan, nodes []*observe.Node) {
	tunnel, outdated := p.rendered.Network.Tunnel, filter(nodes, hasEarlierAgent)
	// Earlier agents of k0s and k3s had no tunnel, so its port may be closed between hosts whose pods work.
	if tunnel != "" && p.records.Distribution != string(config.Kubeadm) && len(outdated) > 0 {
		plan.Then(steps.Step{Title: "Checking the hosts' firewalls", NoDiagnosis: true, Do: func(ctx context.Context) error {
			certain, _ := p.checkFirewalls(ctx)
			return certain
		}})
	}
	before := plan.All()
	perNode(plan, steps.Step{Title: "Updating the pod network"}, outdated, updateAgent)
	for _, n := range nodes {
		if tunnel == node.WireGuard && !podnetwork.IsPeer(n.Object) {
			plan.Add(steps.Step{
				Title: "Publishing WireGuard keys", Node: n.Name(), After: before,
				Do: func(ctx context.Context) error {
					return podnetwork.PublishKey(ctx, p.api, n, n.Recorded.KubernetesName)
				},
			})
		}
	}
}

func updateAgent(ctx context.Context, n *observe.Node) error {
	err := n.UpdateAgent(ctx)
	if err == nil {
		n.UpdateAgent = nil
	}
	return err
}

func (p podNetwork) checkFirewalls(ctx context.Context) (certain, suspected error) {
	if checker, ok := p.provider.(provider.NetworkChecker); ok {
		return checker.CheckNetwork(ctx, p.driver.Requirements(), p.rendered.Network)
	}
	return nil, nil
}

// revised expects only as much as the cluster can do as it is now, after users have changed it and stopped nodes.
func (p podNetwork) revised(ctx context.Context) (podNetwork, error) {
	err := p.Effect(func() (err error) {
		var down []string
		for _, n := range p.observed.Select(func(n *observe.Node) bool { return !n.Running }) {
			down = append(down, n.Recorded.KubernetesName)
		}
		ctx, cancel := p.WithDeadline(ctx)
		defer cancel()
		p.rendered.Expected, err = p.rendered.Expected.Revise(ctx, p.api, down)
		return err
	})
	return p, err
}

// awaitUsable waits, after all that is in a plan, until nodes of a cluster that has been in use are usable.
func (p podNetwork) awaitUsable(ctx context.Context, plan *steps.Plan, nodes []*observe.Node) error {
	p, err := p.revised(ctx)
	if err != nil {
		return err
	}
	p.planWaits(plan, plan.All(), nodes)
	return p.runUntilUsable(ctx, plan)
}

// planWaits adds the waits for nodes after some of a plan's steps, and returns what [readiness.Plan] does.
func (p podNetwork) planWaits(plan *steps.Plan, after []*steps.Step, nodes []*observe.Node) (settled []*steps.Step) {
	expected := p.rendered.Expected
	settled = readiness.Plan(plan, after, p.api, targets(nodes), expected, p.prober(nodes))
	// On kind's images, the routes among nodes are up to kind's pod network.
	running := slices.Concat(p.working(), nodes)
	if expected.NoNetwork == "" && slices.ContainsFunc(running, func(n *observe.Node) bool { return n.KindImage }) {
		readiness.PlanRoutes(plan, p.api, targets(running))
	}
	return settled
}

// runUntilUsable runs a plan that has the waits, and says what they have left out.
func (p podNetwork) runUntilUsable(ctx context.Context, plan *steps.Plan) error {
	if err := p.run(ctx, plan); err != nil {
		return err
	}
	if caveat := p.rendered.Expected.Caveat(); caveat != "" {
		p.Announce("%s", caveat)
	}
	return nil
}

// prober tries the pod network among the working members and some more nodes. It is nil where that has no probes.
func (p podNetwork) prober(more []*observe.Node) *readiness.Prober {
	if !p.rendered.Expected.Probed {
		return nil
	}
	// A dry run has only listed the agents' updates.
	answersProbes := func(n *observe.Node) bool { return p.DryRun || !hasEarlierAgent(n) }
	return &readiness.Prober{
		API: p.api, Expected: p.rendered.Expected, Timeout: p.ProbeTimeout() / 2, Explain: p.checkFirewalls,
		Members: targets(filter(slices.Concat(p.working(), more), answersProbes)),
	}
}

func targets(nodes []*observe.Node) (all []readiness.Target) {
	for _, n := range nodes {
		all = append(all, readiness.Target{Node: n.Node, KubernetesName: n.Recorded.KubernetesName})
	}
	return all
}
