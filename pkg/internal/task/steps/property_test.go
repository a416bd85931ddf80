package steps

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// trial is a random graph of steps that take random times, and a log of what happened to each.
type trial struct {
	Plan
	*rand.Rand

	mu            sync.Mutex
	running, peak int
	logs          []*stepLog
}

type stepLog struct {
	// ancestors are all the steps that it follows, directly or not.
	ancestors            []*stepLog
	fails, undoFails     bool
	runs, undos          int
	began, ended, undone time.Time
	succeeded            bool
}

var errPlanted = errors.New("planted")

func forSeeds(t *testing.T, check func(*testing.T, *trial)) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { check(t, newTrial(seed)) })
		})
	}
}

func newTrial(seed uint64) *trial {
	tr := &trial{Rand: rand.New(rand.NewPCG(seed, 0))}
	tr.limit = 1 + tr.IntN(6)
	for range 1 + tr.IntN(30) {
		log, takes := &stepLog{}, time.Duration(1+tr.IntN(1000))*time.Millisecond
		step := Step{
			Do: func(ctx context.Context) error {
				log.runs++
				log.began = time.Now()
				err := tr.work(ctx, takes, log.fails)
				log.ended, log.succeeded = time.Now(), err == nil
				return err
			},
			Undo: func(ctx context.Context) error {
				log.undos++
				log.undone = time.Now()
				return tr.work(ctx, takes, log.undoFails)
			},
		}
		for i, earlier := range tr.All() {
			if tr.IntN(6) == 0 {
				step.After = append(step.After, earlier)
				log.ancestors = slices.Concat(log.ancestors, tr.logs[i].ancestors, tr.logs[i:i+1])
			}
		}
		tr.Add(step)
		tr.logs = append(tr.logs, log)
	}
	return tr
}

func (tr *trial) work(ctx context.Context, takes time.Duration, fails bool) error {
	count := func(change int) {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		tr.running += change
		tr.peak = max(tr.peak, tr.running)
	}
	count(1)
	defer count(-1)
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(takes):
	}
	if fails {
		return errPlanted
	}
	return nil
}

func (tr *trial) any() *stepLog { return tr.logs[tr.IntN(len(tr.logs))] }

// checkAlways checks what must hold however a run ends.
func (tr *trial) checkAlways(t *testing.T) {
	if tr.peak > tr.limit || tr.running != 0 {
		t.Errorf("%d ran at once with a limit of %d, and %d still run", tr.peak, tr.limit, tr.running)
	}
	for i, log := range tr.logs {
		unfinished := func(a *stepLog) bool { return !a.succeeded || a.ended.After(log.began) }
		if log.runs > 1 || (log.runs == 1 && slices.ContainsFunc(log.ancestors, unfinished)) {
			t.Errorf("step %d ran %d times, or too early", i, log.runs)
		}
	}
}

func TestAllStepsRunInOrderAndAsManyAtOnceAsAllowed(t *testing.T) {
	forSeeds(t, func(t *testing.T, tr *trial) {
		if err := tr.Run(t.Context(), nil, silent); err != nil {
			t.Fatal(err)
		}
		tr.checkAlways(t)
		var free int
		for i, log := range tr.logs {
			if !log.succeeded {
				t.Errorf("step %d did not run", i)
			}
			if len(log.ancestors) == 0 {
				free++
			}
		}
		if tr.peak < min(free, tr.limit) {
			t.Errorf("only %d ran at once, of %d that could", tr.peak, min(free, tr.limit))
		}
	})
}

func TestNothingOutlastsAFailure(t *testing.T) {
	forSeeds(t, func(t *testing.T, tr *trial) {
		failing := tr.any()
		failing.fails = true
		if err := tr.Run(t.Context(), nil, silent); !errors.Is(err, errPlanted) || time.Now().After(failing.ended) {
			t.Errorf("got %v, %v after the failure", err, time.Since(failing.ended))
		}
		tr.checkAlways(t)
	})
}

func TestCancellationEndsARunAtOnceAndIsNeverSuccess(t *testing.T) {
	forSeeds(t, func(t *testing.T, tr *trial) {
		limit := time.Duration(tr.IntN(3000)) * time.Millisecond
		ctx, cancel := context.WithTimeoutCause(t.Context(), limit, errPlanted)
		defer cancel()
		began := time.Now()
		err := tr.Run(ctx, nil, silent)
		unfinished := slices.ContainsFunc(tr.logs, func(log *stepLog) bool { return !log.succeeded })
		if errors.Is(err, errPlanted) != unfinished || time.Since(began) > limit {
			t.Errorf("got %v after %v of %v; unfinished: %v", err, time.Since(began), limit, unfinished)
		}
		tr.checkAlways(t)
	})
}

func TestUndoGoesInReverseAndStopsBeforeAFailure(t *testing.T) {
	forSeeds(t, func(t *testing.T, tr *trial) {
		stuck := tr.any()
		tr.any().fails, stuck.undoFails = true, tr.IntN(2) == 0
		if err := tr.Run(t.Context(), nil, silent); err == nil {
			t.Fatal("the run succeeded")
		}
		blocked := stuck.undoFails && stuck.runs == 1
		if err := tr.Undo(t.Context()); errors.Is(err, errPlanted) != blocked || tr.Undoable() != blocked {
			t.Errorf("got %v; blocked: %v", err, blocked)
		}
		tr.checkAlways(t)
		for i, log := range tr.logs {
			want := log.runs
			if blocked && slices.Contains(stuck.ancestors, log) {
				want = 0
			}
			if log.undos != want {
				t.Errorf("step %d was undone %d times, not %d", i, log.undos, want)
			}
			undoneFirst := func(a *stepLog) bool { return a.undos == 1 && !a.undone.After(log.undone) }
			if log.undos == 1 && slices.ContainsFunc(log.ancestors, undoneFirst) {
				t.Errorf("step %d was undone after one that it follows", i)
			}
		}
	})
}
