package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/session"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const (
	draining      = "Draining nodes"
	movingVolumes = "Moving volumes"
)

// drainNodes takes the API's clients, pods and volumes off the nodes. If it fails, it puts them back in use.
func (r *removal) drainNodes(ctx context.Context) error {
	defer func() { r.layout.close() }()
	plan := &steps.Plan{NoDiagnosis: true}
	r.planCordons(plan)
	plan.Then(steps.Step{Title: draining, Undo: func(ctx context.Context) error { return r.layout.finish(ctx) }})
	perNode(plan, steps.Step{Title: draining}, r.nodes, r.drain)
	plan.Then(steps.Step{Title: movingVolumes, Do: r.place})
	for _, n := range r.nodes {
		plan.Then(r.moveVolumesOff(n))
	}
	if err := r.run(ctx, plan); err != nil {
		return r.rollBack(ctx, plan, err)
	}
	return nil
}

func (r *removal) rollBack(ctx context.Context, plan *steps.Plan, cause error) error {
	err := r.undo(ctx, restoringNodes, plan)
	// A volume that has moved relies on its new node's labels and taints.
	if err == nil && !r.moved {
		err = r.undo(ctx, restoringLabels, r.preparation)
	}
	switch {
	case err != nil:
		return fmt.Errorf("%w\n%w\nRun the command again to finish the removal, or 'kindlike apply' to take it back",
			cause, err)
	case r.moved:
		return fmt.Errorf("%w\nSome volumes have moved already. Run the command again to move the rest, "+
			"or 'kindlike start cluster --name %s' to bring each pod's volumes together", cause, r.Name)
	}
	return cause
}

// planCordons records the intent, and cordons all the nodes before any is drained, so that no pod moves twice.
func (r *removal) planCordons(plan *steps.Plan) {
	members := observe.Names(filter(r.nodes, func(n *observe.Node) bool { return n.Recorded.Phase == record.Member }))
	recorded := plan.Add(steps.Step{
		Title: draining, Do: r.records.setPhase(record.Leaving, members), Undo: r.records.setPhase(record.Member, members),
	})
	for _, n := range r.nodes {
		was := n.Object != nil && n.Object.Spec.Unschedulable
		plan.Add(steps.Step{
			Title: draining, Node: n.Name(), After: []*steps.Step{recorded},
			Do: cordon(n, r.through, true), Undo: cordon(n, r.through, was),
		})
	}
}

func cordon(n, via *observe.Node, on bool) func(context.Context) error {
	return func(ctx context.Context) error {
		return via.API.EditNode(ctx, n.Recorded.KubernetesName, func(object *corev1.Node) { object.Spec.Unschedulable = on })
	}
}

// drain leaves a stopped node alone: its pods are not running, so no disruption budget has anything to protect.
func (r *removal) drain(ctx context.Context, n *observe.Node) error {
	if !n.Running {
		return nil
	}
	drain := kube.Drain{Node: n.Recorded.KubernetesName, KubeletRuns: n.Up(), Unblock: r.moveAwaited}
	return explainDrain(ctx, r.through.API.Drain(ctx, drain))
}

func explainDrain(ctx context.Context, err error) error {
	if err != nil && !retry.IsPermanent(err) && (ctx.Err() == nil || session.IsTimeout(context.Cause(ctx))) {
		return fmt.Errorf("%w\nDelete the disruption budget that holds that pod, "+
			"or force the deletion of a pod that does not end, and run the command again", err)
	}
	return err
}

// moveAwaited moves the volumes of evicted pods. Their disruption budget may allow no more until they run again.
func (r *removal) moveAwaited(ctx context.Context) (err error) {
	if !r.migrating.TryLock() {
		return nil
	}
	defer r.migrating.Unlock()
	r.inventory, err = localpath.List(ctx, r.through.API, r.inventory)
	if err != nil {
		return err
	}
	var awaited []string
	// Only a kubelet can say that the containers have ended.
	for _, n := range filter(r.nodes, (*observe.Node).Up) {
		for _, volume := range r.inventory.Awaited(n.Recorded.KubernetesName) {
			awaited = append(awaited, volume.Name)
		}
	}
	if len(awaited) == 0 {
		return nil
	}
	if err := r.place(ctx); err != nil {
		return err
	}
	isAwaited := func(m localpath.Move) bool { return slices.Contains(awaited, m.Volume.Name) }
	return r.move(ctx, filter(r.placement.Moves, isAwaited))
}

