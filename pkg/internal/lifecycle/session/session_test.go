package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// trial is a session with a timeout of one minute, its lock, and a cluster that has nothing to diagnose.
type trial struct {
	Session
	began     time.Time
	lockedFor time.Duration
	loseLock  func(error)

	mu      sync.Mutex
	reasons []string
}

func newTrial(lockedFor time.Duration) *trial {
	tr := &trial{began: time.Now(), lockedFor: lockedFor}
	tr.Timeout = time.Minute
	tr.Log = slog.New(slog.DiscardHandler)
	tr.Report = func(e progress.Event) {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		if e.Kind == progress.Waited {
			tr.reasons = append(tr.reasons, e.Text+": "+e.Detail)
		}
	}
	return tr
}

func (tr *trial) TryLock(_ context.Context, _ string, lost func(error)) (func(), error) {
	if time.Since(tr.began) < tr.lockedFor {
		return nil, &provider.LockedError{Holder: "'apply'"}
	}
	tr.loseLock = lost
	return func() {}, nil
}

func (*trial) WatchCrashes(ctx context.Context) (context.Context, func() []*crashloop.Crash) {
	return ctx, func() []*crashloop.Crash { return nil }
}

func (*trial) AwaitDeath(context.Context, string) {}

func (*trial) Diagnose(context.Context, string) string { return "" }

// retryLocked takes the lock, and runs a step that keeps failing with the reason for the time that has passed.
func (tr *trial) retryLocked(ctx context.Context, reason func(seconds int) string) error {
	defer tr.Close()
	ctx, end := tr.Bound(ctx)
	defer end()
	if err := tr.Lock(ctx, tr); err != nil {
		return err
	}
	var plan steps.Plan
	plan.Add(steps.Step{Title: "Starting", Do: func(ctx context.Context) error {
		pause := func(time.Duration) time.Duration { return 300 * time.Millisecond }
		return retry.Do(ctx, pause, func() error { return errors.New(reason(int(time.Since(tr.began).Seconds()))) })
	}})
	return tr.Run(ctx, &plan, tr)
}

func TestALongerTimeoutIsAdvisedOnlyAfterProgress(t *testing.T) {
	const stalled = "\ntimed out after 1m0s, with no sign of progress"
	for want, reason := range map[string]func(seconds int) string{
		"etcd is down" + stalled:    func(int) string { return "etcd is down" },
		"port 59 is shut" + stalled: func(seconds int) string { return fmt.Sprintf("port %d is shut", min(seconds+10, 59)) },
		"a" + stalled:               func(seconds int) string { return string("ab"[min(seconds, 50)%2]) },
		"timed out after 1m0s (on a slow machine, raise --timeout)\n  | f": func(seconds int) string {
			return string("abcdeff"[seconds/10])
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			err := newTrial(0).retryLocked(t.Context(), reason)
			if !errors.Is(err, context.DeadlineExceeded) || err.Error() != `step "Starting" failed: `+want {
				t.Errorf("got %q, want %q", err, want)
			}
		})
	}
}

func TestTheWaitForTheLockCountsAndExplainsItself(t *testing.T) {
	for _, lockedFor := range []time.Duration{40 * time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			tr := newTrial(lockedFor)
			err := tr.retryLocked(t.Context(), func(int) string { return "not yet" })
			_, locked := errors.AsType[*provider.LockedError](err)
			took := time.Since(tr.began)
			if !errors.Is(err, context.DeadlineExceeded) || locked != (lockedFor > tr.Timeout) || took != tr.Timeout {
				t.Errorf("got %v after %v", err, took)
			}
			if !slices.Contains(tr.reasons, "Waiting for the lock: the cluster is locked by 'apply'") {
				t.Errorf("showed %q", tr.reasons)
			}
		})
	}
}

func TestALostLockEndsTheRunAndNothingIsUndoneWithoutIt(t *testing.T) {
	lost, taken := errors.New("lost"), errors.New("another command has the lock")
	for _, relockErr := range []error{nil, taken} {
		synctest.Test(t, func(t *testing.T) {
			tr := newTrial(0)
			defer tr.Close()
			ctx, end := tr.Bound(t.Context())
			defer end()
			var plan steps.Plan
			plan.Add(steps.Step{Undo: context.Cause, Do: func(ctx context.Context) error {
				tr.loseLock(lost)
				return ctx.Err()
			}})
			if err := errors.Join(tr.Lock(ctx, tr), tr.Run(ctx, &plan, tr)); !errors.Is(err, lost) {
				t.Errorf("the run gave %v", err)
			}
			err := tr.Undo(ctx, "Undoing", &plan, func(context.Context) error { return relockErr })
			if !errors.Is(err, relockErr) || plan.Undoable() != (relockErr != nil) {
				t.Errorf("the undo gave %v; left to undo: %v", err, plan.Undoable())
			}
		})
	}
}

func TestADryRunListsEachStepOnceAndRunsNone(t *testing.T) {
	tr := newTrial(time.Hour)
	tr.DryRun = true
	var plan steps.Plan
	for i := range 2 {
		added := plan.Then(steps.Step{Do: func(context.Context) error { return errors.New("it ran") }})
		err := errors.Join(tr.Lock(t.Context(), tr), tr.Run(t.Context(), &plan, tr))
		if err != nil || !slices.Equal(tr.Listed[i], []*steps.Step{added}) {
			t.Errorf("got %v, %v", tr.Listed, err)
		}
	}
}
