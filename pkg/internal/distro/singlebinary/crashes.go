package singlebinary

import (
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro/diagnosis"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
)

// WatchCrashes follows the service, since the control plane runs in no container.
func (d *Driver) WatchCrashes(n node.Node, options crashloop.Options) crashloop.Check {
	return d.watchService(n, config.ControlPlane, options.New)
}

func (d *Driver) watchService(n node.Node, role config.Role, isNew bool) crashloop.Check {
	return diagnosis.WatchUnit(n, d.Layout.Services[role], d.Layout.Name, isNew)
}
