package lifecycle

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

const (
	// A new control plane's exits can be counted afterwards, so it is left alone for this long while other steps finish.
	newCheckDelay = 10 * time.Second
	// Of one that has run before, the first exit has to be seen.
	oldCheckDelay = 4 * time.Second
	checkInterval = 2 * time.Second
)

// crashWatch follows, for one run of a plan, the control planes that its steps cannot do without.
type crashWatch struct {
	mu sync.Mutex
	// needed has what the steps gave to [crashloop.Need].
	needed map[string]bool
	// known has each control plane's crashes at its last check.
	known map[string][]*crashloop.Crash
}

// watchCrashes returns a context that ends, with a [*crashloop.Crash] as its cause, if a control plane that is needed
// keeps crashing. stop returns the crashes that were known last.
func (o *Operation) watchCrashes(ctx context.Context) (_ context.Context, stop func() []*crashloop.Crash) {
	w := &crashWatch{needed: map[string]bool{}, known: map[string][]*crashloop.Crash{}}
	ctx, fail := context.WithCancelCause(crashloop.WithNeeds(ctx, w.need))
	controlPlanes := o.observed.Select(func(n *observe.Node) bool { return n.ControlPlane() && (n.Running || isNew(n)) })
	joining := slices.ContainsFunc(o.observed.Nodes, isNew)
	var watching sync.WaitGroup
	for _, n := range controlPlanes {
		check, alone := o.crashCheck(n), len(controlPlanes) == 1
		if check == nil {
			continue
		}
		// Where there are others, a wait that any control plane can serve does not need this one.
		always := isNew(n) || (alone && joining)
		needed := func() bool { return always || w.needs(n.Name(), alone) }
		watching.Go(func() {
			if crash := w.follow(ctx, o, n, needed, check); crash != nil {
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

func isNew(n *observe.Node) bool { return n.AwaitBoot != nil }

// crashCheck returns the same check for every run of the operation, which goes on counting.
func (o *Operation) crashCheck(n *observe.Node) crashloop.Check {
	if o.crashChecks == nil {
		o.crashChecks = map[*observe.Node]crashloop.Check{}
	}
	if o.crashChecks[n] == nil && o.driver != nil {
		o.crashChecks[n] = o.driver.WatchCrashes(n.Node, crashloop.Options{New: isNew(n), TimeoutScale: int(distro.TimeoutScaleFor(o.Timeout))})
	}
	return o.crashChecks[n]
}

func (w *crashWatch) need(node string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.needed[node] = true
}

func (w *crashWatch) needs(node string, alone bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.needed[node] || (alone && len(w.needed) > 0)
}

// follow returns a crash that is a loop, or nil when ctx ends.
func (w *crashWatch) follow(ctx context.Context, o *Operation, n *observe.Node, needed func() bool, check crashloop.Check) *crashloop.Crash {
	began, told := time.Now(), map[string]bool{}
	checked, pause := began, oldCheckDelay
	if isNew(n) {
		pause = newCheckDelay
	}
	for ; ; pause = checkInterval {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		advancing := time.Since(o.waits.Advanced()) < 2*checkInterval
		if !needed() || (isNew(n) && advancing && time.Since(checked) < newCheckDelay) {
			continue
		}
		checked = time.Now()
		limited, cancel := context.WithTimeout(ctx, 4*o.Brief())
		crashes := check(limited)
		cancel()
		if ctx.Err() != nil {
			return nil
		}
		w.mu.Lock()
		w.known[n.Name()] = crashes
		w.mu.Unlock()
		for _, crash := range crashes {
			if crash.Looping {
				return crash
			}
			if time.Since(began) >= progress.QuietFor && !told[crash.Summary()] {
				told[crash.Summary()] = true
				reason := progress.OneLine(crash.Summary() + "\n" + crash.Output)
				o.Report.Send(progress.Event{Kind: progress.Waited, Text: "Waiting for the control plane", Detail: reason})
			}
		}
	}
}
