package cmd

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

func (a *app) createNode() *cobra.Command {
	var options cluster.CreateNodesOptions
	c := a.withName(&cobra.Command{
		Use:   "node",
		Short: "Add nodes to a running cluster, and print their names",
		Long:  "The command returns once the nodes are usable. If one node fails to join, all are rolled back.",
		Example: `
			# Add a worker
			kindlike create node
			# Add two control planes
			kindlike create node --role control-plane --count 2
			# Add a worker that only some pods may use
			kindlike create node --label pool=gpu --taint gpu=true:NoSchedule
			# Add a worker to a cluster on hosts
			kindlike create node --name lab --host ops@lab3`,
		Args: cobra.NoArgs,
	})
	role := string(config.Worker)
	addChoiceFlag(c, &role, "role", "the new nodes' role: %s", config.Worker, config.ControlPlane)
	c.Flags().IntVar(&options.Count, "count", 1, "how many nodes to add")
	hosts := c.Flags().StringArray("host", nil, "install the node over SSH on `[user@]host[:port]`; repeatable")
	labels := c.Flags().StringArray("label", nil, "give the nodes a label, as `KEY=VALUE`; repeatable")
	taints := c.Flags().StringArray("taint", nil, "give the nodes a taint, as `KEY[=VALUE]:EFFECT`; repeatable")
	addResourceFlags(c, &options.Resources, "each new node")
	addNewNodeFlags(c, &options.InstallPackages, &options.Retain)
	addTimeoutFlag(c, &options.Timeout)
	a.addTimingsFlag(c)
	c.RunE = func(c *cobra.Command, _ []string) error {
		options.Role = config.Role(strings.ToLower(role))
		if options.Count < 1 {
			return fmt.Errorf("--count is %d; give 1 or more", options.Count)
		}
		for _, host := range *hosts {
			parsed, err := config.ParseSSH(host)
			if err != nil {
				return fmt.Errorf("--host: %w", err)
			}
			options.Hosts = append(options.Hosts, parsed)
		}
		if err := parseLabelsAndTaints(*labels, *taints, &options); err != nil {
			return err
		}
		began := beginChange()
		added, err := a.manager.CreateNodes(c.Context(), a.clusterName(), options)
		if err != nil {
			return err
		}
		a.noteDone(began, "Added", added...)
		return a.println(strings.Join(added, "\n"))
	}
	return c
}

// parseLabelsAndTaints takes them as kubectl does.
func parseLabelsAndTaints(labels, taints []string, into *cluster.CreateNodesOptions) error {
	into.Labels = map[string]string{}
	for _, label := range labels {
		key, value, found := strings.Cut(label, "=")
		if !found {
			return fmt.Errorf("--label %s has no value; write it like %[1]s=VALUE", label)
		}
		into.Labels[key] = value
	}
	for _, taint := range taints {
		pair, effect, found := strings.Cut(taint, ":")
		if !found {
			return fmt.Errorf("--taint %s has no effect; write it like %[1]s:NoSchedule", taint)
		}
		key, value, _ := strings.Cut(pair, "=")
		into.Taints = append(into.Taints, config.Taint{Key: key, Value: value, Effect: effect})
	}
	return nil
}

func (a *app) deleteNode() *cobra.Command {
	var options cluster.DeleteNodesOptions
	c := a.withName(&cobra.Command{
		Use:   "node NODE...",
		Short: "Drain nodes, and remove them from their cluster",
		Long: `The nodes' volumes move to other nodes, and the nodes leave etcd and Kubernetes. A stopped node
			is not drained, but its volumes move too. If a volume cannot be moved, nothing is changed.`,
		Example: `
			# Remove a worker
			kindlike delete node kind-worker2
			# Preview where the worker's volumes would move
			kindlike delete node kind-worker2 --dry-run`,
		Args:              needsNodes,
		ValidArgsFunction: a.completeNodes,
	})
	addTimeoutFlag(c, &options.Timeout)
	a.addRemovalFlags(c, &options.Forget)
	addDiscardFlag(c, &options.DiscardVolumes)
	c.Flags().BoolVar(&a.dryRun, "dry-run", false, "print the steps and where each volume would move, and change nothing")
	c.RunE = func(c *cobra.Command, nodes []string) error {
		name := a.clusterOf(c, nodes[0])
		if a.dryRun {
			plan, err := a.manager.PlanDeleteNodes(c.Context(), name, nodes, options)
			if err != nil {
				return err
			}
			return a.printPlan(name, plan)
		}
		options.Confirm = a.confirming(c.Context(), name)
		began := beginChange()
		if err := a.manager.DeleteNodes(c.Context(), name, nodes, options); err != nil {
			return err
		}
		a.noteDone(began, "Removed", nodes...)
		return nil
	}
	return c
}
