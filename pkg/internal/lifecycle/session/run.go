package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Diagnoser knows the cluster that steps work on, and so why they fail.
type Diagnoser interface {
	// WatchCrashes returns a context that ends, with a [*crashloop.Crash] as its cause, if a control plane
	// that the steps need keeps crashing. stop returns the crashes that were known last.
	WatchCrashes(context.Context) (_ context.Context, stop func() []*crashloop.Crash)
	// AwaitDeath returns once a node is known to be alive, or the news of its death has ended the context.
	AwaitDeath(ctx context.Context, node string)
	// Diagnose returns the lines of a node's logs that may explain a failure.
	Diagnose(ctx context.Context, node string) string
}

// Run runs the steps that were added to a plan since the last call. A dry run lists them instead.
func (s *Session) Run(ctx context.Context, plan *steps.Plan, diagnoser Diagnoser) error {
	if s.DryRun {
		earlier := slices.Concat(s.Listed...)
		isListed := func(step *steps.Step) bool { return slices.Contains(earlier, step) }
		s.Listed = append(s.Listed, slices.DeleteFunc(slices.Clone(plan.All()), isListed))
		return nil
	}
	timed, cancel := s.WithDeadline(ctx)
	defer cancel()
	plan.Timeline, plan.Waits = &s.Timeline, &s.waits
	watched, stopWatching := diagnoser.WatchCrashes(timed)
	err := plan.Run(watched, s.Report, s.Log)
	crashes := stopWatching()
	if err == nil {
		return nil
	}
	if crash, ok := errors.AsType[*crashloop.Crash](errors.Join(err, context.Cause(watched))); ok {
		return crash
	}
	failed, ok := errors.AsType[*steps.Error](err)
	if !ok {
		return err
	}
	diagnoser.AwaitDeath(ctx, failed.Node)
	// Libraries give a bare "context canceled".
	if cause := context.Cause(timed); cause != nil && !errors.Is(err, cause) && !IsTimeout(err) {
		failed.Err = cause
	}
	if cause := context.Cause(ctx); cause != nil && !IsTimeout(cause) {
		for _, crash := range crashes {
			err = fmt.Errorf("%w\n%s", err, crash.Error())
		}
		return err
	}
	if failed.NoDiagnosis {
		return err
	}
	ctx, endOvertime := overtime(ctx, max(s.Timeout/10, 15*time.Second))
	defer endOvertime()
	return fmt.Errorf("%w%s", err, diagnoser.Diagnose(ctx, failed.Node))
}

// Undo takes a plan back, also after Ctrl-C or a timeout. If the lock was lost, relock must get it again first.
func (s *Session) Undo(ctx context.Context, title string, plan *steps.Plan, relock func(context.Context) error) error {
	if !plan.Undoable() {
		return nil
	}
	limit := max(s.Timeout, 5*time.Minute)
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), limit, s.timeoutAt(time.Now().Add(limit), limit))
	defer cancel()
	if s.lockLost.Swap(false) {
		s.unlock()
		s.unlock = nil
		if err := relock(ctx); err != nil {
			return err
		}
	}
	defer s.Timeline.Begin(title)()
	return s.Report.Step(title, func() error {
		ctx, end := s.waits.Begin(ctx, s.Report, title, "")
		defer end()
		return plan.Undo(ctx)
	})
}
