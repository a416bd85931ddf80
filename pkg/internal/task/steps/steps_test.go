package steps

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

var silent = slog.New(slog.DiscardHandler)

func nothing(context.Context) error { return nil }

func TestAFailureStopsTheRestAndIsTheOneReported(t *testing.T) {
	var plan Plan
	broken, running := errors.New("broken"), make(chan struct{})
	var stopped atomic.Bool
	plan.Add(Step{Title: "slow", Do: func(ctx context.Context) error {
		close(running)
		<-ctx.Done()
		stopped.Store(true)
		return ctx.Err()
	}})
	failing := plan.Add(Step{Title: "failing", Node: "n1", Do: func(context.Context) error { <-running; return broken }})
	plan.Add(Step{After: []*Step{failing}, Do: func(context.Context) error { t.Error("ran after a failure"); return nil }})

	err := plan.Run(t.Context(), nil, silent)
	if !errors.Is(err, broken) || err.Error() != `step "failing" failed on node n1: broken` || !stopped.Load() {
		t.Errorf("got %v; the slow step had stopped: %v", err, stopped.Load())
	}
}

func TestCancellationBetweenStepsIsNotSuccess(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	interrupted := errors.New("interrupted")
	var plan Plan
	first := plan.Add(Step{Title: "a", Do: func(context.Context) error { cancel(interrupted); return nil }})
	plan.Add(Step{Title: "b", After: []*Step{first}, Do: context.Cause})
	if err := plan.Run(ctx, nil, silent); !errors.Is(err, interrupted) {
		t.Errorf("got %v", err)
	}
}

func TestStepsWithOneTitleAreReportedAsOne(t *testing.T) {
	var plan Plan
	plan.Add(Step{Title: "boot", Do: nothing})
	plan.Add(Step{Title: "boot", Do: nothing})
	plan.Add(Step{Title: "join", After: plan.All(), Do: func(context.Context) error { return errors.New("no") }})
	var mu sync.Mutex
	var got []progress.Event
	_ = plan.Run(t.Context(), func(e progress.Event) { mu.Lock(); got = append(got, e); mu.Unlock() }, silent)
	if diff := cmp.Diff([]progress.Event{
		{Kind: progress.Started, Text: "boot"},
		{Kind: progress.Advanced, Text: "boot", Fraction: 0.5, Detail: "1/2"},
		{Kind: progress.Finished, Text: "boot"},
		{Kind: progress.Started, Text: "join"}, {Kind: progress.Failed, Text: "join"},
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestRetries(t *testing.T) {
	const gaveUp = "gave up after 1m0s\n  | not yet"
	for name, test := range map[string]struct {
		retryFor, worksAfter time.Duration
		hangs                bool
		want                 string
	}{
		"none unless asked for": {worksAfter: time.Second, want: "failed: not yet"},
		"until it works":        {retryFor: time.Minute, worksAfter: 59 * time.Second},
		"not past the deadline": {retryFor: time.Minute, worksAfter: 61 * time.Second, want: gaveUp},
		"a try that hangs too":  {retryFor: time.Minute, worksAfter: time.Second, hangs: true, want: gaveUp},
	} {
		synctest.Test(t, func(t *testing.T) {
			var plan Plan
			began := time.Now()
			plan.Add(Step{RetryFor: test.retryFor, Do: func(ctx context.Context) error {
				if time.Since(began) < test.worksAfter {
					return errors.New("not yet")
				} else if test.hangs {
					<-ctx.Done()
				}
				return ctx.Err()
			}})
			err := plan.Run(t.Context(), nil, silent)
			asExpected := (err == nil) == (test.want == "") && strings.HasSuffix(fmt.Sprint(err), test.want)
			if !asExpected || time.Since(began) > test.retryFor {
				t.Errorf("%s: got %v after %v", name, err, time.Since(began))
			}
		})
	}
}

func TestAPlanCanGrowBetweenRuns(t *testing.T) {
	var plan Plan
	var log []string
	add := func(name string) {
		plan.Then(Step{
			Do:   func(context.Context) error { log = append(log, name); return nil },
			Undo: func(context.Context) error { log = append(log, "undo "+name); return nil },
		})
	}
	add("a")
	first := plan.Run(t.Context(), nil, silent)
	add("b")
	err := errors.Join(first, plan.Run(t.Context(), nil, silent), plan.Undo(t.Context()))
	if err != nil || plan.Undoable() {
		t.Fatalf("got %v, undoable %v", err, plan.Undoable())
	}
	if diff := cmp.Diff([]string{"a", "b", "undo b", "undo a"}, log); diff != "" {
		t.Error(diff)
	}
}
