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
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const (
	awaitingAPI     = "Waiting for the API"
	startingProxies = "Starting port forwards and the load balancer"
)

// start starts nodes, and repairs those that run.
type start struct {
	*Cluster
	// names are those that the user gave.
	names []string
	nodes []*observe.Node
	// awaited names the nodes that must become usable. With none, it is the cluster as a whole that is not up yet.
	awaited []string

	plan    steps.Plan
	members []*observe.Node
	network podNetwork
}

// Start starts the named nodes, or with no names, the whole cluster, and returns when they are usable.
// It also finishes the moves of volumes that were cut off.
func (c *Cluster) Start(ctx context.Context, names []string) error {
	ctx, end := c.Bound(ctx)
	defer end()
	connected, err := c.Connect(ctx)
	if err != nil {
		return err
	}
	// The registry comes first, for the pods that pull from it. Its failure need not keep the nodes down.
	var registryErr error
	if registries, ok := connected.(provider.RegistryProvider); ok {
		registryErr = registries.StartRegistry(ctx)
	}
	if caches, ok := connected.(provider.ImageCacheProvider); ok {
		registryErr = errors.Join(registryErr, caches.StartImageCache(ctx))
	}
	s := &start{Cluster: c, names: names}
	err = inOrder(ctx,
		c.lock,
		c.discover,
		c.checkManageable,
		s.chooseNodes,
		s.resumeNodes,
		s.unlessDisrupted(s.startAndWait, s.finishEarlierChanges),
		c.followPublishedPort,
		s.refreshKubeconfig,
		s.keepAddons,
	)
	return errors.Join(err, registryErr)
}

// startAndWait starts all the machines before it waits for any, since none may work without the others.
func (s *start) startAndWait(ctx context.Context) error {
	if err := s.startMachines(ctx); err != nil || !(power{s.Cluster}).checkQuorum() {
		return err
	}
	return inOrder(ctx,
		// A host that was away has missed changes to the control planes.
		s.setAPIBackends,
		s.connectControlPlanes,
		s.renewExpired,
		s.undoInterruptedChange,
		s.awaitAPI,
		s.updatePodNetwork,
		s.awaitUsable,
		// Last, so that a port which is taken keeps nothing else from starting.
		s.startServiceProxies,
	)
}

func (s *start) chooseNodes(ctx context.Context) error {
	chosen, err := power{s.Cluster}.choose(s.names)
	if err != nil {
		return err
	}
	if err := planner.CheckQuorumPossible(s.observed); err != nil {
		return err
	}
	s.awaited = observe.Names(chosen)
	s.nodes = slices.Concat(chosen, s.neededForQuorum(ctx, chosen))
	return nil
}

// neededForQuorum returns the further control planes that a command which was cut off has left half way.
func (s *start) neededForQuorum(ctx context.Context, starting []*observe.Node) []*observe.Node {
	others := s.observed.Select(func(n *observe.Node) bool {
		return n.ControlPlane() && !n.Gone && !slices.Contains(starting, n)
	})
	s.observer.ProbeKubelets(ctx, others)
	short := s.observed.QuorumDeficit(func(n *observe.Node) bool { return slices.Contains(starting, n) || n.Up() }) > 0
	return filter(others, func(n *observe.Node) bool {
		// etcd may count the vote of one that is joining or leaving.
		return (!n.Joined() && n.Problem == nil) || (short && n.Fault != "")
	})
}

var startingNodes = steps.Step{Title: "Starting nodes", NoDiagnosis: true}

// planLoadBalancer starts the API load balancer, or makes it again.
func (c *Cluster) planLoadBalancer(plan *steps.Plan) {
	switch infra := c.observed.Infrastructure; {
	case infra.LoadBalancerLost():
		plan.Add(steps.Step{Title: "Recreating the API load balancer", Do: func(ctx context.Context) error {
			return infra.RestoreLoadBalancer(ctx, c.records.Config, c.records.apiBackends(), c.driver.Requirements().APIPort)
		}})
	case infra.LoadBalancer != nil:
		// One that runs may be about to stop.
		starting := startingNodes
		starting.Node, starting.Do = infra.LoadBalancer.Name(), infra.LoadBalancer.Start
		plan.Add(starting)
	}
}

