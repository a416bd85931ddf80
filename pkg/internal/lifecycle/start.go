package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node/kubelet"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// choose locks the cluster, and returns the named nodes, or with no names, all that have a machine.
func (o *Operation) choose(ctx context.Context, names []string) (context.Context, []*observe.Node, error) {
	ctx, err := o.open(ctx)
	if err == nil {
		err = o.look(ctx)
	}
	if err == nil {
		err = planner.CheckManageable(o.observed)
	}
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		if n := o.observed.Node(name); n == nil {
			err = errors.Join(err, planner.NodeNotFound(o.observed, name))
		} else if n.Gone {
			err = errors.Join(err, errors.New(o.observed.ProblemOf(n)))
		}
	}
	return ctx, o.observed.Select(func(n *observe.Node) bool { return !n.Gone && (len(names) == 0 || slices.Contains(names, n.Name())) }), err
}

// reachableFirst is perNode, but a machine that does not answer cannot keep the others from their turn.
func reachableFirst(plan *steps.Plan, title string, nodes []*observe.Node, do func(context.Context, *observe.Node) error) {
	for _, unreachable := range []bool{false, true} {
		perNode(plan, title, slices.DeleteFunc(slices.Clone(nodes), func(n *observe.Node) bool { return (n.Problem != nil) != unreachable }), do)
	}
}

// noteShortfall says so, and returns true, if too few control planes run for the API to work.
func (o *Operation) noteShortfall() bool {
	missing := o.observed.QuorumDeficit(func(n *observe.Node) bool { return n.Running })
	if missing > 0 {
		o.Report.Notef("The API is down: its quorum needs %d more of the control planes running.", missing)
	}
	return missing > 0
}

// Start starts the named nodes, or with no names, the whole cluster, and returns when they are usable.
// It also repairs those that run, and finishes the moves of volumes that were cut off.
func (o *Operation) Start(ctx context.Context, names []string) error {
	ctx, nodes, err := o.choose(ctx, names)
	if err == nil {
		err = planner.CheckQuorumPossible(o.observed)
	}
	if err == nil {
		err = o.wake(ctx, slices.Concat(nodes, o.alsoNeeded(ctx, nodes)), observe.Names(nodes))
	}
	if err != nil || len(names) > 0 {
		return err
	}
	for _, n := range o.observed.Select(func(n *observe.Node) bool { return !n.Joined() }) {
		err = errors.Join(err, fmt.Errorf("the rest is up, but %s", o.observed.ProblemOf(n)))
	}
	if err == nil {
		return o.settle(ctx)
	}
	if o.via().Serving() {
		err = errors.Join(err, o.finishMoves(ctx, &changing{}))
	}
	return err
}

// alsoNeeded returns the control planes that a command which was cut off has left in a state that may cost the quorum.
func (o *Operation) alsoNeeded(ctx context.Context, starting []*observe.Node) []*observe.Node {
	others := o.observed.Select(func(n *observe.Node) bool { return n.ControlPlane() && !n.Gone && !slices.Contains(starting, n) })
	o.observer.ProbeKubelets(ctx, others)
	short := o.observed.QuorumDeficit(func(n *observe.Node) bool { return slices.Contains(starting, n) || (n.Running && n.Fault == "") }) > 0
	return slices.DeleteFunc(others, func(n *observe.Node) bool {
		// etcd may count the vote of one that is joining or leaving.
		needed := (!n.Joined() && n.Problem == nil) || (short && n.Fault != "")
		return !needed
	})
}

const startingNodes = "Starting nodes"

// powerOn starts a machine and its kubelet, whichever of them is not running.
func (o *Operation) powerOn(ctx context.Context, n *observe.Node) error {
	// The provider's repair is a reboot.
	if n.Fault != "" {
		if _, err := o.saveEtcd(ctx, n); err != nil {
			return err
		}
	}
	if err := n.Start(ctx); err != nil {
		return err
	}
	err := o.kubeletOf(n).Start(ctx)
	if errors.Is(err, kubelet.ErrEtcdData) {
		return fmt.Errorf("%w\nIf a quorum of the other control planes runs, remove this one with 'kindlike delete node %s --name %s'. "+
			"Otherwise delete the cluster, and keep etcd on disk in one that must outlast a crash", err, n.Name(), o.Cluster)
	}
	return err
}

