package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

func targets(nodes []*observe.Node) (all []readiness.Target) {
	for _, n := range nodes {
		all = append(all, readiness.Target{Node: n.Node, KubernetesName: n.Recorded.KubernetesName})
	}
	return all
}

// expectation says how far the cluster can get as it is now.
func (o *Operation) expectation(ctx context.Context, designed readiness.Expectation) (readiness.Expectation, error) {
	if o.DryRun != nil {
		return designed, nil
	}
	var down []string
	for _, n := range o.observed.Select(func(n *observe.Node) bool { return !n.Running }) {
		down = append(down, n.Recorded.KubernetesName)
	}
	ctx, cancel := o.timed(ctx)
	defer cancel()
	return designed.Revise(ctx, o.via().API, down)
}

// awaitUsable waits, after all that is in a plan, until nodes of a cluster that has been in use are usable.
func (o *Operation) awaitUsable(ctx context.Context, plan *steps.Plan, nodes []*observe.Node, designed readiness.Expectation) error {
	expected, err := o.expectation(ctx, designed)
	if err != nil {
		return err
	}
	api := o.via().API
	readiness.Plan(plan, plan.All(), api, targets(nodes), expected, o.prober(api, expected, nodes))
	planRoutes(plan, api, expected, slices.Concat(o.working(), nodes))
	if err := o.run(ctx, plan); err != nil {
		return err
	}
	if caveat := expected.Caveat(); caveat != "" && o.DryRun == nil {
		o.Report.Notef("%s", caveat)
	}
	return nil
}

// dead reports whether a lease is held by a process that is known to have ended.
func (o *Operation) dead(ctx context.Context, leader kube.Leader) (bool, error) {
	hosts := o.observed.Select(func(n *observe.Node) bool {
		return leader.Host != "" && (n.Hostname == leader.Host || n.Recorded.Hostname == leader.Host)
	})
	if len(hosts) == 0 {
		return false, nil
	}
	host := hosts[0]
	// That we cannot reach a host does not show that it is down, but a lease that it has stopped renewing does.
	if !host.Running {
		return host.Problem == nil || leader.Silent(), nil
	}
	leads, err := o.driver.HoldsLease(ctx, host, leader)
	return err == nil && !leads, err
}

const awaitingLeaders = "Waiting for leaders"

// checkLeaders fails while an elected component, such as the scheduler, has no live leader. With depose, it
// frees the lease of a dead one, which the others would otherwise sit out.
func (o *Operation) checkLeaders(ctx context.Context, api *kube.Client, depose bool) error {
	leaders, problems := api.Leaders(ctx, o.driver.Requirements().Leases...)
	for _, leader := range leaders {
		dead, err := o.dead(ctx, leader)
		if dead && depose {
			err = api.ReleaseLease(ctx, leader)
		}
		if dead || leader.Host == "" {
			err = errors.Join(err, fmt.Errorf("%s has no live leader", leader.Component))
		}
		problems = errors.Join(problems, err)
	}
	return problems
}

// hurryElection is for when a control plane is, or has been, stopped. If it fails, the election only comes later.
func (o *Operation) hurryElection(ctx context.Context, via *observe.Node) {
	_ = o.observer.Within(ctx, func(ctx context.Context) error { return o.checkLeaders(ctx, via.API, true) })
}
