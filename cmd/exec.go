package cmd

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) exec() *cobra.Command {
	return &cobra.Command{
		Use:   "exec NODE [-- COMMAND...]",
		Short: "Run a command on a node, or open a shell on a node",
		Long:  "The command runs as root, and kindlike exits with the command's exit status.",
		Example: `
			# Open a shell on a worker
			kindlike exec kind-worker
			# List the containers on a control plane
			kindlike exec kind-control-plane -- crictl ps`,
		Args: func(c *cobra.Command, args []string) error {
			// Without the dashes, the command's own -q or -v would be taken as ours.
			if dashes := c.ArgsLenAtDash(); dashes == 1 || (dashes < 0 && len(args) == 1) {
				return nil
			}
			return errors.New("name one node, and put any command after '--', as in 'kindlike exec kind-worker -- ls'")
		},
		ValidArgsFunction: func(c *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return a.kubernetesNodes(c, ""), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(c *cobra.Command, args []string) error {
			command := cluster.Command{Args: args[1:], Stdin: a.stdin, Stdout: a.stdout, Stderr: a.stderr}
			return a.manager.Exec(c.Context(), args[0], command)
		},
	}
}
