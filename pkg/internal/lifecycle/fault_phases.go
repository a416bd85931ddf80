package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/faults"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/kubelet"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// This file has what the other verbs do about injected faults.

func (c *Cluster) markDisrupted() {
	for _, n := range c.observed.Nodes {
		n.Disrupted = c.faults.Disrupts(n.Name())
	}
}

func (c *Cluster) disruptedNodes() []*observe.Node {
	return c.observed.Select(func(n *observe.Node) bool { return n.Disrupted })
}

// undisrupted returns the working members that no fault keeps from answering.
func (c *Cluster) undisrupted() []*observe.Node {
	return filter(c.working(), func(n *observe.Node) bool { return !n.Disrupted })
}

// faultProblems has a line for each fault that keeps the cluster from being usable.
func (c *Cluster) faultProblems() (problems []error) {
	for _, f := range c.faults.List(faults.Disruptive) {
		problems = append(problems, fmt.Errorf("%s is in force; end it with 'kindlike fault clear %s'",
			faults.Describe(f), f.Nodes[0]))
	}
	return problems
}

// addFaults puts them before the problems that they may have caused.
func (c *Cluster) addFaults(status *Status) {
	status.Faults = c.faults.List(faults.Any)
	if problems := errors.Join(append(c.faultProblems(), c.faults.Problem)...); problems != nil {
		status.Problems = append(lines(problems), status.Problems...)
	}
	for _, f := range c.faults.List(faults.Pausing(observe.Names(c.observed.Nodes))) {
		c.observed.Node(f.Nodes[0]).State = "frozen"
	}
}

// checkUndisrupted is for a verb that would only wait for the cluster until its timeout.
func (c *Cluster) checkUndisrupted(context.Context) error { return errors.Join(c.faultProblems()...) }

// endFaults clears the chosen ones of those that were discovered.
func (c *Cluster) endFaults(ctx context.Context, chosen faults.Filter) error {
	if len(c.faults.List(chosen)) == 0 {
		return nil
	}
	plan := steps.Plan{NoDiagnosis: true}
	plan.Add(steps.Step{Title: "Clearing faults", Do: func(ctx context.Context) error {
		cleared, err := c.faults.Clear(ctx, chosen)
		if err != nil {
			return err
		}
		for _, f := range cleared {
			c.Report.Notef("Cleared %s.", faults.Describe(f))
		}
		c.markDisrupted()
		return nil
	}})
	return c.run(ctx, &plan)
}

// observeWithoutFaults clears all faults, and observes the cluster once it has recovered from them.
func (c *Cluster) observeWithoutFaults(ctx context.Context) error {
	if err := c.discover(ctx); err != nil {
		return err
	}
	disrupted := observe.Names(c.disruptedNodes())
	if err := errors.Join(c.faults.Problem, c.endFaults(ctx, faults.Any)); err != nil {
		return err
	}
	// The verb itself says what is wrong with a cluster that cannot recover.
	stopped := c.observed.Select(func(n *observe.Node) bool { return !n.Up() || !n.Joined() })
	if len(disrupted) == 0 || len(stopped) > 0 || c.observed.EndpointDown() || c.DryRun {
		return c.probe(ctx)
	}
	var plan steps.Plan
	heartbeats := map[string]time.Time{}
	plan.Add(steps.Step{Title: "Waiting for the nodes to rejoin", Do: func(ctx context.Context) error {
		return retry.Do(ctx, func(time.Duration) time.Duration { return time.Second }, func() error {
			return c.checkRejoined(ctx, disrupted, heartbeats)
		})
	}})
	return c.run(ctx, &plan)
}

