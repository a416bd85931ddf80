package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const (
	draining      = "Draining nodes"
	movingVolumes = "Moving volumes"
)

// evacuation takes the API's clients, pods and volumes off nodes.
type evacuation struct {
	*Operation
	*changing
	nodes []*observe.Node
	via   *observe.Node

	// turn is held by the drain that is moving volumes.
	turn      chan struct{}
	layout    *layout
	placement localpath.Placement
}

// run puts the nodes back in use if it fails, and then takes back what preparing did.
func (e *evacuation) run(ctx context.Context, preparing *steps.Plan) error {
	defer func() { e.layout.close() }()
	plan := e.plan()
	err := e.Operation.run(ctx, plan)
	if err == nil {
		return nil
	}
	failure := e.undo(ctx, puttingBack, plan)
	// A volume that has moved relies on its new node's labels and taints.
	if failure == nil && !e.moved {
		failure = e.undo(ctx, "Putting labels and taints back", preparing)
	}
	if failure != nil {
		return fmt.Errorf("%w\n%w\nRun the command again to finish the removal, or 'kindlike apply' to take it back", err, failure)
	}
	if e.moved {
		return fmt.Errorf("%w\nSome volumes have moved already. Run the command again to move the rest, "+
			"or 'kindlike start cluster --name %s' to bring each pod's volumes together", err, e.Cluster)
	}
	return err
}

func (e *evacuation) plan() *steps.Plan {
	plan := &steps.Plan{}
	var members []string
	for _, n := range e.nodes {
		if n.Recorded.Phase == record.Member {
			members = append(members, n.Name())
		}
	}
	announced := plan.Add(steps.Step{
		Title: draining,
		Do:    func(ctx context.Context) error { return e.commit(ctx, e.record.InPhase(record.Leaving, members...)) },
		Undo:  func(ctx context.Context) error { return e.commit(ctx, e.record.InPhase(record.Member, members...)) },
	})
	// All are cordoned first, so that no pod moves from one to the next.
	for _, n := range e.nodes {
		was := n.Object != nil && n.Object.Spec.Unschedulable
		plan.Add(steps.Step{Title: draining, Node: n.Name(), After: []*steps.Step{announced}, Do: cordon(n, e.via, true), Undo: cordon(n, e.via, was)})
	}
	plan.Then(steps.Step{Title: draining, Undo: func(ctx context.Context) error { return e.layout.finish(ctx) }})
	perNode(plan, draining, e.nodes, e.drain)
	plan.Then(steps.Step{Title: movingVolumes, Do: e.place})
	for _, n := range e.nodes {
		var silenced bool
		plan.Then(steps.Step{Title: movingVolumes, Node: n.Name(), Do: func(ctx context.Context) error {
			moves := slices.DeleteFunc(slices.Clone(e.placement.Moves), func(m localpath.Move) bool { return m.From.Name != n.Name() })
			silenced = n.Running && len(moves) > 0
			return e.moveOff(ctx, n, moves)
		}, Undo: func(ctx context.Context) error {
			if !silenced {
				return nil
			}
			return e.kubeletOf(n).Start(ctx)
		}})
	}
	return plan
}

func cordon(n, via *observe.Node, on bool) func(context.Context) error {
	return func(ctx context.Context) error {
		return via.API.EditNode(ctx, n.Recorded.KubernetesName, func(object *corev1.Node) { object.Spec.Unschedulable = on })
	}
}

// drain leaves a stopped node alone: its pods are not running, so no disruption budget has anything to protect.
func (e *evacuation) drain(ctx context.Context, n *observe.Node) error {
	if !n.Running {
		return nil
	}
	err := e.via.API.Drain(ctx, n.Recorded.KubernetesName, n.Fault == "", e.moveAwaited)
	if err != nil && !retry.IsPermanent(err) && (ctx.Err() == nil || timedOut(ctx)) {
		return fmt.Errorf("%w\nDelete the disruption budget that holds that pod, or force the deletion of a pod that does not end, and run the command again", err)
	}
	return err
}

