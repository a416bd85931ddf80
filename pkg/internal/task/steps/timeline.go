package steps

import (
	"slices"
	"sync"
	"time"
)

// Span is the time that one piece of work took.
type Span struct {
	Title, Detail, Node string
	Began, Ended        time.Time
	// Critical is set on the chain of work that decided when the whole ended.
	Critical bool
}

// Timeline collects the spans of one command. Its zero value is ready, and a nil one collects nothing.
type Timeline struct {
	mu    sync.Mutex
	spans []Span
}

// Begin notes work that is not a step. Call the result when it ends.
func (t *Timeline) Begin(title string) (end func()) {
	return t.begin(Span{Title: title})
}

func (t *Timeline) begin(span Span) (end func()) {
	if t == nil {
		return func() {}
	}
	span.Began = time.Now()
	return func() {
		span.Ended = time.Now()
		t.mu.Lock()
		defer t.mu.Unlock()
		t.spans = append(t.spans, span)
	}
}

// Spans returns all that have ended, in the order in which they began.
func (t *Timeline) Spans() []Span {
	t.mu.Lock()
	spans := slices.Clone(t.spans)
	t.mu.Unlock()
	markCritical(spans)
	slices.SortStableFunc(spans, func(a, b Span) int { return a.Began.Compare(b.Began) })
	return spans
}

// markCritical takes spans in the order in which they ended. A step starts only when
// another ends, so the last to end before it is the one that it waited for.
func markCritical(spans []Span) {
	var next *Span
	for i := range slices.Backward(spans) {
		if next == nil || !spans[i].Ended.After(next.Began) {
			next = &spans[i]
			next.Critical = true
		}
	}
}
