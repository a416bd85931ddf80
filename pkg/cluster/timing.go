package cluster

import (
	"time"

	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Timing is the time that one step of an operation took.
type Timing struct {
	// Title is that of the step's events, and Detail tells apart steps that share one. The wording is not stable.
	Title, Detail string
	// Node is "" for a step of the whole cluster.
	Node         string
	Began, Ended time.Time
	// Critical is set on the chain of steps that decided when the operation ended.
	Critical bool
}

func (m *Manager) reportTimings(timeline *steps.Timeline) {
	if m.Timings == nil {
		return
	}
	var timings []Timing
	for _, span := range timeline.Spans() {
		timings = append(timings, Timing(span))
	}
	m.Timings(timings)
}
