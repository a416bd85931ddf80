// Package crashloop ends waits for a control plane that keeps crashing.
// Distributions say what has crashed, and waits say which control planes they need.
package crashloop

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// Crash is a part of a control plane that has exited, and is not running now.
type Crash struct {
	Node, Component string
	// Exits counts those that are known, and leaves out any from before the node was stopped.
	Exits int
	// Looping is set if there were too many to wait for another try.
	Looping bool
	// Output is the end of what it printed.
	Output string
}

// Summary is one line, without the output.
func (c *Crash) Summary() string {
	if c.Exits == 1 {
		return fmt.Sprintf("%s has exited on node %s", c.Component, c.Node)
	}
	return fmt.Sprintf("%s has exited %d times on node %s", c.Component, c.Exits, c.Node)
}

func (c *Crash) Error() string {
	var output transcript.Tail
	_, _ = output.Write([]byte(c.Output))
	switch {
	case strings.TrimSpace(c.Output) == "":
		return c.Summary() + ", and has printed nothing; check its settings, and the node's free memory"
	case c.Looping:
		return c.Summary() + "; fix what its last lines name, and run the command again:" + output.Quote()
	}
	return c.Summary() + "; its last lines:" + output.Quote()
}

// Check probes one node, and remembers what it has observed there. The crash that likeliest caused the others is first.
// A node that cannot be probed has no crashes; the wait itself reports that failure.
type Check func(context.Context) []*Crash

// Guard runs a wait, and ends it early if the check finds a loop.
func (check Check) Guard(ctx context.Context, await func(context.Context) error) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stopIfLooping := func(ctx context.Context) {
		if crashes := check(ctx); len(crashes) > 0 && crashes[0].Looping {
			stop(crashes[0])
		}
	}
	watching.Go(func() { wait.UntilWithContext(ctx, stopIfLooping, 3*time.Second) })
	err := await(ctx)
	// The wait's own words depend on where the crash cut it off.
	if crash, looping := errors.AsType[*Crash](context.Cause(ctx)); looping && err != nil {
		return crash
	}
	return err
}

// Options are what a [Check] must know beside its node.
type Options struct {
	// New is set if this command has made the node.
	New bool
	// TimeoutScale is how many times more slowly than usual the machine may be, from 1.
	TimeoutScale int
}

type needKey struct{}

// WithNeeds returns a context whose calls of [Need] go to need.
func WithNeeds(ctx context.Context, need func(node string)) context.Context {
	return context.WithValue(ctx, needKey{}, need)
}

// Need says that a wait cannot end without the control plane on a node.
// With "", or a worker's name, any control plane will do.
func Need(ctx context.Context, node string) {
	if need, ok := ctx.Value(needKey{}).(func(string)); ok {
		need(node)
	}
}
