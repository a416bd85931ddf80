package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// volumes looks after the local volumes during one change.
type volumes struct {
	*Cluster
	options  ApplyOptions
	change   planner.Change
	rendered distro.Rendered

	// inventory is the latest. It is nil in a dry run on a cluster that is down.
	inventory *localpath.Inventory
	// existed is set if the preflight found any volume, and stranded if it found one that has to follow its pod.
	existed, stranded bool
	// discardable names the volumes that the preflight found cannot be saved.
	discardable []string
	// moved is set once a volume may be on another node than it was.
	moved bool
}

// finishMoves completes or takes back those that an earlier command left.
func (v *volumes) finishMoves(ctx context.Context) error {
	plan := steps.Plan{NoDiagnosis: true}
	plan.Add(steps.Step{Title: "Finishing earlier moves of volumes", Do: func(ctx context.Context) error {
		l, err := v.layOut(ctx, v.via().API, nil)
		defer l.close()
		return errors.Join(err, l.finish(ctx))
	}})
	return v.run(ctx, &plan)
}

// strandedMoves leaves out the volumes whose pods a disruption budget keeps where they run.
func (v *volumes) strandedMoves(ctx context.Context, l *layout) (allowed []localpath.Move, err error) {
	moves, err := v.inventory.Stranded(ctx, l.nodes)
	if err != nil {
		return nil, err
	}
	isProtected := func(pod *corev1.Pod) bool {
		const dryRun = true
		return pod.Spec.NodeName != "" && errors.Is(l.api.Evict(ctx, pod, dryRun), kube.ErrDisruptionBudget)
	}
	return filter(moves, func(m localpath.Move) bool { return !slices.ContainsFunc(m.Volume.Pods, isProtected) }), nil
}

// followPods moves the volumes whose pods cannot be scheduled on their node any more, as after the first worker joins.
func (v *volumes) followPods(ctx context.Context) error {
	var l *layout
	defer func() { l.close() }()
	moveAll := func(ctx context.Context) (err error) {
		api := v.via().API
		v.inventory, err = localpath.List(ctx, api, v.inventory)
		if err != nil {
			return err
		}
		l, err = v.layOut(ctx, api, nil)
		if err != nil {
			return err
		}
		moves, err := v.strandedMoves(ctx, l)
		for i := 0; err == nil && i < len(moves); i++ {
			err = v.follow(ctx, api, moves[i])
		}
		return err
	}
	plan := steps.Plan{NoDiagnosis: true}
	plan.Add(steps.Step{
		Title: "Moving volumes to where their pods can run",
		Do:    moveAll, Undo: func(ctx context.Context) error { return l.finish(ctx) },
	})
	if err := v.run(ctx, &plan); err != nil {
		err = errors.Join(err, v.undo(ctx, "Finishing or rolling back the move", &plan))
		return fmt.Errorf("%w\nThe nodes are as they should be. To move the volume, run 'kindlike start cluster --name %s'",
			err, v.Name)
	}
	return nil
}

// follow needs no cordon, since the pods that it evicts cannot come back to their node.
func (v *volumes) follow(ctx context.Context, api *kube.Client, move localpath.Move) error {
	evictUsers := func() error {
		pods, err := move.Users(ctx, api)
		for _, pod := range pods {
			err = errors.Join(err, api.Evict(ctx, pod, false), fmt.Errorf("pod %s/%s has not ended", pod.Namespace, pod.Name))
		}
		return err
	}
	if err := kube.Retry(ctx, evictUsers); err != nil {
		return err
	}
	if err := move.Do(ctx, api); err != nil {
		return err
	}
	v.Report.Notef("Moved the volume %s to %s, because its pod can no longer run on %s",
		move.Volume, move.To.Name, move.From.Name)
	if err := move.RemoveOriginal(ctx); err != nil && ctx.Err() == nil {
		v.Report.Notef("Warning: the old copy of the volume %s stays on %s: %v", move.Volume, move.From.Name, err)
	}
	return nil
}
