package cmd

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

// hostFlags choose the provider, and can stand in for a config's nodes.
type hostFlags struct {
	provider               string
	controlPlanes, workers []string
}

func addHostFlags(c *cobra.Command) *hostFlags {
	f := &hostFlags{}
	c.Flags().StringVar(&f.provider, "provider", "", "docker, podman or ssh (default the config's, or $KIND_EXPERIMENTAL_PROVIDER, or docker)")
	c.Flags().StringArrayVar(&f.controlPlanes, "control-plane-host", nil, "[user@]host[:port] of a control plane; repeatable, and implies --provider ssh")
	c.Flags().StringArrayVar(&f.workers, "worker-host", nil, "[user@]host[:port] of a worker; repeatable")
	return f
}

func addInstallPackagesFlag(c *cobra.Command, install *bool) {
	c.Flags().BoolVar(install, "install-packages", false, "install the programs that new hosts lack, with apt-get or dnf")
}

func (f *hostFlags) applyTo(desired *config.Cluster) error {
	if len(f.controlPlanes)+len(f.workers) > 0 {
		if len(desired.Nodes) > 0 {
			return errors.New("the config file lists the nodes already; leave out --control-plane-host and --worker-host, or the file's 'nodes'")
		}
		desired.Provider = config.SSHProvider
	}
	if f.provider != "" {
		desired.Provider = config.Provider(f.provider)
	}
	for i, host := range append(f.controlPlanes, f.workers...) {
		parsed, err := config.ParseSSH(host)
		if err != nil {
			return err
		}
		role := config.ControlPlane
		if i >= len(f.controlPlanes) {
			role = config.Worker
		}
		desired.Nodes = append(desired.Nodes, config.Node{Role: role, SSH: parsed})
	}
	return nil
}

func (a *app) tunnel() *cobra.Command {
	var options cluster.TunnelOptions
	c := &cobra.Command{
		Use:   "tunnel",
		Short: "Serve the API of a cluster on hosts on loopback, until interrupted",
		Long:  "Serve the API of a cluster on hosts on loopback, over SSH, until interrupted.\nIt prints the address, and points the kubeconfig there meanwhile.",
		Args:  nameIsAFlag,
	}
	name := a.addNameFlag(c)
	addKubeconfigFlag(c, &options.Kubeconfig)
	c.Flags().IntVar(&options.Port, "port", 0, "the port on 127.0.0.1 (default a free one)")
	c.RunE = func(c *cobra.Command, _ []string) error {
		options.Ready = func(url string) {
			a.noteContext(name.value())
			_, _ = fmt.Fprintln(a.stdout, url) // The kubeconfig has it too.
			a.display.Notef("The tunnel is open. Press Ctrl-C to close it.")
		}
		return a.manager.Tunnel(c.Context(), name.value(), options)
	}
	return c
}
