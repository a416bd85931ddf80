// Package retry has the one retry loop, and tells transient errors from permanent ones.
package retry

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// Policy is given the error of each failed try. It returns the pause before the next try, or the error to give up with.
type Policy func(err error) (pause time.Duration, final error)

// Loop calls try until it succeeds, policy gives up, or ctx ends.
func Loop(ctx context.Context, policy Policy, try func() error) error {
	var last error
	for {
		err := try()
		if err == nil {
			return nil
		}
		pause, final := policy(err)
		if final != nil {
			return final
		}
		// A try that was cut off explains less than the one before it.
		if ctx.Err() == nil || last == nil {
			last = err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return GaveUp(ctx, last)
		}
	}
}

// Do is a [Loop] that gives up only on a permanent error, and reports each other error as the reason for the wait.
// pause is given the time that has passed.
func Do(ctx context.Context, pause func(waited time.Duration) time.Duration, try func() error) error {
	done := progress.WaitingOn(ctx, func() string { return "there is no answer yet" })
	defer done()
	began := time.Now()
	return Loop(ctx, func(err error) (time.Duration, error) {
		if IsPermanent(err) {
			return 0, withRemedy(err)
		}
		progress.Waiting(ctx, err)
		return pause(time.Since(began)), nil
	}, try)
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
		return fmt.Errorf("%s%.0w", reason, cause) // This wraps the cause without printing it a second time.
	}
	if timeout, ok := errors.AsType[Timeout](cause); ok && timeout.Stalled() {
		return fmt.Errorf("%s\n%w", reason, cause)
	}
	return fmt.Errorf("%w\n  | %s", cause, reason)
}
