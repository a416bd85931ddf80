package cmd

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

func (a *app) createNode() *cobra.Command {
	var (
		options cluster.CreateNodesOptions
		role    string
		hosts   []string
	)
	c := &cobra.Command{
		Use:     "node",
		Short:   "Add nodes to a cluster, and print their names",
		Example: "  kindlike create node\n  kindlike create node --role control-plane --count 2",
		Args:    cobra.NoArgs,
	}
	name := a.addNameFlag(c)
	addTimeoutFlag(c, &options.Timeout)
	c.Flags().StringVar(&role, "role", string(config.Worker), "worker, or control-plane")
	c.Flags().IntVar(&options.Count, "count", 1, "how many nodes to add")
	c.Flags().StringArrayVar(&hosts, "host", nil, "[user@]host[:port] to add to a cluster on hosts; repeatable")
	addInstallPackagesFlag(c, &options.InstallPackages)
	c.Flags().BoolVar(&options.Retain, "retain", false, "keep the nodes after a failure, to look into")
	a.addTimingsFlag(c)
	c.RunE = func(c *cobra.Command, _ []string) error {
		if options.Role = config.Role(strings.ToLower(role)); options.Count < 1 {
			return fmt.Errorf("--count is %d; give 1 or more", options.Count)
		}
		for _, host := range hosts {
			parsed, err := config.ParseSSH(host)
			if err != nil {
				return fmt.Errorf("--host: %w", err)
			}
			options.Hosts = append(options.Hosts, parsed)
		}
		outliveReader()
		began := time.Now()
		added, err := a.manager.CreateNodes(c.Context(), name.value(), options)
		if err != nil {
			return err
		}
		a.noteDone("Added", added, began)
		_, err = fmt.Fprintln(a.stdout, strings.Join(added, "\n"))
		return err
	}
	return c
}

func (a *app) deleteNode() *cobra.Command {
	var options cluster.DeleteNodesOptions
	c := &cobra.Command{
		Use:   "node NODE...",
		Short: "Drain nodes, and remove them from their cluster",
		Long: "Drain nodes, move their volumes, take them out of etcd and Kubernetes, and destroy them.\n" +
			"A stopped node is not drained, and its volumes move too. If a volume cannot be saved, nothing is changed.",
		Args:              needsNodes,
		ValidArgsFunction: a.completeWith(nodeNames),
	}
	name := a.addNameFlag(c)
	addTimeoutFlag(c, &options.Timeout)
	yes := addRemovalFlags(c, &options.Forget)
	addDiscardFlag(c, &options.DiscardVolumes)
	dryRun := c.Flags().Bool("dry-run", false, "print the steps and what becomes of each volume, and change nothing")
	c.RunE = func(c *cobra.Command, nodes []string) error {
		owner := a.owning(c, name, nodes)
		if *dryRun {
			plan, err := a.manager.PlanDeleteNodes(c.Context(), owner, nodes, options)
			if err != nil {
				return err
			}
			return a.printPlan(owner, plan)
		}
		options.Confirm = a.confirming(c.Context(), owner, *yes)
		return a.timed("Removed", nodes, func() error { return a.manager.DeleteNodes(c.Context(), owner, nodes, options) })
	}
	return c
}

// timed does a change, and says how long it took.
func (a *app) timed(verb string, things []string, change func() error) error {
	outliveReader()
	began := time.Now()
	if err := change(); err != nil {
		return err
	}
	a.noteDone(verb, things, began)
	return nil
}
