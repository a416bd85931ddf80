package progress

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// QuietFor is how long a wait lasts before its reason is shown.
	QuietFor = 10 * time.Second
	// The least time between two reasons under one title grows by reasonGap with each, up to longestGap.
	reasonGap, longestGap = 3 * time.Second, 30 * time.Second
	// reasonWidth is the most of a reason that is shown, in bytes.
	reasonWidth = 400
)

// Waits shows why the waits of one operation go on, and knows when it last made progress.
// Its zero value is ready.
type Waits struct {
	mu       sync.Mutex
	open     []*wait
	shown    map[string]shownReason
	timer    *time.Timer
	advanced time.Time
}

type shownReason struct {
	text string
	at   time.Time
	gap  time.Duration
}

type wait struct {
	waits       *Waits
	report      Reporter
	title, node string

	// since is when the present run of reasons began.
	since  time.Time
	reason func() string
	// depth counts the calls of WaitingOn that are not done, nested or side by side.
	depth int
	// seen has each reason so far, without its numbers.
	seen map[string]bool
}

type waitKey struct{}

// Begin returns a context in which [Waiting] reports under a title. node may be empty. Nothing is reported after end.
func (w *Waits) Begin(ctx context.Context, report Reporter, title, node string) (_ context.Context, end func()) {
	begun := &wait{waits: w, report: report, title: title, node: node, seen: map[string]bool{}}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open = append(w.open, begun)
	return context.WithValue(ctx, waitKey{}, begun), func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.open = slices.DeleteFunc(w.open, func(other *wait) bool { return other == begun })
		if !slices.ContainsFunc(w.open, func(other *wait) bool { return other.title == title }) {
			delete(w.shown, title)
		}
		if len(w.open) == 0 && w.timer != nil {
			w.timer.Stop()
			w.timer = nil
		}
	}
}

// Advance notes that some work has been done.
func (w *Waits) Advance() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.advanced = time.Now()
}

// Advanced returns when work was last done, or a wait went on to a reason that it never had before.
// It is zero if neither has happened.
func (w *Waits) Advanced() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.advanced
}

// Waiting says why the work that ctx belongs to has to wait. With nil, it waits no longer.
func Waiting(ctx context.Context, reason error) {
	current, ok := ctx.Value(waitKey{}).(*wait)
	if !ok || (reason != nil && ctx.Err() != nil) {
		return
	}
	current.waits.mu.Lock()
	defer current.waits.mu.Unlock()
	if reason == nil {
		current.set(nil)
		return
	}
	text := reason.Error()
	current.set(func() string { return text })
	current.note(text)
}

// WaitingOn begins a wait whose reason has to be asked for, such as the last line of a console.
// [Waiting] overrules it. Within another wait, that one's reason stays, and done brings it back.
func WaitingOn(ctx context.Context, reason func() string) (done func()) {
	current, ok := ctx.Value(waitKey{}).(*wait)
	if !ok {
		return func() {}
	}
	w := current.waits
	w.mu.Lock()
	defer w.mu.Unlock()
	outer := current.reason
	if outer == nil {
		current.set(reason)
	}
	current.depth++
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		current.depth--
		if current.depth > 0 {
			if outer != nil {
				current.set(outer)
			}
			return
		}
		current.set(nil)
		if ctx.Err() == nil {
			w.advanced = time.Now()
		}
	}
}

// set and note need the lock.
func (w *wait) set(reason func() string) {
	if w.reason == nil {
		w.since = time.Now()
	}
	w.reason = reason
	w.waits.schedule()
}

// numbers are what differs between repeats of one reason: times, ports and counts.
var numbers = regexp.MustCompile(`\d+`)

func (w *wait) note(reason string) {
	reason = numbers.ReplaceAllString(OneLine(reason), "")
	if len(w.seen) > 0 && !w.seen[reason] {
		w.waits.advanced = time.Now()
	}
	w.seen[reason] = true
}

func (w *Waits) schedule() {
	if w.timer == nil && slices.ContainsFunc(w.open, func(each *wait) bool { return each.reason != nil }) {
		w.timer = time.AfterFunc(time.Second/2, w.show)
	}
}

// show reports only the oldest wait of each title, so that a hundred nodes make one line.
func (w *Waits) show() {
	w.mu.Lock()
	defer w.mu.Unlock()
	reported := map[string]bool{}
	for _, each := range w.open {
		if each.reason == nil || reported[each.title] || time.Since(each.since) < QuietFor {
			continue
		}
		reported[each.title] = true
		text := OneLine(each.reason())
		if each.node != "" && !strings.Contains(text, each.node) {
			text = "on " + each.node + ", " + text
		}
		last := w.shown[each.title]
		if text == last.text || time.Since(last.at) < last.gap {
			continue
		}
		if w.shown == nil {
			w.shown = map[string]shownReason{}
		}
		w.shown[each.title] = shownReason{text, time.Now(), min(last.gap+reasonGap, longestGap)}
		each.report.Send(Event{Kind: Waited, Text: each.title, Detail: text})
	}
	w.timer = nil
	w.schedule()
}

// OneLine shortens an error that quotes a command's output to its first and last lines.
func OneLine(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	text = lines[0]
	if len(lines) > 1 {
		text = strings.TrimSuffix(text, ":") + ": " + strings.TrimLeft(lines[len(lines)-1], " |")
	}
	if len(text) > reasonWidth {
		text = strings.ToValidUTF8(text[:reasonWidth], "") + "…"
	}
	return text
}
