package operation

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/jointoken"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/planner"
	"github.com/kindlike/kindlike/pkg/internal/record"
	"github.com/kindlike/kindlike/pkg/internal/state"
	"github.com/kindlike/kindlike/pkg/internal/steps"
)

// remove takes nodes out of the cluster, and destroys their machines. Until they are all drained, a
// failure is undone. After that there is no way back, and the record has the next run finish the job.
func (o *Operation) remove(ctx context.Context, names []string, change planner.Change, outcome distro.Outcome) error {
	if len(names) == 0 {
		return nil
	}
	nodes, via := planner.InLeavingOrder(o.seen, names), o.via(slices.Concat(change.Clear, change.Remove)...)
	for _, n := range nodes {
		// It may be only our way to it that is broken.
		if n.Problem != nil && !o.Forget {
			return fmt.Errorf("%w\nRun the command again when the host is back, or give up its volumes and leave it as it is with 'kindlike delete node %s --forget'", n.Problem, n.Name())
		}
	}
	emptying := o.planEmptying(nodes, via, o.heir(change, outcome))
	if err := o.run(ctx, emptying); err != nil {
		return errors.Join(err, o.undo(ctx, "Putting the nodes back in use", emptying))
	}

	var plan steps.Plan
	var previous []*steps.Step
	for _, n := range nodes {
		var after []*steps.Step
		if n.ControlPlane() {
			after = previous
		}
		stages := o.leavingStages(n)
		if n.ControlPlane() {
			stages = append(stages, leavingStage{awaitingLeaders, o.awaitSuccessors})
		}
		for _, stage := range append(stages, leavingStage{"Removing machines", destroy}) {
			after = []*steps.Step{plan.Add(steps.Step{Title: stage.title, Node: n.Name(), After: after, Do: func(ctx context.Context) error {
				return stage.do(ctx, n, via)
			}})}
		}
		if n.ControlPlane() {
			previous = after
		}
	}
	if slices.ContainsFunc(nodes, func(n *state.Node) bool { return n.Recorded.Phase == record.Joining }) {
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

func (o *Operation) revoking(via *state.Node) steps.Step {
	return steps.Step{Title: "Revoking join tokens", Do: func(ctx context.Context) error { return jointoken.RevokeAll(ctx, via.API) }}
}

// leavingStage is one step of a node's way out. It can be repeated, and copes with a node that never got in.
type leavingStage struct {
	title string
	do    func(ctx context.Context, n, via *state.Node) error
}

func (o *Operation) leavingStages(n *state.Node) (stages []leavingStage) {
	stages = append(stages, leavingStage{"Stopping Kubernetes", o.retire})
	if n.ControlPlane() && !o.record.ExternalEtcd {
		stages = append(stages, leavingStage{"Leaving etcd", o.leaveEtcd})
	}
	// A member that stops before it has left may take the quorum with it.
	if o.driver.RetiresEtcd() {
		slices.Reverse(stages)
	}
	return append(stages, leavingStage{"Deleting Node objects", func(ctx context.Context, n, via *state.Node) error {
		return o.driver.DeleteNode(ctx, via.API, n.Recorded.KubernetesName)
	}})
}

// stopKubernetes may fail. A sick node must be removable too, and its machine is about to stop.
func (o *Operation) stopKubernetes(ctx context.Context, n *state.Node) {
	if !n.Running {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 4*o.Brief())
	defer cancel()
	if err := o.driver.Retire(ctx, n); err != nil {
		o.Log.Info("could not stop Kubernetes: "+err.Error(), "node", n.Name())
	}
}

func (o *Operation) retire(ctx context.Context, n, via *state.Node) error {
	o.stopKubernetes(ctx, n)
	if n.ControlPlane() {
		o.hurryElection(ctx, via)
	}
	return context.Cause(ctx)
}

// awaitSuccessors allows for an election that etcd's own has held up. A cluster with no leaders is no reason to keep a node.
func (o *Operation) awaitSuccessors(ctx context.Context, _, via *state.Node) error {
	limited, cancel := context.WithTimeout(ctx, 4*o.Brief())
	defer cancel()
	if err := kube.Retry(limited, func() error {
		return o.observer.Within(limited, func(ctx context.Context) error { return o.checkLeaders(ctx, via.API, true) })
	}); err != nil {
		o.Log.Info("going on with no new leaders: " + err.Error())
	}
	return context.Cause(ctx)
}

func (o *Operation) leaveEtcd(ctx context.Context, n, via *state.Node) error {
	return kube.Retry(ctx, func() error {
		o.etcdChange.Lock()
		defer o.etcdChange.Unlock()
		if n.Etcd != nil && n.Whole() {
			// Without this, the others elect a leader by themselves, in a second or two.
			_ = o.observer.Within(ctx, func(ctx context.Context) error { return n.Etcd.HandOver(ctx, via.Addresses) })
		}
		return o.observer.Within(ctx, func(ctx context.Context) error { return via.Etcd.Remove(ctx, n.Addresses) })
	})
}

func destroy(ctx context.Context, n, _ *state.Node) error {
	if n.Gone {
		return nil
	}
	return n.Destroy(ctx)
}
