// Package progress reports the progress of long work to whoever shows it.
package progress

import (
	"fmt"
	"sync"

	"github.com/docker/go-units"
)

// Kind says what an Event reports.
type Kind string

// The kinds of event. Package cluster publishes them under the same values.
const (
	Started  Kind = "started"
	Advanced Kind = "advanced"
	Finished Kind = "finished"
	Failed   Kind = "failed"
	Noted    Kind = "noted"
	Waited   Kind = "waiting"
)

// Event is one progress report. Text is a step's title, or the whole of a note.
// The Detail of a wait is its reason.
type Event struct {
	Kind     Kind
	Text     string
	Fraction float64
	Detail   string
}

// Reporter receives events from any goroutine. A nil Reporter drops them.
type Reporter func(Event)

// Send reports one event.
func (r Reporter) Send(e Event) {
	if r != nil {
		r(e)
	}
}

// Notef tells the user something that is not a step.
func (r Reporter) Notef(format string, args ...any) {
	r.Send(Event{Kind: Noted, Text: fmt.Sprintf(format, args...)})
}

// Step reports the start and the end of do.
func (r Reporter) Step(title string, do func() error) error {
	return r.Measured(title, func(*Meter) error { return do() })
}

// Measured is Step for work that can say how far it has come.
func (r Reporter) Measured(title string, do func(*Meter) error) error {
	r.Send(Event{Kind: Started, Text: title})
	if err := do(&Meter{report: r, title: title}); err != nil {
		r.Send(Event{Kind: Failed, Text: title})
		return err
	}
	r.Send(Event{Kind: Finished, Text: title})
	return nil
}

// Meter measures one step. Its zero value reports to nobody.
type Meter struct {
	report Reporter
	title  string

	mu          sync.Mutex
	done, total int64
}

// Count reports that done of total things, such as "packages", are finished.
func (m *Meter) Count(done, total int, things string) {
	m.advance(int64(done), int64(total), fmt.Sprintf("%d/%d %s", done, total, things))
}

// AddBytes adds to the bytes that are done and to those that are expected in all.
func (m *Meter) AddBytes(done, total int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done += done
	m.total += total
	// The total may be an estimate.
	expected := max(m.total, m.done)
	m.advance(m.done, m.total, humanSize(m.done)+" of "+humanSize(expected))
}

func humanSize(bytes int64) string { return units.HumanSizeWithPrecision(float64(bytes), 3) }

// Write counts bytes as done, so that a Meter can be the other end of an io.TeeReader.
func (m *Meter) Write(p []byte) (int, error) {
	m.AddBytes(int64(len(p)), 0)
	return len(p), nil
}

func (m *Meter) advance(done, total int64, detail string) {
	if total > 0 {
		fraction := min(float64(done)/float64(total), 1)
		m.report.Send(Event{Kind: Advanced, Text: m.title, Fraction: fraction, Detail: detail})
	}
}
