package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/session"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// slowProvider takes an hour to prepare and to delete, and never discovers.
type slowProvider struct{ provider.Provider }

func (slowProvider) Close() {}

func (slowProvider) Discover(ctx context.Context) (provider.Infrastructure, error) {
	<-ctx.Done()
	return provider.Infrastructure{}, ctx.Err()
}

func (slowProvider) Prepare(ctx context.Context, _ provider.Request) (provider.Batch, error) {
	time.Sleep(time.Hour)
	return nil, cmp.Or(ctx.Err(), errPrepared)
}

func (slowProvider) Delete(ctx context.Context) ([]string, error) {
	time.Sleep(time.Hour)
	return nil, ctx.Err()
}

var errPrepared = errors.New("prepared")

// sickDriver has an API server on cp1 that has exited once more for every ten seconds since a time.
type sickDriver struct {
	journalReader
	since  time.Time
	checks *int
}

func (d sickDriver) WatchCrashes(n node.Node, _ crashloop.Options) crashloop.Check {
	return func(context.Context) []*crashloop.Crash {
		if n.Name() != "cp1" {
			return nil
		}
		*d.checks++
		exits := 1 + int(time.Since(d.since)/(10*time.Second))
		crash := crashloop.Crash{Node: "cp1", Component: "kube-apiserver", Output: "no such flag"}
		crash.Exits, crash.Looping = exits, exits >= 3
		return []*crashloop.Crash{&crash}
	}
}

// waitTrial is a session with a timeout of one minute.
type waitTrial struct {
	*Cluster
	began  time.Time
	checks int

	mu      sync.Mutex
	reasons []string
}

func newWaitTrial(controlPlanes ...string) *waitTrial {
	tr := &waitTrial{began: time.Now()}
	tr.Cluster = &Cluster{
		Session:  &session.Session{Timeout: time.Minute, Log: slog.New(slog.DiscardHandler)},
		provider: slowProvider{}, driver: sickDriver{since: time.Now(), checks: &tr.checks},
		observed: &observe.Cluster{}, crashChecks: map[*observe.Node]crashloop.Check{},
	}
	tr.Report = func(e progress.Event) {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		if e.Kind == progress.Waited {
			tr.reasons = append(tr.reasons, e.Text+": "+e.Detail)
		}
	}
	for _, name := range controlPlanes {
		machine := provider.Machine{Node: node.Absent(name), Role: config.ControlPlane, Running: true}
		tr.observed.Nodes = append(tr.observed.Nodes, &observe.Node{Machine: machine})
	}
	return tr
}

// retry runs a step that retries.
func (tr *waitTrial) retry(ctx context.Context, try func(context.Context) error) error {
	defer tr.Close()
	ctx, end := tr.Bound(ctx)
	defer end()
	var plan steps.Plan
	plan.Add(steps.Step{Title: "Starting", Do: func(ctx context.Context) error {
		return kube.Retry(ctx, func() error { return try(ctx) })
	}})
	return tr.run(ctx, &plan)
}

func TestADiscoveryOutsideAnyStepIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newWaitTrial()
		if err := tr.lock(t.Context()); !session.IsTimeout(err) || time.Since(tr.began) != tr.Timeout {
			t.Errorf("got %v after %v", err, time.Since(tr.began))
		}
	})
}

func TestGettingSoftwareAndDeletingAreOffTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newWaitTrial()
		ctx, end := tr.Bound(t.Context())
		defer end()
		time.Sleep(20 * time.Second)
		prepareErr := (&provisioning{Cluster: tr.Cluster}).resolveImages(ctx)
		_, err := tr.deleteMachines(ctx)
		<-ctx.Done()
		if !errors.Is(prepareErr, errPrepared) || err != nil || time.Since(tr.began) != 2*time.Hour+tr.Timeout {
			t.Errorf("got %v; the context ended after %v", err, time.Since(tr.began))
		}
	})
}

