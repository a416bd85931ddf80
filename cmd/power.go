package cmd

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) stopCluster() *cobra.Command {
	return a.stopping(&cobra.Command{
		Use:   "cluster",
		Short: "Stop all of a cluster's nodes, and keep their data",
		Long:  "Pods shut down gracefully. On hosts, kindlike stops the kubelet and the pods, and the hosts stay up.",
		Example: `
			# Stop the cluster "dev" to free its memory
			kindlike stop cluster --name dev`,
		Args: nameIsAFlag,
	})
}

func (a *app) stopNode() *cobra.Command {
	return a.stopping(&cobra.Command{
		Use:   "node NODE...",
		Short: "Stop some of a cluster's nodes, and keep their data",
		Example: `
			# Shut a worker down
			kindlike stop node kind-worker
			# Simulate a power failure of a control plane
			kindlike stop node ha-control-plane2 --kill`,
		Args:              needsNodes,
		ValidArgsFunction: a.completeNodes,
	})
}

func (a *app) startCluster() *cobra.Command {
	return a.starting(&cobra.Command{
		Use:   "cluster",
		Short: "Start a stopped cluster, and wait until it is usable",
		Long:  "The command also repairs a running cluster after the container engine has restarted.",
		Example: `
			# Start the cluster "dev"
			kindlike start cluster --name dev`,
		Args: nameIsAFlag,
	})
}

func (a *app) startNode() *cobra.Command {
	return a.starting(&cobra.Command{
		Use:   "node NODE...",
		Short: "Start stopped nodes, and wait until they are usable",
		Example: `
			# Start two workers
			kindlike start node kind-worker kind-worker2`,
		Args:              needsNodes,
		ValidArgsFunction: a.completeNodes,
	})
}

func (a *app) stopping(c *cobra.Command) *cobra.Command {
	var options cluster.StopOptions
	c.Flags().BoolVar(&options.Kill, "kill", false, "cut the power instead of shutting down, for failover tests")
	addTimeoutFlag(c, &options.Timeout)
	return a.powering(c, "Stopped", func(name string, nodes []string) error {
		options.Nodes = nodes
		return a.manager.Stop(c.Context(), name, options)
	})
}

func (a *app) starting(c *cobra.Command) *cobra.Command {
	var options cluster.StartOptions
	addTimeoutFlag(c, &options.Timeout)
	return a.powering(c, "Started", func(name string, nodes []string) error {
		options.Nodes = nodes
		return a.manager.Start(c.Context(), name, options)
	})
}

// powering completes a command that acts on the nodes that it is given, or else on the whole cluster.
func (a *app) powering(c *cobra.Command, verb string, act func(name string, nodes []string) error) *cobra.Command {
	a.addTimingsFlag(c)
	c.RunE = func(c *cobra.Command, nodes []string) error {
		name := a.clusterName()
		subject := fmt.Sprintf("cluster %q", name)
		if len(nodes) > 0 {
			name = a.clusterOf(c, nodes[0])
			subject = strings.Join(nodes, ", ")
		}
		began := beginChange()
		if err := act(name, nodes); err != nil {
			return err
		}
		a.noteDone(began, verb, subject)
		return nil
	}
	return a.withName(c)
}
