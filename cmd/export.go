package cmd

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) exportKubeconfig() *cobra.Command {
	var options cluster.ExportOptions
	c := a.withName(&cobra.Command{
		Use:   "kubeconfig",
		Short: "Add a cluster to the kubeconfig, and make it kubectl's current context",
		Example: `
			# Point kubectl at the cluster "dev"
			kindlike export kubeconfig --name dev`,
		Args: cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			if err := a.manager.ExportKubeconfig(c.Context(), a.clusterName(), options); err != nil {
				return err
			}
			a.noteContext(a.clusterName())
			return nil
		},
	})
	addKubeconfigFlag(c, &options.Kubeconfig)
	addInternalFlag(c, &options.Internal)
	return c
}

func (a *app) exportLogs() *cobra.Command {
	return a.withName(&cobra.Command{
		Use:   "logs [DIRECTORY]",
		Short: "Save a cluster's logs in a directory, and print the directory's path",
		Long:  "The cluster may be broken. Keys, tokens and passwords are left out. The default is a temporary directory.",
		Example: `
			# Save the logs of the cluster "dev" in ./logs
			kindlike export logs ./logs --name dev`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			dir, err := a.manager.ExportLogs(c.Context(), a.clusterName(), cluster.LogsOptions{Dir: cmp.Or(args...)})
			if err != nil {
				return err
			}
			if err := a.writeVersionFile(dir); err != nil {
				return err
			}
			a.display.Notef("Exported logs for cluster %q to:", a.clusterName())
			return a.println(dir)
		},
	})
}

// writeVersionFile makes the file as private as the logs beside it.
func (a *app) writeVersionFile(dir string) error {
	capabilities, err := a.capabilitiesOf(a.clusterName())
	if err != nil {
		return err
	}
	mode := os.FileMode(0o600)
	if capabilities.ProvisionsMachines {
		mode = 0o644
	}
	return os.WriteFile(filepath.Join(dir, "kind-version.txt"), fmt.Appendln(nil, a.versionLine()), mode)
}
