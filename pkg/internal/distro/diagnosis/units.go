package diagnosis

import (
	"context"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
)

// mostRestarts allows for k3s, which tries some joins again by exiting.
const mostRestarts = 4

var restartsScript = node.ShellScript{Name: "unit-restarts", Source: `systemctl show --value --property=NRestarts "$1"`}

// WatchUnit reports a component's service whenever it has exited since the check before.
// Of a service that is not new, only the restarts after the first check count.
func WatchUnit(n node.Node, unit, component string, isNew bool) crashloop.Check {
	var first, last int
	counting := isNew
	return func(ctx context.Context) []*crashloop.Crash {
		output, _ := restartsScript.Run(ctx, n, unit)
		restarts, err := strconv.Atoi(strings.TrimSpace(output))
		if err != nil || (counting && restarts == last) {
			return nil
		}
		if !counting || restarts < last {
			first, last = restarts, restarts
			counting = true
			return nil
		}
		last = restarts
		return []*crashloop.Crash{{
			Node: n.Name(), Component: component, Exits: last - first, Looping: last-first >= mostRestarts,
			Output: LastLines(ctx, n, unit),
		}}
	}
}
