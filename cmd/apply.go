package cmd

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

func (a *app) apply() *cobra.Command {
	var (
		flags   configFlags
		options cluster.ApplyOptions
	)
	c := a.withName(&cobra.Command{
		Use:   "apply --config FILE",
		Short: "Create a cluster from a config file, or update a cluster to match the file",
		Long: `Apply starts stopped nodes, changes settings, upgrades Kubernetes, joins missing nodes, finishes an
			interrupted command, updates labels and taints, loads the config's images and applies its manifests.
			Settings change on one node at a time, and are rolled back if a node does not come back healthy.
			The command returns once the cluster is usable, and makes the cluster kubectl's current context.`,
		Example: `
			# Create or update the cluster that a file describes
			kindlike apply --config cluster.yaml
			# Preview the changes, including the removal of nodes that the file does not list
			kindlike apply --config cluster.yaml --prune --dry-run`,
		Args: cobra.NoArgs,
	})
	a.addCreateFlags(c, &flags, &options.CreateOptions)
	c.Flags().Lookup("timeout").Usage = "how long the command may take, apart from building a node image; " +
		"each node gets this long for an upgrade or new settings"
	c.Flags().BoolVar(&options.Prune, "prune", false, "remove the nodes that the config does not list")
	addDiscardFlag(c, &options.DiscardVolumes)
	addNoSnapshotFlag(c, &options.NoSnapshot)
	a.addYesFlag(c)
	c.RunE = func(c *cobra.Command, _ []string) error {
		if flags.file == "" && len(flags.controlPlaneHosts) == 0 {
			return errors.New("name the config file with --config, or give --config - for standard input")
		}
		desired, err := a.loadConfig(c, &flags, options.Timeout)
		if err != nil {
			return err
		}
		if !a.dryRun {
			return a.applyConfig(c.Context(), desired, options)
		}
		plan, err := a.manager.PlanApply(c.Context(), desired, options)
		if err != nil {
			return err
		}
		return a.printPlan(desired.Name, plan)
	}
	return c
}

func (a *app) applyConfig(ctx context.Context, desired *config.Cluster, options cluster.ApplyOptions) error {
	var addresses []cluster.Address
	options.Ready = func(ready []cluster.Address) { addresses = ready }
	options.Confirm = a.confirming(ctx, desired.Name)
	began := beginChange()
	changes, err := a.manager.Apply(ctx, desired, options)
	switch {
	case err != nil:
		return err
	case changes.Created:
		a.noteCreated(desired.Name, options.Kubeconfig, addresses, time.Since(began))
	case changes.None():
		a.display.Notef("Cluster %q is as the config says.", desired.Name)
	default:
		a.noteNodes("Started", changes.Started)
		a.noteNodes("Rolled back the removal of", changes.Restored)
		if len(changes.Settings) > 0 {
			a.display.Notef("%s", strings.TrimSpace(describeSettings("Changed", "restarted", changes.Settings)))
		}
		a.noteUpgraded(desired.Name, changes.Upgrade)
		a.noteNodes("Added", changes.Joined)
		a.noteNodes("Updated the labels and taints of", changes.Updated)
		a.noteNodes("Removed", changes.Removed)
		a.noteAddons(changes, addresses)
		a.noteDone(began, "Applied", "the config")
	}
	return nil
}

func (a *app) noteNodes(verb string, nodes []string) {
	if len(nodes) > 0 {
		a.display.Notef("%s %s.", verb, strings.Join(nodes, ", "))
	}
}

func (a *app) noteDone(began time.Time, verb string, things ...string) {
	if len(things) > 0 {
		a.display.Notef("%s %s in %.1fs.", verb, strings.Join(things, ", "), time.Since(began).Seconds())
	}
}
