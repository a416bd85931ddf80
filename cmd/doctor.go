package cmd

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) doctor() *cobra.Command {
	var flags configFlags
	c := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run a cluster, and explain how to fix any problem",
		Long: `Doctor checks the container engine, cgroups, inotify, open files, disk, memory, subnets and proxies,
			for one more cluster beside those that are running.

			The exit status is 1 if there is a problem. Warnings do not change the exit status.`,
		Example: `
			# Check for a cluster with one node
			kindlike doctor
			# Check for a large cluster
			kindlike doctor --control-planes 3 --workers 10`,
		Args: cobra.NoArgs,
	}
	flags.addFileFlag(c)
	flags.addSizeFlags(c)
	addEngineFlag(c, &flags.provider)
	format := addOutputFlag(c, "table")
	c.RunE = func(c *cobra.Command, _ []string) error {
		desired, err := a.loadConfig(c, &flags, cluster.DefaultTimeout)
		if err != nil {
			return err
		}
		findings, err := a.manager.Doctor(c.Context(), desired)
		if err != nil {
			return err
		}
		err = printList(a, format, findings, "CHECK\tRESULT\tDETAIL", "", findingRow)
		isProblem := func(f cluster.Finding) bool { return f.Verdict == cluster.VerdictProblem }
		if err == nil && slices.ContainsFunc(findings, isProblem) {
			return errAlreadyExplained
		}
		return err
	}
	return c
}

func findingRow(f cluster.Finding) string {
	text := f.Detail
	if f.Remedy != "" {
		text += "\n-> " + strings.ReplaceAll(f.Remedy, "\n", "\n   ")
	}
	return columns(f.Check, string(f.Verdict), strings.ReplaceAll(text, "\n", "\n\t\t"))
}
