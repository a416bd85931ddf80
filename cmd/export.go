package cmd

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

func (a *app) exportKubeconfig() *cobra.Command {
	var options cluster.ExportOptions
	c := &cobra.Command{Use: "kubeconfig", Short: "Add a cluster to the kubeconfig, and make it the current context", Args: cobra.NoArgs}
	name := a.addNameFlag(c)
	addKubeconfigFlag(c, &options.Kubeconfig)
	addInternalFlag(c, &options.Internal)
	c.RunE = func(c *cobra.Command, _ []string) error {
		if err := a.manager.ExportKubeconfig(c.Context(), name.value(), options); err != nil {
			return err
		}
		a.noteContext(name.value())
		return nil
	}
	return c
}

func (a *app) exportLogs() *cobra.Command {
	c := &cobra.Command{
		Use:   "logs [DIRECTORY]",
		Short: "Save a cluster's logs, even a broken one's, and print the directory",
		Args:  cobra.MaximumNArgs(1),
	}
	name := a.addNameFlag(c)
	c.RunE = func(c *cobra.Command, args []string) error {
		var options cluster.LogsOptions
		if len(args) > 0 {
			options.Dir = args[0]
		}
		dir, err := a.manager.ExportLogs(c.Context(), name.value(), options)
		if err != nil {
			return err
		}
		where, err := a.manager.ProviderOf(name.value())
		if err != nil {
			return err
		}
		mode := os.FileMode(0o644)
		if where == config.SSHProvider {
			mode = 0o600
		}
		if err := os.WriteFile(filepath.Join(dir, "kind-version.txt"), fmt.Appendln(nil, a.versionLine()), mode); err != nil {
			return err
		}
		a.display.Notef("Exported logs for cluster %q to:", name.value())
		_, err = fmt.Fprintln(a.stdout, dir)
		return err
	}
	return c
}
