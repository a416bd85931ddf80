package operation

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/etcd"
	"github.com/kindlike/kindlike/pkg/internal/record"
	"github.com/kindlike/kindlike/pkg/internal/state"
	"github.com/kindlike/kindlike/pkg/internal/steps"
	"github.com/kindlike/kindlike/pkg/internal/volumes"
)

const (
	draining      = "Draining nodes"
	movingVolumes = "Moving volumes"
)

// evacuation takes the API's clients, pods and volumes off nodes.
type evacuation struct {
	*Operation
	*changing
	nodes []*state.Node
	via   *state.Node

	layout    *layout
	placement volumes.Placement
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
	perNode(plan, draining, e.nodes, e.drain)
	plan.Then(steps.Step{Title: movingVolumes, Do: e.place, Undo: func(ctx context.Context) error { return e.layout.finish(ctx) }})
	for _, n := range e.nodes {
		var silenced bool
		plan.Then(steps.Step{Title: movingVolumes, Node: n.Name(), Do: func(ctx context.Context) error {
			moves := slices.DeleteFunc(slices.Clone(e.placement.Moves), func(m volumes.Move) bool { return m.From.Name != n.Name() })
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

func cordon(n, via *state.Node, on bool) func(context.Context) error {
	return func(ctx context.Context) error {
		return via.API.EditNode(ctx, n.Recorded.KubernetesName, func(object *corev1.Node) { object.Spec.Unschedulable = on })
	}
}

// drain leaves a stopped node alone: its pods are not running, so no disruption budget has anything to protect.
func (e *evacuation) drain(ctx context.Context, n *state.Node) error {
	if !n.Running {
		return nil
	}
	if err := e.via.API.Drain(ctx, n.Recorded.KubernetesName, n.Fault == ""); err != nil {
		return fmt.Errorf("%w\nDelete that pod or its disruption budget, and run the command again", err)
	}
	return nil
}

// place decides afresh, since nodes have joined and volumes have grown since the preflight.
func (e *evacuation) place(ctx context.Context) (err error) {
	fates := map[string]volumes.Fate{}
	for _, name := range e.Remove {
		fates[name] = volumes.LeavesLater
	}
	for _, n := range e.nodes {
		fates[n.Name()] = volumes.Leaves
	}
	if e.inventory, err = volumes.List(ctx, e.via.API, e.inventory); err != nil {
		return err
	}
	if e.layout, err = e.layOut(ctx, e.via.API, e.changing, fates); err != nil {
		return err
	}
	// A node that is yet to join only tells which volumes it will find on its mounts.
	for _, n := range e.layout.nodes {
		n.Closed = n.Closed || n.Fate == volumes.Joins
	}
	if e.placement, err = e.inventory.Evacuation(ctx, e.layout.nodes); err != nil {
		return err
	}
	return e.checkLosses(e.placement.Losses)
}

func (e *evacuation) moveOff(ctx context.Context, n *state.Node, moves []volumes.Move) error {
	if len(moves) == 0 {
		return nil
	}
	if err := e.stopWriters(ctx, n, moves); err != nil {
		return err
	}
	for _, move := range moves {
		if err := move.Do(ctx, e.via.API); err != nil {
			e.moved = e.moved || errors.Is(err, volumes.ErrCommitted)
			return err
		}
		e.moved = true
		e.Report.Notef("Moved the volume %s to %s", move.Volume, move.To.Name)
	}
	return nil
}

// stopWriters ends what a drain leaves: the pods of DaemonSets, static pods, and all of a node whose kubelet does not answer.
func (e *evacuation) stopWriters(ctx context.Context, n *state.Node, moves []volumes.Move) error {
	remedy := "delete its DaemonSet, and run the command again"
	switch {
	case n.Gone:
		return nil
	case !n.Running:
		// An earlier stop may have been cut off.
		return e.powerOff(ctx, n.Machine, false)
	case n.ControlPlane() && e.driver.RetiresEtcd() && !e.quorumWithoutLeaving():
	case e.driver.Guest().OwnContainerd:
		remedy = fmt.Sprintf("stop the node with 'kindlike stop node %s --name %s', and run the command again", n.Name(), e.Cluster)
	default:
		return e.stopPods(ctx, n)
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
	for _, member := range e.seen.Etcd {
		if member.Learner {
			continue
		}
		voters++
		if member.Problem == nil && !slices.Contains(state.Names(e.nodes), member.Node) {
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
