package operation

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/state"
)

func (o *Operation) begin() {
	o.observer = &state.Observer{Cluster: o.Cluster, Provider: o.Provider, Driver: o.driver, Log: o.Log, Patience: o.Brief()}
	o.deadline = time.Now().Add(o.Timeout)
}

// lock waits for the cluster's lock. The context that it returns ends if the lock is lost.
func (o *Operation) lock(ctx context.Context) (context.Context, error) {
	defer o.begin()
	if o.DryRun != nil {
		return ctx, nil
	}
	defer o.Timeline.Begin("Taking the lock")()
	ctx, lose := context.WithCancelCause(ctx)
	var told string
	for began := time.Now(); ; {
		release, err := o.Provider.TryLock(ctx, o.holder(), func(cause error) { o.lockLost.Store(true); lose(cause) })
		locked, busy := errors.AsType[*provider.LockedError](err)
		switch {
		case err == nil:
			o.unlock = func() { release(); lose(nil) }
			return ctx, nil
		case !busy:
			lose(nil)
			return nil, err
		case time.Since(began) > o.Timeout:
			lose(nil)
			return nil, fmt.Errorf("%w, and stayed so for %v; wait for that command or end it, or raise --timeout", err, o.Timeout)
		case locked.Holder != told && time.Since(began) > time.Second/2:
			told = locked.Holder
			o.Report.Notef("Waiting for cluster %q, which is locked by %s ...", o.Cluster, told)
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			lose(nil)
			return nil, context.Cause(ctx)
		}
	}
}

// regainLock fails if another run has the lock, or has changed the cluster since this one lost it.
func (o *Operation) regainLock(ctx context.Context) error {
	o.unlock()
	o.unlock = nil
	// Only machines that answer can be locked.
	_, err := o.Provider.Look(ctx)
	if err == nil {
		o.unlock, err = o.Provider.TryLock(ctx, o.holder(), func(error) {})
	}
	if err != nil {
		return err
	}
	now, err := o.observer.Look(ctx)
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