// place decides afresh, since nodes have joined and volumes have grown since the preflight.
func (r *removal) place(ctx context.Context) (err error) {
	r.inventory, err = localpath.List(ctx, r.through.API, r.inventory)
	if err != nil {
		return err
	}
	r.layout.close()
	l, err := r.layOutStage(ctx, r.through.API, observe.Names(r.nodes))
	if err != nil {
		return err
	}
	r.layout = l
	r.placement, err = r.inventory.Evacuation(ctx, l.nodes)
	if err != nil {
		return err
	}
	// The user has agreed to lose only those that the preflight named.
	unexpected := filter(r.placement.Losses, func(loss localpath.Loss) bool {
		return !slices.Contains(r.discardable, loss.Volume.Name)
	})
	if len(unexpected) > 0 {
		return fmt.Errorf("%w\nFix the cause, and run the command again", atRisk(unexpected))
	}
	return nil
}

func (r *removal) moveVolumesOff(n *observe.Node) steps.Step {
	var kubeletStopped bool
	return steps.Step{
		Title: movingVolumes, Node: n.Name(),
		Do: func(ctx context.Context) error {
			moves := filter(r.placement.Moves, func(m localpath.Move) bool { return m.From.Name == n.Name() })
			if len(moves) == 0 {
				return nil
			}
			kubeletStopped = n.Running
			if err := r.stopWriters(ctx, n, moves); err != nil {
				return err
			}
			return r.move(ctx, moves)
		},
		Undo: func(ctx context.Context) error {
			if !kubeletStopped {
				return nil
			}
			return power{r.Cluster}.kubelet(n).Start(ctx)
		},
	}
}

func (r *removal) move(ctx context.Context, moves []localpath.Move) error {
	for _, move := range moves {
		if err := move.Do(ctx, r.through.API); err != nil {
			r.moved = r.moved || errors.Is(err, localpath.ErrCommitted)
			return err
		}
		r.moved = true
		r.Report.Notef("Moved the volume %s to %s", move.Volume, move.To.Name)
	}
	return nil
}

// stopWriters ends what a drain leaves: DaemonSets' pods, static pods, and all on a node whose kubelet does not answer.
func (r *removal) stopWriters(ctx context.Context, n *observe.Node, moves []localpath.Move) error {
	remedy := "delete its DaemonSet"
	switch {
	case n.Gone:
		return nil
	case !n.Running:
		// An earlier stop may have been cut off.
		return power{r.Cluster}.shutDown(ctx, n.Machine, 0)
	case n.ControlPlane() && r.driver.ServiceRunsEtcd() && !r.quorumWithoutLeaving():
	case r.driver.Requirements().OwnContainerd:
		remedy = fmt.Sprintf("stop the node with 'kindlike stop node %s --name %s'", n.Name(), r.Name)
	default:
		_, err := power{r.Cluster}.stopPods(ctx, n)
		return err
	}
	// The kubelet has to go on, and would start again whatever we stopped.
	for _, move := range moves {
		pods, err := move.Users(ctx, r.through.API)
		if err != nil {
			return err
		}
		if len(pods) > 0 {
			return fmt.Errorf("pod %s/%s would go on writing to the volume %s; %s, and run the command again",
				pods[0].Namespace, pods[0].Name, move.Volume, remedy)
		}
	}
	return nil
}

// quorumWithoutLeaving reports whether etcd would work if the members of all the nodes that leave stopped now.
func (r *removal) quorumWithoutLeaving() bool {
	voters := filter(r.observed.Etcd, func(m observe.EtcdMember) bool { return !m.Learner })
	up := filter(voters, func(m observe.EtcdMember) bool {
		return m.Problem == nil && !slices.Contains(observe.Names(r.nodes), m.Node)
	})
	return len(up) >= etcd.Quorum(len(voters))
}
