package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/kubelet"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const stoppingNodes = "Stopping nodes"

// stop stops nodes, or a whole cluster.
type stop struct {
	power
	names []string
	kill  bool

	nodes []*observe.Node
	// graces has, for each node, the time that its shutdown must leave to pods.
	graces []time.Duration
}

// Stop stops the named nodes, or with no names, the whole cluster. With kill, it cuts their power.
func (c *Cluster) Stop(ctx context.Context, names []string, kill bool) error {
	ctx, end := c.Bound(ctx)
	defer end()
	s := &stop{power: power{c}, names: names, kill: kill}
	return inOrder(ctx,
		c.lock, c.discover, c.checkManageable, s.chooseNodes, s.resumeNodes, s.stopNodes, s.electNewLeaders)
}

func (s *stop) wholeCluster() bool { return len(s.names) == 0 }

func (s *stop) chooseNodes(context.Context) (err error) {
	s.nodes, err = s.choose(s.names)
	s.graces = make([]time.Duration, len(s.nodes))
	return err
}

func (s *stop) stopNodes(ctx context.Context) error {
	plan := &steps.Plan{NoDiagnosis: true}
	if !s.kill {
		// Users' pods end on all nodes first, while their hooks still have the API, DNS and Services.
		endsAPI := func(n *observe.Node) bool { return n.ControlPlane() && s.driver.ServiceRunsEtcd() }
		step := steps.Step{Title: stoppingNodes, Detail: "Stopping pods"}
		perNode(plan, step, filter(s.nodes, func(n *observe.Node) bool { return n.Running && !endsAPI(n) }), s.stopUsersPods)
		perNode(plan, step, filter(s.nodes, func(n *observe.Node) bool { return n.Running && endsAPI(n) }), s.stopUsersPods)
	}
	podsStopped := plan.All()
	reachableFirst(plan, steps.Step{Title: stoppingNodes}, s.nodes, s.stopNode)
	for _, m := range s.besideNodes() {
		plan.Add(steps.Step{Title: stoppingNodes, Node: m.Name(), After: podsStopped, Do: func(ctx context.Context) error {
			if s.kill {
				return m.Stop(ctx, true)
			}
			return s.shutDown(ctx, m, 0)
		}})
	}
	if err := s.run(ctx, plan); err != nil {
		return fmt.Errorf("%w\nRun the command again to finish the stop, "+
			"or 'kindlike start cluster --name %s' to take it back", err, s.Name)
	}
	return nil
}

// besideNodes returns the load balancers and port forwards that stop too.
func (s *stop) besideNodes() []provider.Machine {
	if !s.wholeCluster() {
		return nil
	}
	machines := slices.Clone(s.observed.Infrastructure.ServiceProxies)
	if lb := s.observed.Infrastructure.LoadBalancer; lb != nil {
		machines = append(machines, *lb)
	}
	return machines
}

// stopUsersPods only warns of a failure, since an unhealthy node must be stoppable too.
func (s *stop) stopUsersPods(ctx context.Context, n *observe.Node) error {
	limited, cancel := context.WithDeadline(ctx, s.Deadline().Add(-s.shutdownTime()*3/4))
	defer cancel()
	grace, err := s.stopPods(limited, n)
	s.graces[slices.Index(s.nodes, n)] = grace
	if err != nil && ctx.Err() == nil {
		s.Report.Notef("Warning: the pods on %s could not be stopped in order: %v", n.Name(), err)
	}
	return context.Cause(ctx)
}

func (s *stop) stopNode(ctx context.Context, n *observe.Node) error {
	if n.Running && !s.kill {
		s.updateServices(ctx, n)
		s.stopSystemPods(ctx, n)
	}
	unsaved, err := s.saveEtcd(ctx, n)
	if err != nil {
		return err
	}
	n.Running = false
	// A shutdown saves etcd's data by itself.
	if s.kill && !unsaved {
		return n.Stop(ctx, true)
	}
	return s.shutDown(ctx, n.Machine, s.graces[slices.Index(s.nodes, n)])
}

// updateServices may fail, since the next stop tries again.
func (s *stop) updateServices(ctx context.Context, n *observe.Node) {
	command := s.driver.Requirements().UpdateServices
	if command == nil {
		return
	}
	update := func(ctx context.Context) error { return node.Exec(ctx, n, command...) }
	if err := s.observer.Within(ctx, update); err != nil {
		s.Log.Info("could not update the services: "+err.Error(), "node", n.Name())
	}
}

// stopSystemPods may fail, since the machine's shutdown ends them too.
func (s *stop) stopSystemPods(ctx context.Context, n *observe.Node) {
	othersTakeOver := n.ControlPlane() && !s.wholeCluster()
	if othersTakeOver {
		s.stopServices(ctx, n)
	}
	if s.driver.Requirements().OwnContainerd {
		return
	}
	stopPods := func(ctx context.Context) error { return kubelet.StopSystemPods(ctx, n, othersTakeOver) }
	if err := s.observer.Within(ctx, stopPods); err != nil {
		s.Log.Info("could not stop the cluster's own pods: "+err.Error(), "node", n.Name())
	}
}

func (s *stop) electNewLeaders(ctx context.Context) error {
	if s.wholeCluster() || !slices.ContainsFunc(s.nodes, (*observe.Node).ControlPlane) {
		return nil
	}
	if s.checkQuorum() && !s.kill && s.observer.Connect(ctx, s.observed) == nil {
		leaders{s.Cluster, s.via().API}.hurryElection(ctx)
	}
	return nil
}
