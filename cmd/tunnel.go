package cmd

import (
	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) tunnel() *cobra.Command {
	var options cluster.TunnelOptions
	c := a.withName(&cobra.Command{
		Use:   "tunnel",
		Short: "Open an SSH tunnel from 127.0.0.1 to the API server of a cluster on hosts",
		Long:  "The command prints the tunnel's address, and points the kubeconfig there until you press Ctrl-C.",
		Example: `
			# Reach the cluster "lab" through local port 6443
			kindlike tunnel --name lab --port 6443`,
		Args: nameIsAFlag,
		RunE: func(c *cobra.Command, _ []string) error {
			options.Ready = func(url string) {
				a.noteContext(a.clusterName())
				_ = a.println(url) // The kubeconfig has the address too.
				a.display.Notef("The tunnel is open. Press Ctrl-C to close it.")
			}
			return a.manager.Tunnel(c.Context(), a.clusterName(), options)
		},
	})
	addKubeconfigFlag(c, &options.Kubeconfig)
	c.Flags().IntVar(&options.Port, "port", 0, "the port on 127.0.0.1 (default a free one)")
	return c
}
