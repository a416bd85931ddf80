// Package steps runs a graph of named steps, each as soon as those before it have finished,
// and takes them back in reverse.
package steps

import (
	"context"
	"fmt"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// Step is one piece of work.
type Step struct {
	// Title is what the user sees. Steps with the same title are shown as one.
	Title string
	// Detail, if set, tells steps with one title apart in a [Timeline].
	Detail string
	// Node names the machine that the step works on, if there is one.
	Node string
	// Nodes names the machines of a step that works on several at once.
	Nodes []string
	// After lists the steps that must succeed first.
	After []*Step
	Do    func(context.Context) error
	// Undo, if set, takes Do back. It must cope with a Do that failed part of the way.
	Undo func(context.Context) error
	// RetryFor, if set, is how long Do is tried again after a failure that may heal. It also bounds the last try.
	RetryFor time.Duration
	// NoDiagnosis is set if no node's logs would explain a failure.
	NoDiagnosis bool

	started, succeeded bool
	endSpan            func()
}

// Barrier is a step with no work, which stands for all that it follows.
func Barrier(title string, after ...*Step) Step { return Step{Title: title, After: after} }

// Plan is a set of steps. A step can only follow steps added before it, so there are no cycles.
// At most [parallel.Limit] run at once, so a step must not wait for the effect of one that it does not follow.
type Plan struct {
	// Timeline, if set, is told of each step that runs.
	Timeline *Timeline
	// Waits, if set, is told why steps wait, and when they finish. Run has one of its own otherwise.
	Waits *progress.Waits
	// NoDiagnosis stands for that field of every step.
	NoDiagnosis bool

	steps []*Step
	// limit, if set, takes the place of the usual one.
	limit int
}

// Add puts a step in the plan, and returns it for the After of later steps.
func (p *Plan) Add(step Step) *Step {
	p.steps = append(p.steps, &step)
	return &step
}

// Then adds a step that follows all the others.
func (p *Plan) Then(step Step) *Step {
	step.After = p.All()
	return p.Add(step)
}

// All returns the steps added so far.
func (p *Plan) All() []*Step {
	return p.steps[:len(p.steps):len(p.steps)]
}

// Error is the failure of one step.
type Error struct {
	Title, Node string
	NoDiagnosis bool
	Err         error
}

func (e *Error) Error() string {
	if e.Node == "" {
		return fmt.Sprintf("step %q failed: %v", e.Title, e.Err)
	}
	return fmt.Sprintf("step %q failed on node %s: %v", e.Title, e.Node, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }
