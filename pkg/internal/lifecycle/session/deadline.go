package session

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// clock measures the time that counts towards the timeout, from its first use.
type clock struct {
	mu    sync.Mutex
	spent time.Duration
	read  time.Time
	stops int
}

// adjust changes how many callers have the clock stopped, and returns the time that has been spent.
func (c *clock) adjust(stops int) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if c.stops == 0 && !c.read.IsZero() {
		c.spent += now.Sub(c.read)
	}
	c.read = now
	c.stops += stops
	return c.spent
}

// timeLeft is negative after the deadline.
func (s *Session) timeLeft() time.Duration { return s.Timeout - s.clock.adjust(0) }

// Deadline moves only while the clock is stopped.
func (s *Session) Deadline() time.Time { return time.Now().Add(s.timeLeft()) }

// StopClock keeps the time until resume from counting towards the timeout.
func (s *Session) StopClock() (resume func()) {
	s.clock.adjust(+1)
	return func() { s.clock.adjust(-1) }
}

// RestartClock gives what follows the whole timeout. Changes that go one node at a time do that for each node.
func (s *Session) RestartClock() {
	s.clock.mu.Lock()
	defer s.clock.mu.Unlock()
	s.clock.spent, s.clock.read = 0, time.Now()
}

// ExtendClock gives what follows a multiple of the timeout, until the next RestartClock.
func (s *Session) ExtendClock(times int) {
	s.clock.mu.Lock()
	defer s.clock.mu.Unlock()
	s.clock.spent, s.clock.read = time.Duration(1-times)*s.Timeout, time.Now()
}

// bounds is in every context that has been through [Session.Bound].
type bounds struct {
	caller context.Context
	abort  context.CancelCauseFunc
}

type boundsKey struct{}

// Bound returns a context that ends when the timeout has been spent or the lock is lost.
// Waits under it show their reasons.
func (s *Session) Bound(caller context.Context) (_ context.Context, end func()) {
	// An undo, too, has been through here, and has a limit of its own.
	if caller.Value(boundsKey{}) != nil {
		return caller, func() {}
	}
	ctx, abort := context.WithCancelCause(caller)
	var check func()
	check = func() {
		left := s.timeLeft()
		if left <= 0 {
			abort(s.timeout())
			return
		}
		// The clock may be stopped or restarted before then.
		alarm := time.AfterFunc(max(min(left, s.Timeout), 10*time.Millisecond), check)
		context.AfterFunc(ctx, func() { alarm.Stop() })
	}
	check()
	ctx = context.WithValue(ctx, boundsKey{}, bounds{caller, abort})
	reporting, endWait := s.waits.Begin(ctx, s.Report, "Waiting", "")
	return reporting, func() {
		endWait()
		abort(nil)
	}
}

// WithDeadline gives a context the deadline as it stands, for work that does not stop the clock.
func (s *Session) WithDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, s.timeLeft(), s.timeout())
}

// overtime returns a context that outlasts the timeout by up to limit, and that Ctrl-C still ends.
func overtime(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if b, bound := ctx.Value(boundsKey{}).(bounds); bound {
		ctx = context.WithValue(b.caller, boundsKey{}, b)
	}
	return context.WithTimeout(ctx, limit)
}

// IsTimeout reports whether err wraps a session's timeout.
func IsTimeout(err error) bool {
	_, ok := errors.AsType[*timeoutError](err)
	return ok
}

// TimedOut returns the timeout's error once that has been spent, and nil before.
func (s *Session) TimedOut() error {
	if s.timeLeft() > 0 {
		return nil
	}
	return s.timeout()
}

// timeoutError advises a longer timeout only if work was getting done.
type timeoutError struct {
	limit time.Duration
	// advanced is settled when it is first asked for, so that an undo does not change the verdict.
	advanced func() (lately bool)
}

var _ retry.Timeout = (*timeoutError)(nil)

func (s *Session) timeout() error { return s.timeoutAt(s.Deadline(), s.Timeout) }

func (s *Session) timeoutAt(deadline time.Time, limit time.Duration) error {
	return &timeoutError{limit: limit, advanced: sync.OnceValue(func() bool {
		return deadline.Sub(s.LastProgress()) <= max(limit/4, 5*time.Second)
	})}
}

func (e *timeoutError) Stalled() bool { return !e.advanced() }

func (e *timeoutError) Error() string {
	if e.Stalled() {
		return fmt.Sprintf("timed out after %v, with no sign of progress", e.limit)
	}
	return fmt.Sprintf("timed out after %v (on a slow machine, raise --timeout)", e.limit)
}

func (*timeoutError) Unwrap() error { return context.DeadlineExceeded }
