package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

const lockRetryPause = 100 * time.Millisecond

// Lock waits for the cluster's lock, which a dry run does not need. ctx must be from [Session.Bound].
func (s *Session) Lock(ctx context.Context, locker provider.Locker) error {
	if s.DryRun {
		return nil
	}
	defer s.Timeline.Begin("Taking the lock")()
	abort := ctx.Value(boundsKey{}).(bounds).abort
	lost := func(cause error) {
		s.lockLost.Store(true)
		abort(cause)
	}
	ctx, end := s.waits.Begin(ctx, s.Report, "Waiting for the lock", "")
	defer end()

	var (
		busy    *provider.LockedError
		told    string
		failure error
		began   = time.Now()
	)
	err := retry.Do(ctx, func(time.Duration) time.Duration { return lockRetryPause }, func() error {
		s.unlock, failure = locker.TryLock(ctx, s.holder(), lost)
		locked, isLocked := errors.AsType[*provider.LockedError](failure)
		if !isLocked {
			return retry.Permanent(failure)
		}
		busy = locked
		if locked.Holder != told && time.Since(began) > time.Second/2 {
			told = locked.Holder
			s.Report.Notef("Waiting for cluster %q, which is locked by %s ...", s.Name, told)
		}
		return locked
	})
	switch cause := context.Cause(ctx); {
	case err == nil:
		s.waits.Advance()
		return nil
	case cause == nil:
		return failure
	case busy != nil && IsTimeout(cause):
		return &lockTimeoutError{busy, cause, s.Timeout}
	default:
		return cause
	}
}

// Relock tries once to take a lock that has been lost.
func (s *Session) Relock(ctx context.Context, locker provider.Locker) (err error) {
	s.unlock, err = locker.TryLock(ctx, s.holder(), func(error) {})
	return err
}

type lockTimeoutError struct {
	locked, cause error
	limit         time.Duration
}

func (e *lockTimeoutError) Error() string {
	return fmt.Sprintf("%v, and stayed so until the timeout of %v; wait for that command, or end it", e.locked, e.limit)
}

func (e *lockTimeoutError) Unwrap() []error { return []error{e.locked, e.cause} }

func (s *Session) holder() string {
	who := fmt.Sprint("user ", os.Getuid())
	if current, err := user.Current(); err == nil {
		who = current.Username
	}
	host, _ := os.Hostname() // The rest still helps.
	return fmt.Sprintf("'%s' (process %d of %s on %s)", s.Command, os.Getpid(), who, host)
}
