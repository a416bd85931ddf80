package cmd

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/config"
)

// sizeFlags count out nodes, in place of a config's list.
type sizeFlags struct {
	command                *cobra.Command
	controlPlanes, workers int
}

func addSizeFlags(c *cobra.Command) *sizeFlags {
	f := &sizeFlags{command: c}
	c.Flags().IntVar(&f.controlPlanes, "control-planes", 1, "the number of control planes")
	c.Flags().IntVar(&f.workers, "workers", 0, "the number of workers")
	return f
}

func (f *sizeFlags) applyTo(desired *config.Cluster) error {
	switch {
	case !f.command.Flags().Changed("control-planes") && !f.command.Flags().Changed("workers"):
		return nil
	case desired.WithDefaults().Provider == config.SSHProvider:
		return errors.New("hosts cannot be counted out; name them with --control-plane-host and --worker-host, and leave out --control-planes and --workers")
	case len(desired.Nodes) > 0:
		return errors.New("the config file lists the nodes already; leave out --control-planes and --workers, or the file's 'nodes'")
	case f.controlPlanes < 1:
		return fmt.Errorf("--control-planes is %d; a cluster needs at least 1", f.controlPlanes)
	case f.workers < 0:
		return fmt.Errorf("--workers is %d; give 0 or more", f.workers)
	case f.workers > config.MaxNodes-f.controlPlanes:
		return fmt.Errorf("--control-planes and --workers ask for too many nodes; the limit is %d in all", config.MaxNodes)
	}
	desired.Nodes = slices.Concat(
		slices.Repeat([]config.Node{{Role: config.ControlPlane}}, f.controlPlanes),
		slices.Repeat([]config.Node{{Role: config.Worker}}, f.workers))
	return nil
}
