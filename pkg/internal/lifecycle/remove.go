package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/kindlike/kindlike/pkg/internal/distro/jointoken"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const restoringNodes = "Restoring the nodes"

// removal takes nodes out of the cluster, and destroys their machines. Until they are all drained, a failure is
// rolled back. After that there is no way back, and the record has the next run finish the job.
type removal struct {
	*volumes
	nodes []*observe.Node
	// through is a control plane that stays.
	through *observe.Node
	// preparation was done for this removal, and is rolled back with it.
	preparation *steps.Plan

	// migrating is held by the drain that is moving volumes.
	migrating sync.Mutex
	layout    *layout
	placement localpath.Placement
}

func (r *removal) execute(ctx context.Context) error {
	return inOrder(ctx, r.drainNodes, r.destroyNodes)
}

func (r *removal) destroyNodes(ctx context.Context) error {
	var plan steps.Plan
	discarded := r.planDiscards(&plan)
	lastControlPlane := discarded
	for _, n := range r.nodes {
		stages := departure{r.Cluster, n, r.through}.stages()
		if n.ControlPlane() {
			lastControlPlane = chain(&plan, lastControlPlane, stages)
		} else {
			chain(&plan, discarded, stages)
		}
	}
	if slices.ContainsFunc(r.nodes, func(n *observe.Node) bool { return n.Recorded.Phase == record.Joining }) {
		plan.Add(revokeJoinTokens(r.through))
	}
	plan.Then(steps.Step{Title: recording, Do: func(ctx context.Context) error {
		names := observe.Names(r.nodes)
		r.observed.Forget(names)
		return r.records.commit(ctx, r.records.Without(names...))
	}})
	if err := r.run(ctx, &plan); err != nil {
		return fmt.Errorf("%w\nRun the command again to finish the removal", err)
	}
	return nil
}

// chain adds steps that follow each other, and returns the last.
func chain(plan *steps.Plan, after []*steps.Step, stages []steps.Step) []*steps.Step {
	for _, stage := range stages {
		stage.After = after
		after = []*steps.Step{plan.Add(stage)}
	}
	return after
}

// planDiscards returns the steps after which no claim is bound to a volume that goes with its node.
func (r *removal) planDiscards(plan *steps.Plan) []*steps.Step {
	if !r.options.DiscardVolumes {
		return nil
	}
	discard := func(ctx context.Context) error {
		for _, loss := range r.placement.Losses {
			if err := loss.Discard(ctx, r.through.API); err != nil {
				return err
			}
			r.Report.Notef("Discarded the volume %s on %s", loss.Volume, loss.Node.Name)
		}
		return nil
	}
	return []*steps.Step{plan.Add(steps.Step{Title: "Discarding volumes that cannot be saved", Do: discard})}
}

func revokeJoinTokens(via *observe.Node) steps.Step {
	return steps.Step{
		Title: "Revoking join tokens",
		Do:    func(ctx context.Context) error { return jointoken.RevokeAll(ctx, via.API) },
	}
}

// departure is one node's way out. Each step can be repeated, and copes with a node that never got in.
type departure struct {
	*Cluster
	node, through *observe.Node
}

func (d departure) step(title string, do func(context.Context) error) steps.Step {
	return steps.Step{Title: title, Node: d.node.Name(), Do: do}
}

func (d departure) stages() []steps.Step {
	stages := d.leaveKubernetes()
	if d.node.ControlPlane() {
		stages = append(stages, d.step(awaitingLeaders, d.awaitLeaders))
	}
	return append(stages, d.step("Removing machines", d.destroy))
}

func (d departure) leaveKubernetes() []steps.Step {
	stages := []steps.Step{d.step("Stopping Kubernetes", d.stopServices)}
	if d.node.ControlPlane() && !d.records.ExternalEtcd {
		stages = append(stages, d.step("Removing etcd members", d.leaveEtcd))
	}
	// A member that stops before it has left may take the quorum with it.
	if d.driver.ServiceRunsEtcd() {
		slices.Reverse(stages)
	}
	return append(stages, d.step("Deleting Node objects", d.deleteNodeObject))
}

func (d departure) stopServices(ctx context.Context) error {
	power{d.Cluster}.stopServices(ctx, d.node)
	if d.node.ControlPlane() {
		leaders{d.Cluster, d.through.API}.hurryElection(ctx)
	}
	return context.Cause(ctx)
}

func (d departure) leaveEtcd(ctx context.Context) error {
	n, via := d.node, d.through
	return kube.Retry(ctx, func() error {
		if n.Etcd != nil && n.Joined() {
			// Without this, the others elect a leader by themselves, in a second or two.
			_ = d.observer.Within(ctx, func(ctx context.Context) error { return n.Etcd.MoveLeader(ctx, via.Addresses) })
		}
		return d.observer.Within(ctx, func(ctx context.Context) error { return via.Etcd.Remove(ctx, n.Addresses) })
	})
}

func (d departure) deleteNodeObject(ctx context.Context) error {
	return d.driver.DeleteNode(ctx, d.through.API, d.node.Recorded.KubernetesName)
}

// awaitLeaders allows for an election that etcd's own has held up. Having no leaders is no reason to keep a node.
func (d departure) awaitLeaders(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, 4*d.ProbeTimeout())
	defer cancel()
	elected := leaders{d.Cluster, d.through.API}
	if err := kube.Retry(limited, func() error { return d.observer.Within(limited, elected.replaceDead) }); err != nil {
		d.Log.Info("going on with no new leaders: " + err.Error())
	}
	return context.Cause(ctx)
}

func (d departure) destroy(ctx context.Context) error {
	if d.node.Gone {
		return nil
	}
	if err := d.node.Destroy(ctx); err != nil {
		return err
	}
	// A kubelet that could not be stopped has registered again.
	return d.deleteNodeObject(ctx)
}
