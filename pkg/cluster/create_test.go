package cluster

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

func TestTheNameOfAStoppedClusterGetsTheAdviceToStartIt(t *testing.T) {
	const forScripts = `node(s) already exist for a cluster with the name "a"`
	for state, advice := range map[string]string{"exited": "start", "stopped": "start", "running": "delete", "created": "delete"} {
		err := adviseOnExisting("a", provider.Infrastructure{Machines: []provider.Machine{{State: state, Running: state == "running"}}})
		text := err.Error()
		if !errors.Is(err, ErrExists) || !strings.HasPrefix(text, forScripts) || strings.Count(text, "'kindlike") != 1 ||
			!strings.Contains(text, "'kindlike "+advice+" cluster --name a'") {
			t.Errorf("%s: got %v", state, err)
		}
	}
}

func TestAnInterruptDuringTheUndoDoesNotHideTheFailure(t *testing.T) {
	interrupted := errors.New("interrupted")
	ctx, interrupt := context.WithCancelCause(t.Context())
	interrupt(interrupted)
	for failure, kept := range map[error]bool{
		&crashloop.Crash{}: true,
		&steps.Error{Err: errors.New("disk is full")}: true,
		&steps.Error{Err: context.Canceled}:           false,
		context.Canceled:                              false,
	} {
		if err := withCause(ctx, failure); errors.Is(err, failure) != kept || errors.Is(err, interrupted) == kept {
			t.Errorf("%v: got %v", failure, err)
		}
	}
}
