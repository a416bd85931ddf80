package operation

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/planner"
	"github.com/kindlike/kindlike/pkg/internal/readiness"
	"github.com/kindlike/kindlike/pkg/internal/state"
	"github.com/kindlike/kindlike/pkg/internal/steps"
)

// choose locks the cluster, and returns the named nodes, or with no names, all that have a machine.
func (o *Operation) choose(ctx context.Context, names []string) (context.Context, []*state.Node, error) {
	ctx, err := o.open(ctx)
	if err == nil {
		err = o.look(ctx)
	}
	if err == nil {
		err = planner.CheckManageable(o.seen)
	}
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		if n := o.seen.Node(name); n == nil {
			err = errors.Join(err, planner.NodeNotFound(o.seen, name))
		} else if n.Gone {
			err = errors.Join(err, errors.New(o.seen.ProblemOf(n)))
		}
	}
	return ctx, o.seen.Select(func(n *state.Node) bool { return !n.Gone && (len(names) == 0 || slices.Contains(names, n.Name())) }), err
}

// Stop stops the named nodes, or with no names, the whole cluster. With kill, it cuts their power.
func (o *Operation) Stop(ctx context.Context, names []string, kill bool) error {
	ctx, nodes, err := o.choose(ctx, names)
	if err != nil {
		return err
	}
	const title = "Stopping nodes"
	var plan steps.Plan
	reachableFirst(&plan, title, nodes, func(ctx context.Context, n *state.Node) error {
		// An API server that loses its etcd in the shutdown would hold that up until it is killed.
		if n.ControlPlane() && !kill {
			o.stopKubernetes(ctx, n)
		}
		n.Running = false
		return n.Stop(ctx, kill)
	})
	if balancer := o.seen.Site.Balancer; len(names) == 0 && balancer != nil {
		// Cutting the API's clients off spares the servers from waiting for them.
		plan.Add(steps.Step{Title: title, Node: balancer.Name(), Do: func(ctx context.Context) error { return balancer.Stop(ctx, kill) }})
	}
	for _, helper := range o.seen.Site.Helpers {
		if len(names) == 0 {
			plan.Add(steps.Step{Title: title, Node: helper.Name(), Do: func(ctx context.Context) error { return helper.Stop(ctx, kill) }})
		}
	}
	if err := o.run(ctx, &plan); err != nil || len(names) == 0 || !slices.ContainsFunc(nodes, (*state.Node).ControlPlane) {
		return err
	}
	if !o.noteShortfall() && !kill && o.observer.Connect(ctx, o.seen) == nil {
		o.hurryElection(ctx, o.via())
	}
	return nil
}

// reachableFirst is perNode, but a machine that does not answer cannot keep the others from their turn.
func reachableFirst(plan *steps.Plan, title string, nodes []*state.Node, do func(context.Context, *state.Node) error) {
	for _, unreachable := range []bool{false, true} {
		perNode(plan, title, slices.DeleteFunc(slices.Clone(nodes), func(n *state.Node) bool { return (n.Problem != nil) != unreachable }), do)
	}
}

// noteShortfall says so, and returns true, if too few control planes run for the API to work.
func (o *Operation) noteShortfall() bool {
	missing := o.seen.Shortfall(func(n *state.Node) bool { return n.Running })
	if missing > 0 {
		o.Report.Notef("The API is down: its quorum needs %d more of the control planes running.", missing)
	}
	return missing > 0
}

// Start starts the named nodes, or with no names, the whole cluster, and returns when they are usable.
func (o *Operation) Start(ctx context.Context, names []string) error {
	ctx, nodes, err := o.choose(ctx, names)
	if err == nil {
		err = planner.CheckCanWake(o.seen)
	}
	if err == nil {
		err = o.wake(ctx, nodes, state.Names(nodes))
	}
	if err != nil || len(names) > 0 {
		return err
	}
	for _, n := range o.seen.Select(func(n *state.Node) bool { return !n.Whole() }) {
		err = errors.Join(err, fmt.Errorf("the rest is up, but %s", o.seen.ProblemOf(n)))
	}
	return err
}

