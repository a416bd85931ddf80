package steps

import (
	"fmt"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// titles reports steps that share a title as one: from the first start to the last finish.
type titles struct {
	report progress.Reporter

	counts  map[string]*count
	started []string
}

type count struct {
	started         bool
	finished, total int
}

func newTitles(all []*Step, report progress.Reporter) *titles {
	t := &titles{report: report, counts: map[string]*count{}}
	for _, step := range all {
		if t.counts[step.Title] == nil {
			t.counts[step.Title] = &count{}
		}
		t.counts[step.Title].total++
	}
	return t
}

func (t *titles) start(step *Step) {
	if c := t.counts[step.Title]; !c.started {
		c.started = true
		t.started = append(t.started, step.Title)
		t.report.Send(progress.Event{Kind: progress.Started, Text: step.Title})
	}
}

func (t *titles) finish(step *Step) {
	c := t.counts[step.Title]
	c.finished++
	if c.finished == c.total {
		t.report.Send(progress.Event{Kind: progress.Finished, Text: step.Title})
		return
	}
	t.report.Send(progress.Event{
		Kind: progress.Advanced, Text: step.Title,
		Fraction: float64(c.finished) / float64(c.total), Detail: fmt.Sprintf("%d/%d", c.finished, c.total),
	})
}

// failUnfinished closes the titles that are still open, and reports whether every step finished.
func (t *titles) failUnfinished() (complete bool) {
	complete = len(t.started) == len(t.counts)
	for _, title := range t.started {
		if c := t.counts[title]; c.finished < c.total {
			complete = false
			t.report.Send(progress.Event{Kind: progress.Failed, Text: title})
		}
	}
	return complete
}