// planEndpoint starts the load balancer, or makes it again. A look cannot tell whether one that runs is about to stop.
func (o *Operation) planEndpoint(plan *steps.Plan) {
	if balancer := o.observed.Infrastructure.LoadBalancer; balancer != nil && !o.observed.Infrastructure.LoadBalancerLost {
		plan.Add(steps.Step{Title: startingNodes, Node: balancer.Name(), Do: balancer.Start})
	} else if o.observed.Infrastructure.LoadBalancerLost {
		plan.Add(steps.Step{Title: "Making the load balancer again", Do: func(ctx context.Context) error {
			return o.Provider.RestoreLoadBalancer(ctx, o.record.Config, o.backends(), o.APIPort())
		}})
	}
}

// wake starts all the machines before it waits for any, since none may work without the others.
func (o *Operation) wake(ctx context.Context, nodes []*observe.Node, awaited []string) error {
	var plan steps.Plan
	reachableFirst(&plan, startingNodes, nodes, o.powerOn)
	o.planEndpoint(&plan)
	if err := o.run(ctx, &plan); err != nil {
		return err
	}
	for _, n := range nodes {
		n.WouldStart = n.WouldStart || (o.DryRun != nil && !n.Running)
		n.Running, n.Fault = true, ""
	}
	if o.noteShortfall() {
		return nil
	}
	if err := o.reconnect(ctx); err != nil {
		return err
	}
	design, err := o.design(o.recorded(), nil, o.observed.Infrastructure.Endpoint)
	if err != nil {
		return err
	}
	// With nothing named, it is the cluster as a whole that is not up yet.
	members := o.observed.Select(func(n *observe.Node) bool {
		return n.Running && n.Fault == "" && n.Joined() && (len(awaited) == 0 || slices.Contains(awaited, n.Name()))
	})
	if err := o.awaitControlPlane(ctx, &plan, members); err != nil {
		return err
	}
	expected, err := o.expectation(ctx, design.Rendered().Expected)
	if err != nil {
		return err
	}
	api := o.via().API
	o.planPodNetwork(&plan, api, slices.DeleteFunc(o.working(), func(n *observe.Node) bool {
		return !hasEarlierAgent(n) && !slices.Contains(members, n)
	}))
	if err := o.run(ctx, &plan); err != nil {
		return err
	}
	before := plan.All()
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
	for _, helper := range o.observed.Infrastructure.ServiceProxies {
		plan.Add(steps.Step{Title: startingHelpers, Node: helper.Name(), After: before, Do: helper.Start})
	}
	return o.run(ctx, &plan)
}

// reconnect follows a start. A host that was away has missed changes to the control planes.
func (o *Operation) reconnect(ctx context.Context) error {
	if o.DryRun != nil {
		return nil
	}
	if err := o.balance(ctx); err != nil {
		return err
	}
	return o.observer.Connect(ctx, o.observed)
}

const startingHelpers = "Opening the ways to Services"

// awaitControlPlane waits for the API servers among members, and leaves those that work marked as serving.
func (o *Operation) awaitControlPlane(ctx context.Context, plan *steps.Plan, members []*observe.Node) error {
	const title = "Waiting for the API"
	connected := o.observed.Select(func(n *observe.Node) bool { return n.API != nil })
	awaited := slices.DeleteFunc(slices.Clone(members), func(n *observe.Node) bool { return !n.ControlPlane() })
	for _, n := range connected {
		if o.DryRun == nil {
			n.APIProblem = errors.New("the API server has not been asked")
		}
	}
	perNode(plan, title, awaited, func(ctx context.Context, n *observe.Node) error {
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