// wake starts all the machines before it waits for any, since none may work without the others.
func (o *Operation) wake(ctx context.Context, nodes []*state.Node, awaited []string) error {
	const title = "Starting nodes"
	var plan steps.Plan
	reachableFirst(&plan, title, nodes, func(ctx context.Context, n *state.Node) error { return n.Start(ctx) })
	if balancer := o.seen.Site.Balancer; o.seen.Site.Asleep() {
		plan.Add(steps.Step{Title: title, Node: balancer.Name(), Do: balancer.Start})
	}
	if err := o.run(ctx, &plan); err != nil {
		return err
	}
	for _, n := range nodes {
		n.Running = true
	}
	// A host that was away has missed changes to the control planes.
	if o.DryRun == nil && o.seen.Site.Balancer == nil {
		if err := o.balance(ctx); err != nil {
			return err
		}
	}
	if o.DryRun != nil || o.noteShortfall() {
		return nil
	}
	if err := o.observer.Connect(ctx, o.seen); err != nil {
		return err
	}
	design, err := o.design(o.recorded(), nil, o.seen.Site.Endpoint)
	if err != nil {
		return err
	}
	// With nothing named, it is the cluster as a whole that is not up yet.
	members := o.seen.Select(func(n *state.Node) bool {
		return n.Running && n.Whole() && (len(awaited) == 0 || slices.Contains(awaited, n.Name()))
	})
	if err := o.awaitControlPlane(ctx, &plan, members); err != nil {
		return err
	}
	expected, err := o.expectation(ctx, design.Outcome().Expected)
	if err != nil {
		return err
	}
	api, before := o.via().API, plan.All()
	for _, target := range targets(members) {
		restarted := &readiness.Restarted{Target: target, API: api, Expected: expected}
		plan.Add(steps.Step{Title: "Waiting for pods to run again", Node: target.Name(), After: before, RetryFor: o.Timeout, Do: restarted.Check})
	}
	plan.Add(steps.Step{Title: awaitingLeaders, After: before, RetryFor: o.Timeout, Do: func(ctx context.Context) error { return o.checkLeaders(ctx, api, true) }})
	if err := o.awaitUsable(ctx, &plan, members, expected); err != nil {
		return err
	}
	// Last, so that a port which is taken keeps nothing else from starting.
	before = plan.All()
	for _, helper := range o.seen.Site.Helpers {
		if !helper.Running {
			plan.Add(steps.Step{Title: startingHelpers, Node: helper.Name(), After: before, Do: helper.Start})
		}
	}
	return o.run(ctx, &plan)
}

const startingHelpers = "Opening the ways to Services"

// awaitControlPlane waits for the API servers among members, and leaves those that work marked as serving.
func (o *Operation) awaitControlPlane(ctx context.Context, plan *steps.Plan, members []*state.Node) error {
	const title = "Waiting for the API"
	connected := o.seen.Select(func(n *state.Node) bool { return n.API != nil })
	awaited := slices.DeleteFunc(slices.Clone(members), func(n *state.Node) bool { return n.API == nil })
	for _, n := range connected {
		n.APIProblem = errors.New("the API server has not been asked")
	}
	perNode(plan, title, awaited, func(ctx context.Context, n *state.Node) error {
		if n.APIProblem = n.API.AwaitServing(ctx); n.APIProblem == nil {
			// The new leaders can then be there by the time that the API is ready.
			o.hurryElection(ctx, n)
			n.APIProblem = n.API.AwaitReady(ctx)
		}
		return n.APIProblem
	})
	if len(awaited) == 0 {
		plan.Then(steps.Step{Title: title, Do: func(ctx context.Context) error {
			return kube.Retry(ctx, func() (err error) {
				for _, n := range connected {
					if n.APIProblem = o.observer.Within(ctx, n.API.CheckReady); n.APIProblem == nil {
						return nil
					}
				}
				return connected[0].APIProblem
			})
		}})
	}
	return o.run(ctx, plan)
}
