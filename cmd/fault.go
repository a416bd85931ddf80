package cmd

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) fault() *cobra.Command {
	return group("fault", "Inject network faults into nodes, or freeze them",
		a.faultPartition(), a.faultLoss(), a.faultDelay(), a.faultRate(), a.faultPause(), a.faultList(), a.faultClear())
}

func (a *app) faultPartition() *cobra.Command {
	options := cluster.FaultOptions{Kind: cluster.Partition}
	c := a.injecting(&options, &cobra.Command{
		Use:   "partition NODE... [--from NODE...]",
		Short: "Cut nodes and their pods off from the rest of the cluster",
		Long: `The named nodes still reach each other. Packets are dropped silently, in both directions.
			The host and port forwards still reach every node.`,
		Example: `
			# Cut a worker off for two minutes
			kindlike fault partition kind-worker --for 2m
			# Cut a control plane off from the other two, but not from the workers
			kindlike fault partition ha-control-plane --from ha-control-plane2 ha-control-plane3`,
	})
	from := &otherSideFlag{command: c}
	c.Flags().Var(from, "from", "cut them off from these nodes only; all later arguments count too")
	completeFlag(c, "from", a.completeNodes)
	inject := c.RunE
	c.RunE = func(c *cobra.Command, args []string) error {
		args, options.From = from.split(args)
		if len(args) == 0 {
			return errors.New("all nodes come after --from; write 'kindlike fault partition NODE... --from NODE...'")
		}
		return inject(c, args)
	}
	return c
}

func (a *app) faultLoss() *cobra.Command {
	options := cluster.FaultOptions{Kind: cluster.Loss}
	c := a.injecting(&options, &cobra.Command{
		Use:   "loss NODE... --percent N",
		Short: "Drop a share of the packets that nodes and their pods receive",
		Example: `
			# Lose a tenth of a worker's packets
			kindlike fault loss kind-worker --percent 10`,
	})
	c.Flags().Var((*percentFlag)(&options.Percent), "percent", "the share of packets to drop, such as 10 or 0.5")
	c.PreRunE = needsFlag("percent", "10")
	return c
}

func (a *app) faultDelay() *cobra.Command {
	options := cluster.FaultOptions{Kind: cluster.Delay}
	c := a.injecting(&options, &cobra.Command{
		Use:   "delay NODE... --latency DURATION",
		Short: "Delay the packets that nodes and their pods send",
		Long:  "The container engine's kernel needs netem. Jitter also reorders packets.",
		Example: `
			# Add 80 to 120 ms to each round trip
			kindlike fault delay kind-worker --latency 100ms --jitter 20ms`,
	})
	c.Flags().DurationVar(&options.Latency, "latency", 0, "the time to add to each packet")
	c.Flags().DurationVar(&options.Jitter, "jitter", 0, "vary the latency by up to this time, in either direction")
	c.PreRunE = needsFlag("latency", "100ms")
	return c
}

func (a *app) faultRate() *cobra.Command {
	options := cluster.FaultOptions{Kind: cluster.Rate}
	c := a.injecting(&options, &cobra.Command{
		Use:   "rate NODE... --bandwidth RATE",
		Short: "Limit the bandwidth of nodes and their pods",
		Example: `
			# Allow a worker 10 megabits a second in each direction
			kindlike fault rate kind-worker --bandwidth 10mbit`,
	})
	c.Flags().Var((*bandwidthFlag)(&options.BitsPerSecond), "bandwidth",
		"the limit for each direction, in kbit, mbit or gbit a second")
	c.PreRunE = needsFlag("bandwidth", "10mbit")
	return c
}

func (a *app) faultPause() *cobra.Command {
	return a.injecting(&cluster.FaultOptions{Kind: cluster.Pause}, &cobra.Command{
		Use:   "pause NODE...",
		Short: "Freeze nodes and their pods",
		Long: `A frozen node sends no packets, and its processes go on afterwards with their memory intact.
			'kindlike exec' still works on it.`,
		Example: `
			# Freeze a worker for a minute
			kindlike fault pause kind-worker --for 1m`,
	})
}

// injecting completes a command that injects a fault into the nodes that it is given.
func (a *app) injecting(options *cluster.FaultOptions, c *cobra.Command) *cobra.Command {
	c.Args, c.ValidArgsFunction = needsNodes, a.completeNodes
	c.Flags().Var((*timeoutFlag)(&options.For), "for", "end the fault after this time (default: when it is cleared)")
	c.Flags().Lookup("for").DefValue = ""
	c.RunE = func(c *cobra.Command, nodes []string) error {
		options.Nodes = nodes
		beginChange()
		injected, err := a.manager.AddFault(c.Context(), a.clusterOf(c, nodes[0]), *options)
		for _, f := range injected {
			a.display.Notef("%s: %s. It ends %s.", strings.Join(f.Nodes, ", "), f.Effect, faultEnd(f))
		}
		return err
	}
	return a.withName(c)
}

func (a *app) faultList() *cobra.Command {
	c := a.withName(&cobra.Command{
		Use:   "list",
		Short: "List the faults that are in force in a cluster",
		Example: `
			# List the faults of the cluster "ha"
			kindlike fault list --name ha`,
		Args: nameIsAFlag,
	})
	format := addOutputFlag(c, "table")
	c.RunE = func(c *cobra.Command, _ []string) error {
		faults, err := a.manager.Faults(c.Context(), a.clusterName())
		if err != nil {
			return err
		}
		return printList(a, format, faults, faultHeading, "No faults found.", faultRow)
	}
	return c
}

func (a *app) faultClear() *cobra.Command {
	return a.withName(&cobra.Command{
		Use:   "clear [NODE...]",
		Short: "End all of a cluster's faults, or those that name some nodes",
		Long:  "The command does not wait for the cluster to recover. 'kindlike start cluster' does.",
		Example: `
			# End all faults of the cluster "ha"
			kindlike fault clear --name ha
			# End the faults of one worker
			kindlike fault clear kind-worker`,
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: a.completeNodes,
		RunE: func(c *cobra.Command, nodes []string) error {
			name := a.clusterName()
			if len(nodes) > 0 {
				name = a.clusterOf(c, nodes[0])
			}
			beginChange()
			cleared, err := a.manager.ClearFaults(c.Context(), name, nodes...)
			if err == nil && len(cleared) == 0 {
				a.display.Notef("No faults found.")
			}
			for _, f := range cleared {
				a.display.Notef("Cleared the %s fault on %s.", f.Kind, strings.Join(f.Nodes, ", "))
			}
			return err
		},
	})
}

const faultHeading = "FAULT\tNODES\tEFFECT\tENDS"

func faultRow(f cluster.Fault) string {
	return columns(string(f.Kind), strings.Join(f.Nodes, ", "), f.Effect, faultEnd(f))
}

func faultEnd(f cluster.Fault) string {
	if f.Until.IsZero() {
		return "when cleared"
	}
	return fmt.Sprint("in ", max(0, time.Until(f.Until)).Round(time.Second))
}

// faultRows are the part of 'status' that shows faults.
func faultRows(faults []cluster.Fault) (rows []string) {
	for _, f := range faults {
		rows = append(rows, faultRow(f))
	}
	if len(rows) == 0 {
		return nil
	}
	return slices.Insert(rows, 0, "\n"+faultHeading)
}
