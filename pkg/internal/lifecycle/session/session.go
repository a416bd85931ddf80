// Package session is what every command on a cluster has, whatever it does:
// a deadline, the cluster's lock, and a way to run steps and to undo them.
package session

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Session is one command on one cluster. Use it once, and close it.
type Session struct {
	Name string
	// Command is how those who wait for the lock are told of this session.
	Command string
	// Timeout bounds everything but getting images, asking the user, and undoing.
	Timeout time.Duration
	// DryRun has [Session.Run] add steps to Listed, and not run them.
	DryRun bool
	Report progress.Reporter
	Log    *slog.Logger

	// Timeline has what has been done, and when.
	Timeline steps.Timeline
	// Listed has the steps of each call to Run in a dry run, in the order in which they would start.
	Listed [][]*steps.Step

	clock    clock
	waits    progress.Waits
	unlock   func()
	lockLost atomic.Bool
}

// Close releases the lock.
func (s *Session) Close() {
	if s.unlock != nil {
		defer s.Timeline.Begin("Releasing the lock")()
		s.unlock()
	}
}

// ProbeTimeout is how long a thing may take that needs no waiting. It follows the timeout, for slow machines.
func (s *Session) ProbeTimeout() time.Duration { return max(s.Timeout/40, 7*time.Second) }

// Effect does work that is no step, and that a dry run must leave out.
func (s *Session) Effect(do func() error) error {
	if s.DryRun {
		return nil
	}
	return do()
}

// Announce tells the user what is happening, and so is silent in a dry run.
func (s *Session) Announce(format string, args ...any) {
	if !s.DryRun {
		s.Report.Notef(format, args...)
	}
}

// LastProgress is when a step last finished, or a wait last had a new reason.
func (s *Session) LastProgress() time.Time { return s.waits.Advanced() }
