// Package cluster creates and manages Kubernetes test clusters. The kindlike command is built on it.
//
// Wherever a function takes a cluster's name, "" means [config.DefaultName].
//
// Calls that change a cluster take its lock, which holds across processes and machines. While another
// has it, they wait, and that counts towards their timeout.
package cluster

import (
	"context"
	"errors"
	"log/slog"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Manager manages clusters in Docker (the engine that the docker command would use), in Podman, and on hosts.
// Its zero value is ready for use, and silent. It is safe for concurrent use.
type Manager struct {
	// Progress, if set, is told about steps and notes meant for people. It may be called
	// from several goroutines at once. The wording is not stable.
	Progress func(Event)
	// Logger, if set, gets step timings at Info level, commands at Debug level, and their messages at Debug-4.
	// It gets no secrets, and no data that is read from nodes.
	Logger *slog.Logger
	// Timings, if set, gets the steps of each operation on a cluster when that ends, also if it fails.
	Timings func([]Timing)

	// AcceptNewHostKeys trusts, and adds to known_hosts, the key of a host that has none there.
	// A changed key is always refused.
	AcceptNewHostKeys bool
	// Ask, if set, puts a question to the user: whether to trust a host's key, or for a password, which is secret.
	// Without it, passwords come from $KINDLIKE_SSH_PASSWORD, $KINDLIKE_SSH_PASSPHRASE and $KINDLIKE_SUDO_PASSWORD.
	Ask func(question string, secret bool) (string, error)
}

var (
	// ErrExists is wrapped by the error for a cluster name that is in use.
	ErrExists = provider.ErrExists
	// ErrNotFound is wrapped by the error for a cluster or node that is not there.
	ErrNotFound = planner.ErrNotFound
	// ErrVolumesAtRisk is wrapped by the error for a removal of nodes that would lose volumes.
	ErrVolumesAtRisk = lifecycle.ErrVolumesAtRisk
)

// EventKind says what an [Event] reports. Later versions may add kinds.
type EventKind string

// The kinds of event. Several steps can be under way at once.
const (
	StepStarted  EventKind = "started"
	StepAdvanced EventKind = "advanced"
	StepFinished EventKind = "finished"
	StepFailed   EventKind = "failed"
	Note         EventKind = "noted"
	// Waiting gives in Detail the reason for a wait that has lasted ten seconds, and comes again when that changes.
	// Its Text is a step's title, or for a wait outside any step, says what is being done.
	Waiting EventKind = "waiting"
)

// Event is news of an operation under way.
type Event struct {
	Kind EventKind
	// Text is the step's title, or the whole of a note.
	Text string
	// Fraction, from 0 to 1, and Detail, such as "2/3", say how far a step has advanced.
	Fraction float64
	Detail   string
}

func (m *Manager) reporter() progress.Reporter {
	if m.Progress == nil {
		return nil
	}
	return func(e progress.Event) {
		m.Progress(Event{Kind: EventKind(e.Kind), Text: e.Text, Fraction: e.Fraction, Detail: e.Detail})
	}
}

func (m *Manager) logger() *slog.Logger {
	if m.Logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	return m.Logger
}

// withCause puts the reason why ctx ended in place of the bare "context canceled" that libraries return.
func withCause(ctx context.Context, err error) error {
	cause := context.Cause(ctx)
	if err == nil || cause == nil || errors.Is(err, cause) {
		return err
	}
	// ctx may have ended only while a failure was being undone.
	_, stepFailed := errors.AsType[*steps.Error](err)
	_, crashed := errors.AsType[*crashloop.Crash](err)
	if crashed || (stepFailed && !errors.Is(err, context.Canceled)) {
		return err
	}
	return cause
}
