package lifecycle

import (
	"context"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const checkingFirewalls = "Checking the hosts' firewalls"

func hasEarlierAgent(n *observe.Node) bool { return n.UpdateAgent != nil }

// planPodNetwork gives nodes what they lack of the pod network, after all that is in the plan.
func (o *Operation) planPodNetwork(plan *steps.Plan, api *kube.Client, nodes []*observe.Node) {
	// Earlier agents of k0s and k3s had no tunnel, so its port may be closed between hosts whose pods work.
	if o.network.Tunnel != "" && o.record.Distribution != string(config.Kubeadm) && slices.ContainsFunc(nodes, hasEarlierAgent) {
		requirements, network := o.driver.Requirements(), o.network
		plan.Then(steps.Step{Title: checkingFirewalls, Do: func(ctx context.Context) error {
			certain, _ := o.Provider.CheckNetwork(ctx, requirements, network)
			return certain
		}})
	}
	before := plan.All()
	for _, n := range nodes {
		if hasEarlierAgent(n) {
			plan.Add(steps.Step{Title: "Updating the pod network", Node: n.Name(), After: before, Do: func(ctx context.Context) error {
				err := n.UpdateAgent(ctx)
				if err == nil {
					n.UpdateAgent = nil
				}
				return err
			}})
		}
		if o.network.Tunnel == node.WireGuard && !podnetwork.IsPeer(n.Object) {
			plan.Add(steps.Step{Title: "Publishing WireGuard keys", Node: n.Name(), After: before, Do: func(ctx context.Context) error {
				return podnetwork.PublishKey(ctx, api, n, n.Recorded.KubernetesName)
			}})
		}
	}
}

// planRoutes waits for the routes among running nodes, where those are up to kind's pod network. A node may be listed twice.
func planRoutes(plan *steps.Plan, api *kube.Client, expected readiness.Expectation, running []*observe.Node) {
	if expected.NoNetwork == "" && slices.ContainsFunc(running, func(n *observe.Node) bool { return n.KindImage }) {
		readiness.PlanRoutes(plan, api, targets(running))
	}
}

// working returns the members that run, as far as is known.
func (o *Operation) working() []*observe.Node {
	return o.observed.Select(func(n *observe.Node) bool { return n.Running && n.Fault == "" && o.isMember(n) })
}

// prober tries the pod network among the working members and some more nodes. It is nil where that has no probes.
func (o *Operation) prober(api *kube.Client, expected readiness.Expectation, more []*observe.Node) *readiness.Prober {
	if !expected.Probed {
		return nil
	}
	outdated := func(n *observe.Node) bool { return hasEarlierAgent(n) && o.DryRun == nil }
	requirements, network := o.driver.Requirements(), o.network
	return &readiness.Prober{
		API: api, Expected: expected, Timeout: o.Brief() / 2,
		Members: targets(slices.DeleteFunc(slices.Concat(o.working(), more), outdated)),
		Explain: func(ctx context.Context) (error, error) { return o.Provider.CheckNetwork(ctx, requirements, network) },
	}
}
