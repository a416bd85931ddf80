package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// waiting is what an operation keeps about its time, and what it spends that on.
type waiting struct {
	clock       clock
	waits       progress.Waits
	crashChecks map[*observe.Node]crashloop.Check
}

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
func (o *Operation) timeLeft() time.Duration { return o.Timeout - o.clock.adjust(0) }

// deadline moves only while the clock is stopped.
func (o *Operation) deadline() time.Time { return time.Now().Add(o.timeLeft()) }

// StopClock keeps the time until resume from counting towards the timeout. It is for getting software, and for asking the user.
func (o *Operation) StopClock() (resume func()) {
	o.clock.adjust(+1)
	return func() { o.clock.adjust(-1) }
}

// callerKey is for the context that [Operation.Bound] was given.
type callerKey struct{}

// Bound returns a context that ends when the timeout has been spent, and whose waits show their reasons.
func (o *Operation) Bound(caller context.Context) (_ context.Context, end func()) {
	// An undo, too, has been through here, and has a limit of its own.
	if caller.Value(callerKey{}) != nil {
		return caller, func() {}
	}
	ctx, cancel := context.WithCancelCause(context.WithValue(caller, callerKey{}, caller))
	var check func()
	check = func() {
		left := o.timeLeft()
		if left <= 0 {
			cancel(o.timeout())
			return
		}
		// The clock may be stopped before then.
		alarm := time.AfterFunc(max(left, 10*time.Millisecond), check)
		context.AfterFunc(ctx, func() { alarm.Stop() })
	}
	check()
	reporting, endWait := o.waits.Begin(ctx, o.Report, "Waiting", "")
	return reporting, func() { endWait(); cancel(nil) }
}

// timed gives a context the deadline as it stands, for work that does not stop the clock.
func (o *Operation) timed(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, o.timeLeft(), o.timeout())
}

// overtime returns a context that outlasts the timeout by up to limit, and that Ctrl-C still ends.
func overtime(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	caller, bound := ctx.Value(callerKey{}).(context.Context)
	if !bound {
		caller = ctx
	}
	return context.WithTimeout(context.WithValue(caller, callerKey{}, caller), limit)
}

// timedOut reports whether it is the operation's timeout that has ended a context.
func timedOut(ctx context.Context) bool { return isTimeout(context.Cause(ctx)) }

func isTimeout(err error) bool {
	_, ok := errors.AsType[*timeoutError](err)
	return ok
}

// TimedOut returns the timeout's error once that has been spent, and nil before.
func (o *Operation) TimedOut() error {
	if o.timeLeft() > 0 {
		return nil
	}
	return o.timeout()
}

// timeoutError advises a longer timeout only if work was getting done.
type timeoutError struct {
	limit time.Duration
	// advanced is settled when it is first asked for, so that an undo does not change the verdict.
	advanced func() (lately bool)
}

var _ retry.Timeout = (*timeoutError)(nil)

func (o *Operation) timeout() error { return o.timeoutAt(o.deadline(), o.Timeout) }

func (o *Operation) timeoutAt(deadline time.Time, limit time.Duration) error {
	return &timeoutError{limit: limit, advanced: sync.OnceValue(func() bool {
		return deadline.Sub(o.waits.Advanced()) <= max(limit/4, 5*time.Second)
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

// Clocked returns a provider whose looks count towards the timeout, whatever context they are given,
// and which stops the clock to get software and to delete a cluster.
func (o *Operation) Clocked(p provider.Provider) provider.Provider { return clocked{p, o} }

type clocked struct {
	provider.Provider
	operation *Operation
}

func (c clocked) Discover(ctx context.Context) (provider.Infrastructure, error) {
	ctx, end := c.operation.Bound(ctx)
	defer end()
	infra, err := c.Provider.Discover(ctx)
	if err != nil && ctx.Err() != nil {
		return infra, retry.GaveUp(ctx, err)
	}
	return infra, err
}

func (c clocked) Prepare(ctx context.Context, request provider.Request) (provider.Resolved, error) {
	defer c.operation.StopClock()()
	return c.Provider.Prepare(ctx, request)
}

// Delete is the remedy for everything else, and has no timeout to raise.
func (c clocked) Delete(ctx context.Context) ([]string, error) {
	defer c.operation.StopClock()()
	return c.Provider.Delete(ctx)
}
