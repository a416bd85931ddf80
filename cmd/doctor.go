package cmd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

func (a *app) doctor() *cobra.Command {
	var (
		configFile string
		provider   config.Provider
	)
	c := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can hold a cluster, and say how to mend what it cannot",
		Long: "Check the engine, cgroups, inotify, open files, disk, memory, subnets and proxies, for one more cluster beside those that run.\n\n" +
			"The exit status is 1 if there is a problem. A warning is not one.",
		Example: "  kindlike doctor\n  kindlike doctor --control-planes 3 --workers 10",
		Args:    cobra.NoArgs,
	}
	addConfigFlag(c, &configFile)
	addEngineFlag(c, &provider)
	size, format := addSizeFlags(c), addOutputFlag(c, "table")
	c.RunE = func(c *cobra.Command, _ []string) error {
		desired, err := a.loadConfig(configFile, &nameFlag{})
		if err != nil {
			return err
		}
		if provider != "" {
			desired.Provider = provider
		}
		if err := size.applyTo(desired); err != nil {
			return err
		}
		findings, err := a.manager.Doctor(c.Context(), desired)
		if err != nil {
			return err
		}
		err = printTable(a, format, findings, "CHECK\tRESULT\tDETAIL", "", func(f cluster.Finding) string {
			text := f.Detail
			if f.Remedy != "" {
				text += "\n-> " + strings.ReplaceAll(f.Remedy, "\n", "\n   ")
			}
			return fmt.Sprintf("%s\t%s\t%s", f.Check, f.Verdict, strings.ReplaceAll(text, "\n", "\n\t\t"))
		})
		if err == nil && slices.ContainsFunc(findings, func(f cluster.Finding) bool { return f.Verdict == cluster.VerdictProblem }) {
			// The output has said why.
			return &cluster.ExitError{Code: 1}
		}
		return err
	}
	return c
}