// moveAwaited moves the volumes of pods that have been evicted. Their disruption budget may allow no more until they run again.
func (e *evacuation) moveAwaited(ctx context.Context) (err error) {
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	default:
		return nil
	}
	if e.inventory, err = localpath.List(ctx, e.via.API, e.inventory); err != nil {
		return err
	}
	var awaited []string
	for _, n := range e.nodes {
		for _, volume := range e.inventory.Awaited(n.Recorded.KubernetesName) {
			// Only a kubelet can say that the containers have ended.
			if n.Running && n.Fault == "" {
				awaited = append(awaited, volume.Name)
			}
		}
	}
	if len(awaited) == 0 {
		return nil
	}
	if err := e.place(ctx); err != nil {
		return err
	}
	return e.move(ctx, slices.DeleteFunc(e.placement.Moves, func(m localpath.Move) bool { return !slices.Contains(awaited, m.Volume.Name) }))
}

// place decides afresh, since nodes have joined and volumes have grown since the preflight.
func (e *evacuation) place(ctx context.Context) (err error) {
	if e.inventory, err = localpath.List(ctx, e.via.API, e.inventory); err != nil {
		return err
	}
	e.layout.close()
	l, err := e.layOutStage(ctx, e.via.API, e.changing, observe.Names(e.nodes))
	if err != nil {
		return err
	}
	e.layout = l
	if e.placement, err = e.inventory.Evacuation(ctx, l.nodes); err != nil {
		return err
	}
	// The user has agreed to lose only those that the preflight named.
	unforeseen := slices.DeleteFunc(slices.Clone(e.placement.Losses), func(loss localpath.Loss) bool {
		return slices.Contains(e.discardable, loss.Volume.Name)
	})
	if len(unforeseen) > 0 {
		return fmt.Errorf("%w\nMend the cause, and run the command again", atRisk(unforeseen))
	}
	return nil
}

func (e *evacuation) moveOff(ctx context.Context, n *observe.Node, moves []localpath.Move) error {
	if len(moves) == 0 {
		return nil
	}
	if err := e.stopWriters(ctx, n, moves); err != nil {
		return err
	}
	return e.move(ctx, moves)
}

func (e *evacuation) move(ctx context.Context, moves []localpath.Move) error {
	for _, move := range moves {
		if err := move.Do(ctx, e.via.API); err != nil {
			e.moved = e.moved || errors.Is(err, localpath.ErrCommitted)
			return err
		}
		e.moved = true
		e.Report.Notef("Moved the volume %s to %s", move.Volume, move.To.Name)
	}
	return nil
}

// stopWriters ends what a drain leaves: the pods of DaemonSets, static pods, and all of a node whose kubelet does not answer.
func (e *evacuation) stopWriters(ctx context.Context, n *observe.Node, moves []localpath.Move) error {
	remedy := "delete its DaemonSet, and run the command again"
	switch {
	case n.Gone:
		return nil
	case !n.Running:
		// An earlier stop may have been cut off.
		return e.powerOff(ctx, n.Machine, 0)
	case n.ControlPlane() && e.driver.ServiceRunsEtcd() && !e.quorumWithoutLeaving():
	case e.driver.Requirements().OwnContainerd:
		remedy = fmt.Sprintf("stop the node with 'kindlike stop node %s --name %s', and run the command again", n.Name(), e.Cluster)
	default:
		_, err := e.stopPods(ctx, n)
		return err
	}
	// The kubelet has to go on, and would start again whatever we stopped.
	for _, move := range moves {
		pods, err := move.Users(ctx, e.via.API)
		if err != nil {
			return err
		}
		if len(pods) > 0 {
			return fmt.Errorf("pod %s/%s would go on writing to the volume %s; %s", pods[0].Namespace, pods[0].Name, move.Volume, remedy)
		}
	}
	return nil
}

// quorumWithoutLeaving reports whether etcd would work if the members of all the nodes that leave stopped now.
func (e *evacuation) quorumWithoutLeaving() bool {
	var voters, up int
	for _, member := range e.observed.Etcd {
		if member.Learner {
			continue
		}
		voters++
		if member.Problem == nil && !slices.Contains(observe.Names(e.nodes), member.Node) {
			up++
		}
	}
	return up >= etcd.Quorum(voters)
}

// planDiscards returns the steps after which no claim is bound to a volume that goes with its node.
func (e *evacuation) planDiscards(plan *steps.Plan) []*steps.Step {
	if !e.DiscardVolumes {
		return nil
	}
	return []*steps.Step{plan.Add(steps.Step{Title: "Discarding volumes that cannot be saved", Do: func(ctx context.Context) error {
		for _, loss := range e.placement.Losses {
			if err := loss.Discard(ctx, e.via.API); err != nil {
				return err
			}
			e.Report.Notef("Discarded the volume %s on %s", loss.Volume, loss.Node.Name)
		}
		return nil
	}})}
}
