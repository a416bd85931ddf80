package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// run runs the steps that were added to a plan since the last call. A dry run lists them instead.
func (o *Operation) run(ctx context.Context, plan *steps.Plan) error {
	return o.runExplaining(ctx, plan, o.diagnose)
}

func (o *Operation) runExplaining(ctx context.Context, plan *steps.Plan, explain func(context.Context, *steps.Error) string) error {
	if o.DryRun != nil {
		listed := slices.Concat(o.DryRun.Stages...)
		o.DryRun.Stages = append(o.DryRun.Stages, slices.DeleteFunc(slices.Clone(plan.All()), func(s *steps.Step) bool { return slices.Contains(listed, s) }))
		return nil
	}
	timedCtx, cancel := o.timed(ctx)
	defer cancel()
	plan.Timeline, plan.Waits = &o.Timeline, &o.waits
	watchedCtx, stopWatching := o.watchCrashes(timedCtx)
	err := plan.Run(watchedCtx, o.Report, o.Log)
	crashes := stopWatching()
	if err == nil {
		return nil
	}
	for _, cause := range []error{err, context.Cause(watchedCtx)} {
		if crash, ok := errors.AsType[*crashloop.Crash](cause); ok {
			return crash
		}
	}
	failed, ok := errors.AsType[*steps.Error](err)
	if !ok {
		return err
	}
	o.awaitNewsOf(ctx, failed.Node)
	// Libraries give a bare "context canceled".
	if cause := context.Cause(timedCtx); cause != nil && !errors.Is(err, cause) && !isTimeout(err) {
		failed.Err = cause
	}
	if ctx.Err() != nil && !timedOut(ctx) {
		for _, crash := range crashes {
			err = fmt.Errorf("%w\n%s", err, crash.Error())
		}
		return err
	}
	ctx, endOvertime := overtime(ctx, max(o.Timeout/10, 15*time.Second))
	defer endOvertime()
	return fmt.Errorf("%w%s", err, explain(ctx, failed))
}

// awaitNewsOf gives the provider time to tell of a new machine's death, which explains more than the step that it broke.
func (o *Operation) awaitNewsOf(ctx context.Context, name string) {
	if n := o.observed.Node(name); n != nil && n.AwaitBoot != nil {
		ctx, cancel := context.WithTimeout(ctx, o.Brief())
		defer cancel()
		if node.Exec(ctx, n, "true") != nil {
			<-ctx.Done()
		}
	}
}

// undiagnosed are the steps whose failure no node's logs would explain.
var undiagnosed = slices.AppendSeq([]string{draining, movingVolumes, checkingReach, startingHelpers, startingNodes, stoppingNodes, checkingFirewalls, readiness.PodNetworkTitle}, maps.Values(supplying))

// diagnose returns what the failed node has to say, while it is still there to ask.
func (o *Operation) diagnose(ctx context.Context, failed *steps.Error) string {
	suspects := append(o.observed.Named([]string{failed.Node}), o.observed.Select(func(n *observe.Node) bool { return n.ControlPlane() && n.Running })...)
	if len(suspects) == 0 || slices.Contains(undiagnosed, failed.Title) {
		return ""
	}
	return o.driver.Diagnose(ctx, suspects[0])
}

// undo takes a plan back, also after Ctrl-C or a timeout.
func (o *Operation) undo(ctx context.Context, title string, plan *steps.Plan) error {
	if !plan.Undoable() {
		return nil
	}
	limit := max(o.Timeout, 5*time.Minute)
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), limit, o.timeoutAt(time.Now().Add(limit), limit))
	defer cancel()
	if o.lockLost.Swap(false) {
		if err := o.regainLock(ctx); err != nil {
			return err
		}
	}
	defer o.Timeline.Begin(title)()
	return o.Report.Step(title, func() error {
		ctx, end := o.waits.Begin(ctx, o.Report, title, "")
		defer end()
		return plan.Undo(ctx)
	})
}

// perNode adds the same step for each node, after all that is in the plan.
func perNode(plan *steps.Plan, title string, nodes []*observe.Node, do func(context.Context, *observe.Node) error) {
	before := plan.All()
	for _, n := range nodes {
		plan.Add(steps.Step{Title: title, Node: n.Name(), After: before, Do: func(ctx context.Context) error { return do(ctx, n) }})
	}
}