func (s *start) startMachines(ctx context.Context) error {
	reachableFirst(&s.plan, startingNodes, s.nodes, power{s.Cluster}.turnOn)
	s.planLoadBalancer(&s.plan)
	if err := s.run(ctx, &s.plan); err != nil {
		return err
	}
	for _, n := range s.nodes {
		n.WouldStart = n.WouldStart || (s.DryRun && !n.Running)
		n.Running, n.Fault = true, ""
	}
	s.members = s.observed.Select(func(n *observe.Node) bool {
		return n.Up() && n.Joined() && (len(s.awaited) == 0 || slices.Contains(s.awaited, n.Name()))
	})
	return nil
}

func (s *start) connectControlPlanes(ctx context.Context) error {
	return s.Effect(func() error {
		err := s.observer.Connect(ctx, s.observed)
		for _, n := range s.connected() {
			n.APIProblem = errors.New("the API server has not been probed")
		}
		return err
	})
}

func (s *start) connected() []*observe.Node {
	return s.observed.Select(func(n *observe.Node) bool { return n.API != nil })
}

// awaitAPI waits for the members' API servers, or with none, for any. It leaves those that work marked as serving.
func (s *start) awaitAPI(ctx context.Context) error {
	awaited := filter(s.members, (*observe.Node).ControlPlane)
	perNode(&s.plan, steps.Step{Title: awaitingAPI}, awaited, func(ctx context.Context, n *observe.Node) error {
		n.APIProblem = n.API.AwaitServing(ctx)
		if n.APIProblem == nil {
			// The new leaders can then be there by the time that the API is ready.
			leaders{s.Cluster, n.API}.hurryElection(ctx)
			n.APIProblem = n.API.AwaitReady(ctx)
		}
		return n.APIProblem
	})
	if len(awaited) == 0 {
		s.plan.Then(steps.Step{Title: awaitingAPI, Do: func(ctx context.Context) error {
			return kube.Retry(ctx, func() error { return s.probeAnyAPI(ctx) })
		}})
	}
	return s.run(ctx, &s.plan)
}

func (s *start) probeAnyAPI(ctx context.Context) error {
	connected := s.connected()
	for _, n := range connected {
		n.APIProblem = s.observer.Within(ctx, n.API.CheckReady)
		if n.APIProblem == nil {
			return nil
		}
	}
	return connected[0].APIProblem
}

func (s *start) updatePodNetwork(ctx context.Context) error {
	rendered, err := s.renderMembers()
	if err != nil {
		return err
	}
	s.network, err = s.podNetwork(rendered).revised(ctx)
	if err != nil {
		return err
	}
	s.network.planUpdate(&s.plan, filter(s.working(), func(n *observe.Node) bool {
		return hasEarlierAgent(n) || slices.Contains(s.members, n)
	}))
	return s.run(ctx, &s.plan)
}

func (s *start) awaitUsable(ctx context.Context) error {
	api, before := s.network.api, s.plan.All()
	for _, target := range targets(s.members) {
		restarted := &readiness.Restarted{Target: target, API: api, Expected: s.network.rendered.Expected}
		s.plan.Add(steps.Step{
			Title: "Waiting for pods to run again", Node: target.Name(), After: before, RetryFor: s.Timeout, Do: restarted.Check,
		})
	}
	s.plan.Add(steps.Step{
		Title: awaitingLeaders, After: before, RetryFor: s.Timeout, Do: leaders{s.Cluster, api}.replaceDead,
	})
	return s.network.awaitUsable(ctx, &s.plan, s.members)
}

func (s *start) startServiceProxies(ctx context.Context) error {
	before := s.plan.All()
	for _, proxy := range s.observed.Infrastructure.ServiceProxies {
		s.plan.Add(steps.Step{
			Title: startingProxies, NoDiagnosis: true, Node: proxy.Name(), After: before, Do: proxy.Start,
		})
	}
	return s.run(ctx, &s.plan)
}

// finishEarlierChanges is for a start of the whole cluster, which fails while a node is half made or half removed.
func (s *start) finishEarlierChanges(ctx context.Context) (problems error) {
	if len(s.names) > 0 {
		return nil
	}
	for _, n := range s.observed.Select(func(n *observe.Node) bool { return !n.Joined() }) {
		problems = errors.Join(problems, fmt.Errorf("the rest is up, but %s", s.observed.ProblemOf(n)))
	}
	if problems == nil {
		return s.settle(ctx)
	}
	if s.via().Serving() {
		problems = errors.Join(problems, (&volumes{Cluster: s.Cluster}).finishMoves(ctx))
	}
	return problems
}

// refreshKubeconfig follows the renewals that the nodes have made by themselves.
func (s *start) refreshKubeconfig(ctx context.Context) error {
	if !s.via().Serving() {
		return nil
	}
	return s.tryRefreshingKubeconfig(ctx, "", isDue)
}
