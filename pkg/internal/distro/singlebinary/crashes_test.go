package singlebinary

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
)

// restarting is a node whose service has been restarted some times.
type restarting struct {
	node.Absent
	times int
}

func (n *restarting) Run(_ context.Context, command node.Command) (err error) {
	if command.Args[0] == "journalctl" {
		_, err = fmt.Fprintln(command.Stdout, "starting\nError: invalid config")
	} else {
		_, err = fmt.Fprintln(command.Stdout, n.times)
	}
	return err
}

func TestAServiceLoopsOnlyByRestartsOfThisCommand(t *testing.T) {
	for name, test := range map[string]struct {
		isNew    bool
		restarts []int
		loops    bool
	}{
		"new":                {true, []int{4}, true},
		"new, and recovered": {true, []int{1, 3, 3}, false},
		"started":            {false, []int{1, 2, 5}, true},
		"restarted long ago": {false, []int{50, 50, 51}, false},
		"counted anew":       {false, []int{50, 0, 4}, true},
	} {
		n := &restarting{Absent: "n1"}
		check := new(Driver).WatchCrashes(n, crashloop.Options{New: test.isNew})
		var crashes []*crashloop.Crash
		for _, n.times = range test.restarts {
			crashes = append(crashes, check(t.Context())...)
		}
		loops := slices.ContainsFunc(crashes, func(c *crashloop.Crash) bool {
			return c.Looping && c.Output == "Error: invalid config"
		})
		if loops != test.loops {
			t.Errorf("%s: got %v", name, crashes)
		}
	}
}
