// Package retry tries things again, says why while it does, and knows which errors cannot heal.
package retry

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// Do calls try until it succeeds, fails in a way that cannot heal, or ctx ends.
// pause is given the time that has passed.
func Do(ctx context.Context, pause func(waited time.Duration) time.Duration, try func() error) error {
	done := progress.WaitingOn(ctx, func() string { return "there is no answer yet" })
	defer done()
	var last error
	for began := time.Now(); ; {
		err := try()
		if err == nil {
			return nil
		}
		if IsPermanent(err) {
			return withRemedy(err)
		}
		// A try that was cut off explains less than the one before it.
		if ctx.Err() == nil || last == nil {
			last = err
		}
		progress.Waiting(ctx, err)
		select {
		case <-time.After(pause(time.Since(began))):
		case <-ctx.Done():
			return GaveUp(ctx, last)
		}
	}
}

// Timeout is the cause of a context that has run out of time, and that knows whether more would have helped.
type Timeout interface {
	error
	// Stalled reports whether the work had stopped making progress.
	Stalled() bool
}

// GaveUp is the error of a wait whose context has ended. It wraps the cause, and quotes the reason last seen.
// That reason comes first if time was not what the wait lacked.
func GaveUp(ctx context.Context, last error) error {
	cause, reason := context.Cause(ctx), last.Error()
	if strings.Contains(reason, cause.Error()) {
		return &gaveUpError{reason, cause}
	}
	if timeout, ok := errors.AsType[Timeout](cause); ok && timeout.Stalled() {
		return fmt.Errorf("%s\n%w", reason, cause)
	}
	return fmt.Errorf("%w\n  | %s", cause, reason)
}

// gaveUpError is for a reason that names the cause already.
type gaveUpError struct {
	reason string
	cause  error
}

func (e *gaveUpError) Error() string { return e.reason }

func (e *gaveUpError) Unwrap() error { return e.cause }
