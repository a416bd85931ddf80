// Package display shows progress to people: live on a terminal, and as plain lines elsewhere.
package display

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kindlike/kindlike/pkg/cluster"
)

const (
	frameInterval = 100 * time.Millisecond
	// heartbeat is how often plain output says that long work is still going.
	heartbeat = 30 * time.Second
)

// Display writes to one stream. It is safe for concurrent use.
type Display struct {
	out   io.Writer
	style style

	mu      sync.Mutex
	running []*step
	// drawn counts the live lines at the bottom of the screen.
	drawn int
	timer *time.Timer
}

type step struct {
	title         string
	began, echoed time.Time
	fraction      float64
	detail        string
	// reason is why it was last said to wait.
	reason string
}

// New returns a display in the style that suits out. Close it when done.
func New(out io.Writer) *Display {
	return &Display{out: out, style: styleFor(out)}
}

// Show shows one event.
func (d *Display) Show(e cluster.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	i := slices.IndexFunc(d.running, func(s *step) bool { return s.title == e.Text })
	switch {
	case e.Kind == cluster.Note:
		d.print(e.Text + "\n")
	case e.Kind == cluster.StepStarted:
		d.running = append(d.running, &step{title: e.Text, began: time.Now(), echoed: time.Now()})
		if d.style.live {
			d.print("")
		} else {
			d.print(" • " + e.Text + " ...\n")
		}
		d.scheduleFrame()
	case e.Kind == cluster.Waiting:
		if i >= 0 {
			d.running[i].reason, d.running[i].echoed = e.Detail, time.Now()
		}
		// A live line would have to cut the reason short.
		d.print(" • " + e.Text + ": " + e.Detail + "\n")
	case i < 0:
	case e.Kind == cluster.StepAdvanced:
		d.running[i].fraction, d.running[i].detail = e.Fraction, e.Detail
	case e.Kind == cluster.StepFinished || e.Kind == cluster.StepFailed:
		ended := d.running[i]
		d.running = slices.Delete(d.running, i, i+1)
		d.print(d.style.ended(ended.title, time.Since(ended.began), e.Kind == cluster.StepFinished))
	}
}

// Notef prints a line above any running steps.
func (d *Display) Notef(format string, args ...any) {
	d.Show(cluster.Event{Kind: cluster.Note, Text: fmt.Sprintf(format, args...)})
}

// Pause keeps the display off the screen while do has it.
func (d *Display) Pause(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	running := d.running
	d.running = nil
	d.print("")
	do()
	d.running = running
}

// Close takes the live lines off the screen.
func (d *Display) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.running = nil
	d.print("")
}

func (d *Display) scheduleFrame() {
	if d.timer == nil && len(d.running) > 0 {
		d.timer = time.AfterFunc(frameInterval, d.frame)
	}
}

func (d *Display) frame() {
	d.mu.Lock()
	defer d.mu.Unlock()
	var lasting strings.Builder
	for _, s := range d.running {
		if !d.style.live && time.Since(s.echoed) >= heartbeat {
			s.echoed = time.Now()
			lasting.WriteString(s.heartbeatLine())
		}
	}
	d.print(lasting.String())
	d.timer = nil
	d.scheduleFrame()
}

func (s *step) heartbeatLine() string {
	line := " • " + s.title + " ... " + strings.TrimPrefix(s.detail+", "+elapsed(time.Since(s.began)), ", ")
	if s.reason != "" {
		line += "; last seen: " + s.reason
	}
	return line + "\n"
}

// print writes lasting text, and redraws the live lines below it, in one write so that nothing flickers.
func (d *Display) print(lasting string) {
	text := lasting
	if d.style.live {
		if d.drawn > 0 {
			// The carriage return and the erasing also take away an echoed ^C.
			text = fmt.Sprintf("\r\x1b[%dA\x1b[J%s", d.drawn, lasting)
		}
		for _, s := range d.running {
			text += d.style.runningLine(s, time.Since(s.began))
		}
		d.drawn = len(d.running)
	}
	if text != "" {
		_, _ = io.WriteString(d.out, text) // Work goes on when nobody is watching.
	}
}
