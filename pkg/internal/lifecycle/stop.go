package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/kubelet"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const stoppingNodes = "Stopping nodes"

// Stop stops the named nodes, or with no names, the whole cluster. With kill, it cuts their power.
func (o *Operation) Stop(ctx context.Context, names []string, kill bool) error {
	ctx, nodes, err := o.choose(ctx, names)
	if err != nil {
		return err
	}
	var plan steps.Plan
	graces := make([]time.Duration, len(nodes))
	if !kill {
		o.planStoppingPods(&plan, nodes, graces)
	}
	podsStopped, whole := plan.All(), len(names) == 0
	reachableFirst(&plan, stoppingNodes, nodes, func(ctx context.Context, n *observe.Node) error {
		if n.Running && !kill {
			o.updateServices(ctx, n)
			o.stopSystemPods(ctx, n, whole)
		}
		unsaved, err := o.saveEtcd(ctx, n)
		if err != nil {
			return err
		}
		// A shutdown saves etcd's data by itself.
		if n.Running = false; kill && !unsaved {
			return n.Stop(ctx, true)
		}
		return o.powerOff(ctx, n.Machine, graces[slices.Index(nodes, n)])
	})
	if whole {
		beside := o.observed.Infrastructure.ServiceProxies
		if balancer := o.observed.Infrastructure.LoadBalancer; balancer != nil {
			beside = append(slices.Clone(beside), *balancer)
		}
		for _, m := range beside {
			plan.Add(steps.Step{Title: stoppingNodes, Node: m.Name(), After: podsStopped, Do: func(ctx context.Context) error {
				if kill {
					return m.Stop(ctx, true)
				}
				return o.powerOff(ctx, m, 0)
			}})
		}
	}
	if err := o.run(ctx, &plan); err != nil {
		return fmt.Errorf("%w\nRun the command again to finish the stop, or 'kindlike start cluster --name %s' to take it back", err, o.Cluster)
	}
	if whole || !slices.ContainsFunc(nodes, (*observe.Node).ControlPlane) {
		return nil
	}
	if !o.noteShortfall() && !kill && o.observer.Connect(ctx, o.observed) == nil {
		o.hurryElection(ctx, o.via())
	}
	return nil
}

// planStoppingPods ends users' pods on all nodes first, while their hooks still have the API, DNS and Services.
// It fills in the time that each node's shutdown must leave to pods.
func (o *Operation) planStoppingPods(plan *steps.Plan, nodes []*observe.Node, graces []time.Duration) {
	for _, endsAPI := range []bool{false, true} {
		before := plan.All()
		for i, n := range nodes {
			if !n.Running || endsAPI != (n.ControlPlane() && o.driver.ServiceRunsEtcd()) {
				continue
			}
			plan.Add(steps.Step{Title: stoppingNodes, Detail: "Stopping pods", Node: n.Name(), After: before, Do: func(ctx context.Context) error {
				// A sick node must be stoppable too.
				limited, cancel := context.WithDeadline(ctx, o.deadline().Add(-o.shutdownTime()*3/4))
				defer cancel()
				var err error
				if graces[i], err = o.stopPods(limited, n); err != nil && ctx.Err() == nil {
					o.Report.Notef("Warning: the pods on %s could not be stopped in order: %v", n.Name(), err)
				}
				return context.Cause(ctx)
			}})
		}
	}
}

// shutdownTime is kept at the end of the timeout for what follows the pods.
func (o *Operation) shutdownTime() time.Duration { return min(o.Timeout/2, 20*time.Second) }

func (o *Operation) kubeletOf(n *observe.Node) kubelet.Service {
	return kubelet.On(n.Node, o.driver.Requirements(), n.Role)
}

