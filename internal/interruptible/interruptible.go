// Package interruptible lets Ctrl-C end the wait for work that cannot be told to stop, such as reading a pipe.
package interruptible

import (
	"cmp"
	"context"
	"time"
)

// grace lets work that does watch its context return its own error, which says more than the context's cause.
const grace = 100 * time.Millisecond

// Get returns what work returns, or the cause of ctx when that ends. The work then goes on
// by itself, so it must change nothing.
func Get[T any](ctx context.Context, work func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := work()
		done <- outcome{value, err}
	}()
	select {
	case got := <-done:
		return got.value, got.err
	case <-ctx.Done():
	}
	select {
	case got := <-done:
		return got.value, cmp.Or(got.err, context.Cause(ctx))
	case <-time.After(grace):
		var none T
		return none, context.Cause(ctx)
	}
}

// Do is [Get] for work that has no result.
func Do(ctx context.Context, work func() error) error {
	_, err := Get(ctx, func() (struct{}, error) { return struct{}{}, work() })
	return err
}
