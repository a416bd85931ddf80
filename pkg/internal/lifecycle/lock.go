package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

func (o *Operation) begin() {
	o.observer = &observe.Observer{Cluster: o.Cluster, Provider: o.Provider, Driver: o.driver, Log: o.Log, ProbeTimeout: o.Brief()}
	o.clock.adjust(0)
}

// lock waits for the cluster's lock. The context that it returns ends at the timeout, or if the lock is lost.
func (o *Operation) lock(ctx context.Context) (context.Context, error) {
	o.begin()
	if o.DryRun != nil {
		return ctx, nil
	}
	defer o.Timeline.Begin("Taking the lock")()
	ctx, end := o.Bound(ctx)
	ctx, lose := context.WithCancelCause(ctx)
	release, err := o.awaitLock(ctx, func(cause error) { o.lockLost.Store(true); lose(cause) })
	if err != nil {
		lose(nil)
		end()
		return nil, err
	}
	o.unlock = func() { release(); lose(nil); end() }
	return ctx, nil
}

func (o *Operation) awaitLock(ctx context.Context, lost func(error)) (release func(), err error) {
	ctx, end := o.waits.Begin(ctx, o.Report, "Waiting for the lock", "")
	defer end()
	done := progress.WaitingOn(ctx, func() string { return "there is no answer yet" })
	defer done()
	var (
		last *provider.LockedError
		told string
	)
	for began := time.Now(); ctx.Err() == nil; {
		release, err := o.Provider.TryLock(ctx, o.holder(), lost)
		locked, busy := errors.AsType[*provider.LockedError](err)
		switch {
		case err == nil:
			o.waits.Advance()
			return release, nil
		case ctx.Err() != nil:
			continue
		case !busy:
			return nil, err
		case locked.Holder != told && time.Since(began) > time.Second/2:
			told = locked.Holder
			o.Report.Notef("Waiting for cluster %q, which is locked by %s ...", o.Cluster, told)
		}
		last = locked
		progress.Waiting(ctx, locked)
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
		}
	}
	if last != nil && timedOut(ctx) {
		return nil, &lockTimeoutError{last, context.Cause(ctx), o.Timeout}
	}
	return nil, context.Cause(ctx)
}

type lockTimeoutError struct {
	locked, cause error
	limit         time.Duration
}

func (e *lockTimeoutError) Error() string {
	return fmt.Sprintf("%v, and stayed so until the timeout of %v; wait for that command, or end it", e.locked, e.limit)
}

func (e *lockTimeoutError) Unwrap() []error { return []error{e.locked, e.cause} }

// regainLock fails if another run has the lock, or has changed the cluster since this one lost it.
func (o *Operation) regainLock(ctx context.Context) error {
	o.unlock()
	o.unlock = nil
	// Only machines that answer can be locked.
	_, err := o.Provider.Discover(ctx)
	if err == nil {
		o.unlock, err = o.Provider.TryLock(ctx, o.holder(), func(error) {})
	}
	if err != nil {
		return err
	}
	now, err := o.observer.Discover(ctx)
	if err == nil && now.Record.Generation > 0 && (now.Record.ID != o.record.ID || now.Record.Generation > o.record.Generation) {
		err = errors.New("another command has changed the cluster meanwhile")
	}
	return err
}

func (o *Operation) holder() string {
	who := fmt.Sprint("user ", os.Getuid())
	if current, err := user.Current(); err == nil {
		who = current.Username
	}
	host, _ := os.Hostname() // The rest still helps.
	return fmt.Sprintf("'%s' (process %d of %s on %s)", o.Command, os.Getpid(), who, host)
}