// stopPods stops a node's kubelet and its users' pods, and says where that was not as they asked.
// Where it has to leave the containers to the machine's shutdown, it returns their longest grace period.
func (o *Operation) stopPods(ctx context.Context, n *observe.Node) (grace time.Duration, err error) {
	var outcome kubelet.Outcome
	if limit := o.deadline().Add(-o.shutdownTime()); o.driver.Requirements().OwnContainerd {
		outcome, err = kubelet.RunHooks(ctx, n, limit)
	} else if err = o.kubeletOf(n).Stop(ctx); err == nil {
		outcome, err = kubelet.StopPods(ctx, n, limit)
	}
	for _, hook := range outcome.FailedHooks {
		o.Report.Notef("Warning: a preStop hook failed in pod %s", hook)
	}
	if len(outcome.Killed) > 0 {
		o.Report.Notef("Warning: killed these pods on %s, which did not end within their grace period or --timeout: %s",
			n.Name(), strings.Join(outcome.Killed, ", "))
	}
	return outcome.GraceLeft, err
}

// updateServices may fail, since the next stop tries again.
func (o *Operation) updateServices(ctx context.Context, n *observe.Node) {
	command := o.driver.Requirements().UpdateServices
	if command == nil {
		return
	}
	if err := o.observer.Within(ctx, func(ctx context.Context) error { return node.Exec(ctx, n, command...) }); err != nil {
		o.Log.Info("could not update the services: "+err.Error(), "node", n.Name())
	}
}

// stopSystemPods may fail, since the machine's shutdown ends them too.
func (o *Operation) stopSystemPods(ctx context.Context, n *observe.Node, wholeCluster bool) {
	handOver := n.ControlPlane() && !wholeCluster
	if handOver {
		o.stopKubernetes(ctx, n)
	}
	if o.driver.Requirements().OwnContainerd {
		return
	}
	if err := o.observer.Within(ctx, func(ctx context.Context) error { return kubelet.StopSystemPods(ctx, n, handOver) }); err != nil {
		o.Log.Info("could not stop the cluster's own pods: "+err.Error(), "node", n.Name())
	}
}

// hasStaticEtcd reports whether a node may have etcd on a tmpfs that goes with a stop. A host stays on.
func (o *Operation) hasStaticEtcd(n *observe.Node) bool {
	return n.ControlPlane() && !o.driver.ServiceRunsEtcd() && o.record.Provider != string(config.SSHProvider)
}

// saveEtcd fails if a node's etcd is in memory and cannot be saved. It returns true if that is so of a node that does not answer.
func (o *Operation) saveEtcd(ctx context.Context, n *observe.Node) (unsaved bool, err error) {
	if !o.hasStaticEtcd(n) {
		return false, nil
	}
	var onTmpfs bool
	if n.Running {
		err = o.observer.Within(ctx, func(ctx context.Context) (err error) {
			onTmpfs, err = kubelet.KeepEtcd(ctx, n)
			return err
		})
	}
	if !onTmpfs {
		// A node that is paused does not count as running.
		return (!n.Running || err != nil) && kubelet.KeepsEtcd(ctx, n), context.Cause(ctx)
	}
	if err == nil {
		err = kubelet.SaveEtcd(ctx, n)
	}
	if err != nil {
		return true, fmt.Errorf("etcd's data is in memory and could not be saved, so the node stays on; free some disk: %w", node.WithoutCommand(err))
	}
	return false, nil
}

// powerOff cuts the power of a machine that does not shut down in time, and says so. grace is for the pods that still run.
func (o *Operation) powerOff(ctx context.Context, m provider.Machine, grace time.Duration) error {
	limit := min(time.Until(o.deadline())-o.shutdownTime()/4, max(grace+o.Brief(), 4*o.Brief()))
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := m.Stop(limited, false)
	if err == nil || ctx.Err() != nil || !errors.Is(limited.Err(), context.DeadlineExceeded) {
		return err
	}
	o.Report.Notef("Warning: killed %s, which did not shut down within %v", m.Name(), limit.Round(time.Second))
	return m.Stop(ctx, true)
}
