package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

const retryPause = 100 * time.Millisecond

// Run runs the steps that have not run yet. The first failure cancels the running steps,
// and is returned as an *Error once they have all stopped.
func (p *Plan) Run(ctx context.Context, report progress.Reporter, log *slog.Logger) (failure error) {
	pending := slices.DeleteFunc(slices.Clone(p.steps), func(s *Step) bool { return s.started })
	shown := newTitles(pending, report)
	waits := cmp.Or(p.Waits, &progress.Waits{})
	stepCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	p.schedule(pending, func(s *Step) bool {
		if stepCtx.Err() != nil || slices.ContainsFunc(s.After, func(earlier *Step) bool { return !earlier.succeeded }) {
			return false
		}
		s.started = true
		s.endSpan = func() {}
		if s.Do != nil {
			s.endSpan = p.Timeline.begin(Span{Title: s.Title, Detail: s.Detail, Node: s.Node})
		}
		shown.start(s)
		return true
	}, func(s *Step) error {
		if s.Do == nil {
			return nil
		}
		began := time.Now()
		ctx, end := waits.Begin(stepCtx, report, s.Title, s.Node)
		defer end()
		err := s.try(ctx)
		if err == nil {
			waits.Advance()
			log.Info("finished: "+cmp.Or(s.Detail, s.Title), "node", s.Node, "took", time.Since(began).Round(time.Millisecond))
		}
		return err
	}, func(s *Step, err error) {
		s.endSpan()
		s.succeeded = err == nil
		if s.succeeded {
			shown.finish(s)
		} else if failure == nil {
			failure = &Error{Title: s.Title, Node: s.Node, NoDiagnosis: s.NoDiagnosis || p.NoDiagnosis, Err: err}
			cancel()
		}
	})
	if complete := shown.failUnfinished(); failure == nil && !complete {
		return cmp.Or(context.Cause(ctx), errors.New("some steps follow one that has failed"))
	}
	return failure
}

// Undoable reports whether Undo has anything to do.
func (p *Plan) Undoable() bool {
	return slices.ContainsFunc(p.steps, func(s *Step) bool { return s.started && s.Undo != nil })
}

// Undo takes back every step that started, each once all that followed it are taken back.
// Where that fails, the steps before it stay, because what is left may depend on them.
func (p *Plan) Undo(ctx context.Context) (failures error) {
	followers := map[*Step]int{}
	var pending []*Step
	for _, s := range slices.Backward(p.steps) {
		if s.started {
			pending = append(pending, s)
			for _, earlier := range s.After {
				followers[earlier]++
			}
		}
	}
	p.schedule(pending, func(s *Step) bool { return followers[s] == 0 }, func(s *Step) error {
		if s.Undo == nil {
			return nil
		}
		return s.Undo(ctx)
	}, func(s *Step, err error) {
		if err != nil {
			failures = errors.Join(failures, &Error{Title: "Undoing: " + s.Title, Node: s.Node, Err: err})
			return
		}
		s.started, s.succeeded = false, false
		for _, earlier := range s.After {
			followers[earlier]--
		}
	})
	return failures
}

// schedule works on each pending step that start accepts, in order, until none runs and none is accepted.
// Only work is called from other goroutines.
func (p *Plan) schedule(pending []*Step, start func(*Step) bool, work func(*Step) error, ended func(*Step, error)) {
	type outcome struct {
		step *Step
		err  error
	}
	outcomes := make(chan outcome)
	for running := 0; ; running-- {
		var waiting []*Step
		for _, s := range pending {
			if running >= cmp.Or(p.limit, parallel.Limit) || !start(s) {
				waiting = append(waiting, s)
				continue
			}
			running++
			go func() { outcomes <- outcome{s, work(s)} }()
		}
		pending = waiting
		if running == 0 {
			return
		}
		next := <-outcomes
		ended(next.step, next.err)
	}
}

func (s *Step) try(ctx context.Context) error {
	if s.RetryFor == 0 {
		return s.Do(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.RetryFor, fmt.Errorf("gave up after %v", s.RetryFor))
	defer cancel()
	return retry.Do(ctx, func(time.Duration) time.Duration { return retryPause }, func() error { return s.Do(ctx) })
}
