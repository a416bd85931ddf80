package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// This file looks after the volumes of nodes that stay.

// settle finishes what a change left undone once its nodes had come or gone: labels, taints and volumes.
func (o *Operation) settle(ctx context.Context) error {
	design, err := o.design(o.recorded(), nil, o.observed.Infrastructure.Endpoint)
	if err != nil {
		return err
	}
	c := &changing{Change: planner.Change{Target: o.recorded()}, outcome: design.Rendered()}
	stranded, err := o.preflight(ctx, c, Request{})
	if err == nil && c.unfinished() {
		err = o.finishMoves(ctx, c)
	}
	if err == nil {
		_, err = o.update(ctx, &steps.Plan{}, c, false)
	}
	if err != nil || !stranded {
		return err
	}
	return o.followPods(ctx, c)
}

func (c *changing) unfinished() bool { return c.inventory != nil && c.inventory.Unfinished }

// finishMoves completes or takes back those that an earlier command left.
func (o *Operation) finishMoves(ctx context.Context, c *changing) error {
	var plan steps.Plan
	plan.Add(steps.Step{Title: "Finishing earlier moves of volumes", Do: func(ctx context.Context) error {
		l, err := o.layOut(ctx, o.via().API, c, nil)
		defer l.close()
		return errors.Join(err, l.finish(ctx))
	}})
	return o.runExplaining(ctx, &plan, noExplanation)
}

func noExplanation(context.Context, *steps.Error) string { return "" }

// strandedMoves leaves out the volumes whose pods a disruption budget keeps where they run.
func (o *Operation) strandedMoves(ctx context.Context, c *changing, l *layout) ([]localpath.Move, error) {
	moves, err := c.inventory.Stranded(ctx, l.nodes)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(moves, func(move localpath.Move) bool {
		for _, pod := range move.Volume.Pods {
			if pod.Spec.NodeName != "" && errors.Is(l.api.Evict(ctx, pod, true), kube.ErrDisruptionBudget) {
				return true
			}
		}
		return false
	}), nil
}

// followPods moves the volumes whose pods could not be scheduled on their node any more, as after the first worker has joined.
func (o *Operation) followPods(ctx context.Context, c *changing) error {
	var l *layout
	defer func() { l.close() }()
	var plan steps.Plan
	plan.Add(steps.Step{Title: "Keeping volumes where their pods can run", Do: func(ctx context.Context) (err error) {
		api := o.via().API
		if c.inventory, err = localpath.List(ctx, api, c.inventory); err != nil {
			return err
		}
		if l, err = o.layOut(ctx, api, c, nil); err != nil {
			return err
		}
		moves, err := o.strandedMoves(ctx, c, l)
		for i := 0; err == nil && i < len(moves); i++ {
			err = o.follow(ctx, api, moves[i])
		}
		return err
	}, Undo: func(ctx context.Context) error { return l.finish(ctx) }})
	if err := o.runExplaining(ctx, &plan, noExplanation); err != nil {
		err = errors.Join(err, o.undo(ctx, "Finishing or taking back the move", &plan))
		return fmt.Errorf("%w\nThe nodes are as they should be. To move the volume, run 'kindlike start cluster --name %s'", err, o.Cluster)
	}
	return nil
}

// follow needs no cordon, since the pods that it evicts cannot come back to their node.
func (o *Operation) follow(ctx context.Context, api *kube.Client, move localpath.Move) error {
	if err := kube.Retry(ctx, func() error {
		pods, err := move.Users(ctx, api)
		for _, pod := range pods {
			err = errors.Join(err, api.Evict(ctx, pod, false), fmt.Errorf("pod %s/%s has not ended", pod.Namespace, pod.Name))
		}
		return err
	}); err != nil {
		return err
	}
	if err := move.Do(ctx, api); err != nil {
		return err
	}
	o.Report.Notef("Moved the volume %s to %s, because its pod can no longer run on %s", move.Volume, move.To.Name, move.From.Name)
	if err := move.RemoveOriginal(ctx); err != nil && ctx.Err() == nil {
		o.Report.Notef("Warning: the old copy of the volume %s stays on %s: %v", move.Volume, move.From.Name, err)
	}
	return nil
}
