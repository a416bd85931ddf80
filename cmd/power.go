package cmd

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) stopCluster() *cobra.Command {
	return a.stopping(&cobra.Command{Use: "cluster", Short: "Stop a cluster, and keep its data", Args: nameIsAFlag})
}

func (a *app) stopNode() *cobra.Command {
	return a.stopping(&cobra.Command{Use: "node NODE...", Short: "Stop nodes, and keep their data", Args: needsNodes, ValidArgsFunction: a.completeWith(nodeNames)})
}

func (a *app) startCluster() *cobra.Command {
	return a.starting(&cobra.Command{Use: "cluster", Short: "Start a cluster, and wait until it is usable", Args: nameIsAFlag})
}

func (a *app) startNode() *cobra.Command {
	return a.starting(&cobra.Command{Use: "node NODE...", Short: "Start nodes, and wait until they are usable", Args: needsNodes, ValidArgsFunction: a.completeWith(nodeNames)})
}

func (a *app) stopping(c *cobra.Command) *cobra.Command {
	kill := c.Flags().Bool("kill", false, "cut the power instead of shutting down, for failover tests")
	return a.switching(c, "Stopped", func(ctx context.Context, name string, nodes []string, timeout time.Duration) error {
		return a.manager.Stop(ctx, name, cluster.StopOptions{Nodes: nodes, Kill: *kill, Timeout: timeout})
	})
}

func (a *app) starting(c *cobra.Command) *cobra.Command {
	return a.switching(c, "Started", func(ctx context.Context, name string, nodes []string, timeout time.Duration) error {
		return a.manager.Start(ctx, name, cluster.StartOptions{Nodes: nodes, Timeout: timeout})
	})
}

// switching completes a command that acts on the nodes that it is given, or else on the whole cluster.
func (a *app) switching(c *cobra.Command, verb string, act func(ctx context.Context, name string, nodes []string, timeout time.Duration) error) *cobra.Command {
	var timeout time.Duration
	flag := a.addNameFlag(c)
	addTimeoutFlag(c, &timeout)
	a.addTimingsFlag(c)
	c.RunE = func(c *cobra.Command, nodes []string) error {
		name, things := flag.value(), []string{fmt.Sprintf("cluster %q", flag.value())}
		if len(nodes) > 0 {
			name, things = a.owning(c, flag, nodes), nodes
		}
		return a.timed(verb, things, func() error { return act(c.Context(), name, nodes, timeout) })
	}
	return c
}
