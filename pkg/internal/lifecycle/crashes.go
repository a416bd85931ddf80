package lifecycle

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/session"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

const (
	// A new control plane's exits can be counted afterwards, so it is left alone this long while other steps finish.
	newCheckDelay = 10 * time.Second
	// Of one that has run before, the first exit has to be seen.
	oldCheckDelay = 4 * time.Second
	checkInterval = 2 * time.Second
)

// crashWatch follows, for one run of a plan, the control planes that its steps cannot do without.
type crashWatch struct {
	*session.Session
	began time.Time
	// alone is set if there is one control plane, and joining if there are new nodes.
	alone, joining bool

	mu sync.Mutex
	// needed has what the steps gave to [crashloop.Need].
	needed map[string]bool
	// known has each control plane's crashes at its last check.
	known map[string][]*crashloop.Crash
	told  map[string]bool
}

func (d diagnoser) WatchCrashes(ctx context.Context) (_ context.Context, stop func() []*crashloop.Crash) {
	controlPlanes := d.observed.Select(func(n *observe.Node) bool { return n.ControlPlane() && (n.Running || n.IsNew()) })
	w := &crashWatch{
		Session: d.Session, began: time.Now(),
		alone: len(controlPlanes) == 1, joining: slices.ContainsFunc(d.observed.Nodes, (*observe.Node).IsNew),
		needed: map[string]bool{}, known: map[string][]*crashloop.Crash{}, told: map[string]bool{},
	}
	ctx, fail := context.WithCancelCause(crashloop.WithNeeds(ctx, w.need))
	var watching sync.WaitGroup
	for _, n := range controlPlanes {
		check := d.crashCheck(n)
		if check == nil {
			continue
		}
		watching.Go(func() {
			if crash := w.follow(ctx, n, check); crash != nil {
				fail(crash)
			}
		})
	}
	return ctx, func() (crashes []*crashloop.Crash) {
		fail(nil)
		watching.Wait()
		for _, n := range controlPlanes {
			crashes = append(crashes, w.known[n.Name()]...)
		}
		return crashes
	}
}

// crashCheck returns the same check for every plan of the session, which goes on counting.
func (d diagnoser) crashCheck(n *observe.Node) crashloop.Check {
	if d.crashChecks[n] == nil && d.driver != nil {
		options := crashloop.Options{New: n.IsNew(), TimeoutScale: int(distro.TimeoutScaleFor(d.Timeout))}
		d.crashChecks[n] = d.driver.WatchCrashes(n.Node, options)
	}
	return d.crashChecks[n]
}

func (w *crashWatch) need(node string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.needed[node] = true
}

// needs is false where there are others, and the steps wait only for what any control plane can serve.
func (w *crashWatch) needs(n *observe.Node) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return n.IsNew() || w.needed[n.Name()] || (w.alone && (w.joining || len(w.needed) > 0))
}

// follow returns a crash that is a loop, or nil when ctx ends.
func (w *crashWatch) follow(ctx context.Context, n *observe.Node, check crashloop.Check) *crashloop.Crash {
	checked, pause := w.began, oldCheckDelay
	if n.IsNew() {
		pause = newCheckDelay
	}
	for ; ; pause = checkInterval {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		advancing := time.Since(w.LastProgress()) < 2*checkInterval
		if !w.needs(n) || (n.IsNew() && advancing && time.Since(checked) < newCheckDelay) {
			continue
		}
		checked = time.Now()
		limited, cancel := context.WithTimeout(ctx, 4*w.ProbeTimeout())
		crashes := check(limited)
		cancel()
		if ctx.Err() != nil {
			return nil
		}
		if loop := w.note(n, crashes); loop != nil {
			return loop
		}
	}
}

// note returns a crash that is a loop, and tells the user of the others once the wait is long.
func (w *crashWatch) note(n *observe.Node, crashes []*crashloop.Crash) *crashloop.Crash {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.known[n.Name()] = crashes
	for _, crash := range crashes {
		if crash.Looping {
			return crash
		}
		if time.Since(w.began) >= progress.QuietFor && !w.told[crash.Summary()] {
			w.told[crash.Summary()] = true
			reason := progress.OneLine(crash.Summary() + "\n" + crash.Output)
			w.Report.Send(progress.Event{Kind: progress.Waited, Text: "Waiting for the control plane", Detail: reason})
		}
	}
	return nil
}
