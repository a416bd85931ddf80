package lifecycle

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// journalReader is a driver that, like a real one, reads nothing once its context has ended.
type journalReader struct{ distro.Driver }

func (journalReader) Diagnose(ctx context.Context, n node.Node) string {
	if ctx.Err() != nil {
		return ""
	}
	return "\nthe journal of " + n.Name()
}

// runEndlessStep runs a step on node n1 that ends only with its context.
func runEndlessStep(ctx context.Context, title string) error {
	o := &Operation{Timeout: time.Minute, Log: slog.New(slog.DiscardHandler), driver: journalReader{}}
	o.observed = &observe.Cluster{Nodes: []*observe.Node{{Machine: provider.Machine{Node: node.Absent("n1")}}}}
	o.begin()
	var plan steps.Plan
	plan.Add(steps.Step{Title: title, Node: "n1", Do: func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}})
	return o.run(ctx, &plan)
}

func TestATimeoutIsExplainedWhereLogsCanHelp(t *testing.T) {
	const timedOut = " failed on node n1: timed out after 1m0s, with no sign of progress"
	for title, want := range map[string]string{
		"Starting": `step "Starting"` + timedOut + "\nthe journal of n1",
		draining:   `step "Draining nodes"` + timedOut,
	} {
		synctest.Test(t, func(t *testing.T) {
			if err := runEndlessStep(t.Context(), title); !errors.Is(err, context.DeadlineExceeded) || err.Error() != want {
				t.Errorf("got %q, want %q", err, want)
			}
		})
	}
}

func TestAnInterruptGivesItsCauseAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		interrupted := errors.New("interrupted")
		ctx, interrupt := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Second, func() { interrupt(interrupted) })
		const want = `step "Starting" failed on node n1: interrupted`
		if err := runEndlessStep(ctx, "Starting"); !errors.Is(err, interrupted) || err.Error() != want {
			t.Errorf("got %q, want %q", err, want)
		}
	})
}
