package steps

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// reasonsShown runs one step on each node. A step fails with the reason for the time that has passed, until that is "".
func reasonsShown(t *testing.T, nodes int, reason func(context.Context, time.Duration) string) (shown []string) {
	synctest.Test(t, func(t *testing.T) {
		var plan Plan
		began := time.Now()
		for range nodes {
			plan.Add(Step{Title: "Waiting", Node: "n1", RetryFor: time.Hour, Do: func(ctx context.Context) error {
				if text := reason(ctx, time.Since(began)); text != "" {
					return errors.New(text)
				}
				return nil
			}})
		}
		err := plan.Run(t.Context(), func(e progress.Event) {
			if e.Kind == progress.Waited {
				shown = append(shown, fmt.Sprintf("%v %s: %s", time.Since(began).Truncate(time.Second), e.Text, e.Detail))
			}
		}, silent)
		if err != nil {
			t.Error(err)
		}
		// Nothing may come after the run.
		time.Sleep(time.Minute)
	})
	return shown
}

// phases gives each reason for the same time.
func phases(each time.Duration, reasons ...string) func(context.Context, time.Duration) string {
	return func(_ context.Context, waited time.Duration) string {
		return append(reasons, "")[min(int(waited/each), len(reasons))]
	}
}

func TestAWaitShowsItsReasonAfterTenSeconds(t *testing.T) {
	hanging := func(context.Context, time.Duration) string {
		time.Sleep(20 * time.Second)
		return ""
	}
	nested := func(ctx context.Context, waited time.Duration) string {
		_ = retry.Do(ctx, nil, func() error { return nil })
		return phases(20*time.Second, "a")(ctx, waited)
	}
	const odd = 20*time.Second + time.Millisecond
	for name, test := range map[string]struct {
		nodes  int
		reason func(context.Context, time.Duration) string
		want   []string
	}{
		"not before":             {1, phases(9*time.Second, "a"), nil},
		"the last one, once":     {1, phases(7*time.Second, "a", "b", "b", "b"), []string{"10s Waiting: on n1, b"}},
		"again when it changes":  {1, phases(odd, "a", "b"), []string{"10s Waiting: on n1, a", "20s Waiting: on n1, b"}},
		"one line for all nodes": {20, phases(odd, "a"), []string{"10s Waiting: on n1, a"}},
		"a command's output":     {1, phases(odd, "exit 1\n  $ x\n  | y\n  | z"), []string{"10s Waiting: on n1, exit 1: z"}},
		"a try that hangs":       {1, hanging, []string{"10s Waiting: on n1, there is no answer yet"}},
		"around an inner wait":   {1, nested, []string{"10s Waiting: on n1, a"}},
	} {
		if diff := cmp.Diff(test.want, reasonsShown(t, test.nodes, test.reason)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestWaitsSideBySideLeaveNoReasonBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var plan Plan
		plan.Add(Step{Title: "Working", Do: func(ctx context.Context) error {
			first := progress.WaitingOn(ctx, func() string { return "a" })
			second := progress.WaitingOn(ctx, func() string { return "b" })
			first()
			second()
			time.Sleep(time.Minute)
			return nil
		}})
		_ = plan.Run(t.Context(), func(e progress.Event) {
			if e.Kind == progress.Waited {
				t.Errorf("showed %q", e.Detail)
			}
		}, silent)
	})
}

func TestAReasonThatAlwaysChangesDoesNotFlood(t *testing.T) {
	shown := reasonsShown(t, 1, func(_ context.Context, waited time.Duration) string {
		if waited > 5*time.Minute {
			return ""
		}
		return "at " + waited.String()
	})
	if len(shown) < 3 || len(shown) > 15 {
		t.Errorf("got %d lines in five minutes: %q", len(shown), shown)
	}
}

func TestAStepDoesNotRetryWhatCannotHeal(t *testing.T) {
	var plan Plan
	broken, tries := errors.New("broken"), 0
	plan.Add(Step{RetryFor: time.Second, Do: func(context.Context) error {
		tries++
		return retry.Permanent(broken)
	}})
	if err := plan.Run(t.Context(), nil, silent); !errors.Is(err, broken) || tries != 1 {
		t.Errorf("got %v after %d tries", err, tries)
	}
}