func TestACrashLoopEndsOnlyAWaitThatNeedsThatControlPlane(t *testing.T) {
	const nothing = "-"
	for name, test := range map[string]struct {
		controlPlanes []string
		isNew         bool
		needs         string
		ends          bool
	}{
		"it is new":                  {[]string{"cp1", "cp2"}, true, nothing, true},
		"it is waited for":           {[]string{"cp1", "cp2"}, false, "cp1", true},
		"it is the only one":         {[]string{"cp1"}, false, "", true},
		"another is waited for":      {[]string{"cp1", "cp2"}, false, "cp2", false},
		"any will do":                {[]string{"cp1", "cp2"}, false, "", false},
		"none is needed, as in stop": {[]string{"cp1"}, false, nothing, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			tr := newWaitTrial(test.controlPlanes...)
			if test.isNew {
				tr.observed.Nodes[0].AwaitBoot = func(context.Context) error { return nil }
			}
			err := tr.retry(t.Context(), func(ctx context.Context) error {
				if test.needs != nothing {
					crashloop.Need(ctx, test.needs)
				}
				if time.Since(tr.began) > 50*time.Second {
					return nil
				}
				return errors.New("not yet")
			})
			_, crashed := errors.AsType[*crashloop.Crash](err)
			switch took := time.Since(tr.began); {
			case !test.ends && (err != nil || tr.checks > 0):
				t.Errorf("%s: got %v after %d checks", name, err, tr.checks)
			case test.ends && (!crashed || took > 22*time.Second || !strings.HasSuffix(err.Error(), "\n  | no such flag")):
				t.Errorf("%s: got %v after %v", name, err, took)
			}
		})
	}
}

func TestAHealthyCreateIsSeldomCheckedForCrashes(t *testing.T) {
	for seconds, checks := range map[int]int{9: 0, 19: 1} {
		synctest.Test(t, func(t *testing.T) {
			tr := newWaitTrial("cp1")
			tr.observed.Nodes[0].AwaitBoot = func(context.Context) error { return nil }
			var plan steps.Plan
			for range seconds {
				plan.Then(steps.Step{Do: func(context.Context) error {
					time.Sleep(time.Second)
					return nil
				}})
			}
			err := tr.run(t.Context(), &plan)
			if took := time.Since(tr.began); err != nil || tr.checks != checks || took != time.Duration(seconds)*time.Second {
				t.Errorf("got %v after %d checks and %v", err, tr.checks, took)
			}
		})
	}
}

func TestCtrlCShowsTheLastLinesOfWhatHasCrashed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, interrupted := newWaitTrial("cp1"), errors.New("interrupted")
		ctx, interrupt := context.WithCancelCause(t.Context())
		time.AfterFunc(15*time.Second, func() { interrupt(interrupted) })
		err := tr.retry(ctx, func(ctx context.Context) error {
			crashloop.Need(ctx, "cp1")
			return errors.New("connection refused")
		})
		const crash = "kube-apiserver has exited 2 times on node cp1"
		if !errors.Is(err, interrupted) || !strings.HasSuffix(err.Error(), crash+"; its last lines:\n  | no such flag") {
			t.Errorf("got %q", err)
		}
		if !slices.Contains(tr.reasons, "Waiting for the control plane: "+crash+": no such flag") {
			t.Errorf("showed %q", tr.reasons)
		}
	})
}

func TestATimeoutIsDiagnosedAndUndone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newWaitTrial("cp2")
		defer tr.Close()
		ctx, end := tr.Bound(t.Context())
		defer end()
		var plan steps.Plan
		plan.Add(steps.Step{Title: "Starting", Undo: context.Cause, Do: func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}})
		err := tr.run(ctx, &plan)
		undoErr := tr.undo(ctx, "Undoing", &plan)
		if undoErr != nil || !strings.HasSuffix(err.Error(), "the journal of cp2") {
			t.Errorf("got %q, and from the undo %v", err, undoErr)
		}
	})
}
