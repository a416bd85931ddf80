package cluster

import (
	"context"
	"errors"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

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
