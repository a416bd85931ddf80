package lifecycle

import (
	"context"
	"errors"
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
func runEndlessStep(ctx context.Context, noDiagnosis bool) error {
	tr := newWaitTrial()
	tr.observed.Nodes = []*observe.Node{{Machine: provider.Machine{Node: node.Absent("n1")}}}
	var plan steps.Plan
	plan.Add(steps.Step{Title: "Starting", Node: "n1", NoDiagnosis: noDiagnosis, Do: func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}})
	return tr.run(ctx, &plan)
}

func TestATimeoutIsExplainedWhereLogsCanHelp(t *testing.T) {
	const timedOut = `step "Starting" failed on node n1: timed out after 1m0s, with no sign of progress`
	for want, noDiagnosis := range map[string]bool{timedOut + "\nthe journal of n1": false, timedOut: true} {
		synctest.Test(t, func(t *testing.T) {
			err := runEndlessStep(t.Context(), noDiagnosis)
			if !errors.Is(err, context.DeadlineExceeded) || err.Error() != want {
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
		if err := runEndlessStep(ctx, false); !errors.Is(err, interrupted) || err.Error() != want {
			t.Errorf("got %q, want %q", err, want)
		}
	})
}
