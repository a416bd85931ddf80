package singlebinary

import (
	"context"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro/diagnosis"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
)

// mostRestarts allows for k3s, which tries some joins again by exiting.
const mostRestarts = 4

// WatchCrashes follows the service, since the control plane runs in no container.
func (d *Driver) WatchCrashes(n node.Node, options crashloop.Options) crashloop.Check {
	return d.watchService(n, config.ControlPlane, options.New)
}

// watchService reports a service whenever it has exited since the check before.
func (d *Driver) watchService(n node.Node, role config.Role, isNew bool) crashloop.Check {
	unit := d.Layout.Services[role]
	// Of a service that has run before, only the restarts after the first check count.
	var first, last int
	counting := isNew
	return func(ctx context.Context) []*crashloop.Crash {
		output, _ := node.Output(ctx, n, "systemctl", "show", "--value", "--property=NRestarts", unit)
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
			Node: n.Name(), Component: d.Layout.Name, Exits: last - first, Looping: last-first >= mostRestarts,
			Output: diagnosis.LastLines(ctx, n, unit),
		}}
	}
}
