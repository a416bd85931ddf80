package lifecycle

import (
	"context"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/distro/jointoken"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const puttingBack = "Putting the nodes back in use"

// remove takes nodes out of the cluster, and destroys their machines. Until they are all drained, a failure is
// undone, and so is what preparing did for it. After that there is no way back, and the record has the next run finish the job.
func (o *Operation) remove(ctx context.Context, names []string, c *changing, preparing *steps.Plan) error {
	if len(names) == 0 {
		return nil
	}
	nodes, via := planner.InLeavingOrder(o.observed, names), o.via(slices.Concat(names, c.Remove)...)
	e := &evacuation{Operation: o, changing: c, nodes: nodes, via: via, turn: make(chan struct{}, 1)}
	if err := e.run(ctx, preparing); err != nil {
		return err
	}

	var plan steps.Plan
	discarded := e.planDiscards(&plan)
	previous := discarded
	for _, n := range nodes {
		after := discarded
		if n.ControlPlane() {
			after = previous
		}
		stages := o.leavingStages(n)
		if n.ControlPlane() {
			stages = append(stages, leavingStage{awaitingLeaders, o.awaitSuccessors})
		}
		for _, stage := range append(stages, leavingStage{"Removing machines", o.destroy}) {
			after = []*steps.Step{plan.Add(steps.Step{Title: stage.title, Node: n.Name(), After: after, Do: func(ctx context.Context) error {
				return stage.do(ctx, n, via)
			}})}
		}
		if n.ControlPlane() {
			previous = after
		}
	}
	if slices.ContainsFunc(nodes, func(n *observe.Node) bool { return n.Recorded.Phase == record.Joining }) {
		plan.Add(o.revoking(via))
	}
	plan.Then(steps.Step{Title: recording, Do: func(ctx context.Context) error {
		o.forget(names...)
		return o.commit(ctx, o.record.Without(names...))
	}})
	if err := o.run(ctx, &plan); err != nil {
		return fmt.Errorf("%w\nRun the command again to finish the removal", err)
	}
	return nil
}

func (o *Operation) revoking(via *observe.Node) steps.Step {
	return steps.Step{Title: "Revoking join tokens", Do: func(ctx context.Context) error { return jointoken.RevokeAll(ctx, via.API) }}
}

// leavingStage is one step of a node's way out. It can be repeated, and copes with a node that never got in.
type leavingStage struct {
	title string
	do    func(ctx context.Context, n, via *observe.Node) error
}

func (o *Operation) leavingStages(n *observe.Node) (stages []leavingStage) {
	stages = append(stages, leavingStage{"Stopping Kubernetes", o.retire})
	if n.ControlPlane() && !o.record.ExternalEtcd {
		stages = append(stages, leavingStage{"Leaving etcd", o.leaveEtcd})
	}
	// A member that stops before it has left may take the quorum with it.
	if o.driver.ServiceRunsEtcd() {
		slices.Reverse(stages)
	}
	return append(stages, leavingStage{"Deleting Node objects", func(ctx context.Context, n, via *observe.Node) error {
		return o.driver.DeleteNode(ctx, via.API, n.Recorded.KubernetesName)
	}})
}

// stopKubernetes may fail. A sick node must be removable too, and its machine is about to stop.
func (o *Operation) stopKubernetes(ctx context.Context, n *observe.Node) {
	if !n.Running {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 4*o.Brief())
	defer cancel()
	if err := o.driver.StopServices(ctx, n); err != nil {
		o.Log.Info("could not stop Kubernetes: "+err.Error(), "node", n.Name())
	}
}

func (o *Operation) retire(ctx context.Context, n, via *observe.Node) error {
	o.stopKubernetes(ctx, n)
	if n.ControlPlane() {
		o.hurryElection(ctx, via)
	}
	return context.Cause(ctx)
}

// awaitSuccessors allows for an election that etcd's own has held up. A cluster with no leaders is no reason to keep a node.
func (o *Operation) awaitSuccessors(ctx context.Context, _, via *observe.Node) error {
	limited, cancel := context.WithTimeout(ctx, 4*o.Brief())
	defer cancel()
	if err := kube.Retry(limited, func() error {
		return o.observer.Within(limited, func(ctx context.Context) error { return o.checkLeaders(ctx, via.API, true) })
	}); err != nil {
		o.Log.Info("going on with no new leaders: " + err.Error())
	}
	return context.Cause(ctx)
}

func (o *Operation) leaveEtcd(ctx context.Context, n, via *observe.Node) error {
	return kube.Retry(ctx, func() error {
		if n.Etcd != nil && n.Joined() {
			// Without this, the others elect a leader by themselves, in a second or two.
			_ = o.observer.Within(ctx, func(ctx context.Context) error { return n.Etcd.MoveLeader(ctx, via.Addresses) })
		}
		return o.observer.Within(ctx, func(ctx context.Context) error { return via.Etcd.Remove(ctx, n.Addresses) })
	})
}

func (o *Operation) destroy(ctx context.Context, n, via *observe.Node) error {
	if n.Gone {
		return nil
	}
	if err := n.Destroy(ctx); err != nil {
		return err
	}
	// A kubelet that could not be stopped has registered again.
	return o.driver.DeleteNode(ctx, via.API, n.Recorded.KubernetesName)
}
