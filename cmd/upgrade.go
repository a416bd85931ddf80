package cmd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) upgradeCluster() *cobra.Command {
	var options cluster.UpgradeOptions
	c := a.withName(&cobra.Command{
		Use:   "cluster --kubernetes-version VERSION",
		Short: "Upgrade a running cluster to a newer Kubernetes, one node at a time",
		Long: `Control planes go first, and then workers. Each node is drained, unless it is the only one, and its
			volumes stay on it. kindlike takes a snapshot before the first node. If the upgrade fails or is
			interrupted, run the command again to finish it.`,
		Example: `
			# Upgrade the cluster named "kind"
			kindlike upgrade cluster --kubernetes-version 1.34
			# Upgrade only the control plane, to test version skew
			kindlike upgrade cluster --kubernetes-version 1.34 --nodes kind-control-plane
			# Upgrade with no network
			kindlike upgrade cluster --kubernetes-version 1.34 --source ./k8s-1.34`,
	})
	flags := c.Flags()
	addVersionAndSourceFlags(c, &options.KubernetesVersion, &options.Source)
	flags.Lookup("kubernetes-version").Usage = "the Kubernetes version, such as 1.34.3 or 1.34"
	flags.Lookup("source").Usage = "where Kubernetes comes from: release, packages, " +
		"or a bundle's directory (default the cluster's source)"
	flags.StringSliceVar(&options.Nodes, "nodes", nil, "upgrade only these `NODES`, separated by commas or spaces")
	completeFlag(c, "nodes", a.completeNodes)
	flags.StringVar(&options.DistroBinary, "distro-binary", "", "the new k0s or k3s binary, instead of downloading one")
	flags.StringVar(&options.DistroImages, "distro-images", "", "the air-gap archive of the new k0s or k3s")
	flags.BoolVar(&a.dryRun, "dry-run", false, "print the steps, and change nothing")
	addNoSnapshotFlag(c, &options.NoSnapshot)
	addKubeconfigFlag(c, &options.Kubeconfig)
	addNodeTimeoutFlag(c, &options.Timeout)
	a.addTimingsFlag(c)
	c.Args = func(c *cobra.Command, args []string) error {
		if len(options.Nodes) > 0 {
			return nil
		}
		return nameIsAFlag(c, args)
	}
	c.RunE = func(c *cobra.Command, moreNodes []string) error {
		options.Nodes = append(options.Nodes, moreNodes...)
		name := a.clusterName()
		if len(options.Nodes) > 0 {
			name = a.clusterOf(c, options.Nodes[0])
		}
		return a.upgrade(c.Context(), name, options)
	}
	return c
}

func addNoSnapshotFlag(c *cobra.Command, noSnapshot *bool) {
	c.Flags().BoolVar(noSnapshot, "no-snapshot", false, "do not take a snapshot before an upgrade")
}

func addNodeTimeoutFlag(c *cobra.Command, timeout *time.Duration) {
	addTimeoutFlag(c, timeout)
	c.Flags().Lookup("timeout").Usage = "how long each node may take"
}

func (a *app) upgrade(ctx context.Context, name string, options cluster.UpgradeOptions) error {
	const nothingToDo = "The nodes have Kubernetes %s already."
	if a.dryRun {
		plan, err := a.manager.PlanUpgrade(ctx, name, options)
		if err != nil {
			return err
		}
		if len(plan.Upgrade.Nodes) == 0 {
			return a.println(fmt.Sprintf(nothingToDo, plan.Upgrade.KubernetesVersion))
		}
		return a.printPlan(name, plan)
	}
	began := beginChange()
	upgraded, err := a.manager.Upgrade(ctx, name, options)
	if err != nil {
		return err
	}
	if len(upgraded.Nodes) == 0 {
		a.display.Notef(nothingToDo, upgraded.KubernetesVersion)
		return nil
	}
	a.noteUpgraded(name, upgraded)
	a.noteDone(began, "Finished", "the upgrade")
	return nil
}

func (a *app) noteUpgraded(name string, u cluster.Upgrade) {
	if len(u.Nodes) == 0 {
		return
	}
	a.display.Notef("Upgraded %s to Kubernetes %s.", strings.Join(u.Nodes, ", "), u.KubernetesVersion)
	a.noteNodes("The older version is still on", u.Behind)
	if u.Snapshot == "" {
		return
	}
	a.display.Notef("To go back to the cluster as it was before the upgrade:\n  kindlike delete cluster --name %s\n"+
		"  kindlike create cluster --name %[1]s %s", name, u.CreateFlags)
}