// checkRejoined wants a heartbeat that is later than the one in first. Until then a kubelet may not be seeing the API's
// changes, although its Node is Ready.
func (c *Cluster) checkRejoined(ctx context.Context, names []string, first map[string]time.Time) (problems error) {
	if err := c.observe(ctx); err != nil {
		return err
	}
	for _, n := range c.observed.Nodes {
		problems = errors.Join(problems, n.APIProblem)
	}
	for _, member := range c.observed.Etcd {
		problems = errors.Join(problems, member.Problem)
	}
	if err := errors.Join(problems, c.observed.APIProblem); err != nil {
		// The servers pass through states that would otherwise count as final.
		return errors.New(err.Error())
	}
	for _, n := range filter(c.observed.Named(names), func(n *observe.Node) bool { return n.Up() && n.Object != nil }) {
		beat, err := c.via().API.Heartbeat(ctx, n.Object.Name)
		if _, seen := first[n.Name()]; err == nil && !seen {
			first[n.Name()] = beat
		}
		if err == nil && beat.Equal(first[n.Name()]) {
			err = fmt.Errorf("the kubelet of %s has not reached the API yet", n.Name())
		}
		problems = errors.Join(problems, err)
	}
	return problems
}

// resumeNodes lets paused nodes shut down in order. A kill leaves them frozen, unless there is an etcd to save.
func (s *stop) resumeNodes(ctx context.Context) error {
	resumed := filter(s.nodes, func(n *observe.Node) bool {
		return n.Disrupted && (!s.kill || kubelet.KeepsEtcd(ctx, n))
	})
	return s.endFaults(ctx, faults.Pausing(observe.Names(resumed)))
}

func (s *start) resumeNodes(ctx context.Context) error {
	return s.endFaults(ctx, faults.Pausing(s.awaited))
}

// unlessDisrupted has the usual phases, but only starts the machines of a cluster that faults keep from being usable.
func (s *start) unlessDisrupted(usual ...phase) phase {
	return func(ctx context.Context) error {
		disruption := s.checkUndisrupted(ctx)
		if disruption == nil {
			return inOrder(ctx, usual...)
		}
		err := inOrder(ctx, s.startMachines, s.awaitFaults, s.updatePartitions, s.setAPIBackends, s.launchServiceProxies)
		if err != nil {
			return err
		}
		s.warn(fmt.Sprintf("the nodes run, but may not be usable: %v", disruption))
		return nil
	}
}

// awaitFaults returns when the nodes' boots have put their faults back in force.
func (s *start) awaitFaults(ctx context.Context) error {
	involved := filter(s.nodes, func(n *observe.Node) bool { return s.faults.Involves(n.Name()) })
	perNode(&s.plan, steps.Step{Title: "Restoring faults"}, involved, func(ctx context.Context, n *observe.Node) error {
		return kube.Retry(ctx, func() error { return node.Exec(ctx, n, "systemctl", "start", protocol.FaultsUnit) })
	})
	return s.run(ctx, &s.plan)
}

// launchServiceProxies does not insist that they serve, for which they need the API.
func (s *start) launchServiceProxies(ctx context.Context) error {
	before := s.plan.All()
	for _, proxy := range s.observed.Infrastructure.ServiceProxies {
		launch := func(ctx context.Context) error {
			limited, cancel := context.WithTimeout(ctx, s.ProbeTimeout())
			defer cancel()
			if err := proxy.Start(limited); limited.Err() == nil {
				return err
			}
			return context.Cause(ctx)
		}
		s.plan.Add(steps.Step{Title: startingProxies, NoDiagnosis: true, Node: proxy.Name(), After: before, Do: launch})
	}
	return s.run(ctx, &s.plan)
}

// settleFaults comes before the plan. A node that is to leave loses its faults, so that it can be drained.
func (a *apply) settleFaults(ctx context.Context) error {
	if a.Config != nil && !a.MustBeNew {
		return a.checkUndisrupted(ctx)
	}
	return a.endFaults(ctx, faults.Naming(a.Remove))
}

// updatePartitions reads the faults again, since they take no lock.
func (c *Cluster) updatePartitions(ctx context.Context) error {
	if len(c.faults.List(faults.IsPartition)) == 0 {
		return nil
	}
	plan := steps.Plan{NoDiagnosis: true}
	plan.Add(steps.Step{Title: "Updating partitions", Do: func(ctx context.Context) error {
		infra, err := c.infrastructure(ctx)
		if err != nil {
			return err
		}
		set := faults.Read(ctx, c.provider, infra)
		return errors.Join(set.Problem, set.UpdatePartitions(ctx))
	}})
	return c.run(ctx, &plan)
}
