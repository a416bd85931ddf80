package cmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/internal/interruptible"
	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

// configFlags name a config file, and override what the file says. Flags that a command lacks change nothing.
type configFlags struct {
	file                           string
	provider, distro, distroBinary string
	noTuning                       bool
	controlPlaneHosts, workerHosts []string
	controlPlanes, workers         int
	resources                      config.Resources
	environment                    environmentFlags
}

func (f *configFlags) addFileFlag(c *cobra.Command) {
	c.Flags().StringVar(&f.file, "config", "", "a config file in kindlike's or kind's format; - reads standard input")
}

func (f *configFlags) addSizeFlags(c *cobra.Command) {
	c.Flags().IntVar(&f.controlPlanes, "control-planes", 1, "the number of control planes")
	c.Flags().IntVar(&f.workers, "workers", 0, "the number of workers")
}

// addCreateFlags adds the flags that 'create cluster' and 'apply' share.
func (a *app) addCreateFlags(c *cobra.Command, f *configFlags, options *cluster.CreateOptions) {
	flags := c.Flags()
	f.addFileFlag(c)
	f.environment.addTo(c)
	addResourceFlags(c, &f.resources, "every node")
	addChoiceFlag(c, &f.provider, "provider", "where the nodes run: %s "+defaultProvider, cluster.Providers()...)
	flags.StringArrayVar(&f.controlPlaneHosts, "control-plane-host", nil,
		"install a control plane over SSH on `[user@]host[:port]`; repeatable")
	flags.StringArrayVar(&f.workerHosts, "worker-host", nil,
		"install a worker over SSH on `[user@]host[:port]`; repeatable")
	addChoiceFlag(c, &f.distro, "distro",
		"the Kubernetes distribution: %s (default kubeadm; k3s is experimental)", config.Distros()...)
	flags.StringVar(&f.distroBinary, "distro-binary", "", "the k0s or k3s binary to use, instead of downloading one")
	flags.BoolVar(&f.noTuning, "no-tuning", false, "keep the distribution's defaults where kindlike has faster ones")
	flags.BoolVar(&options.Force, "force", false, "wipe a k0s that kindlike did not install, and its data, off new hosts")
	flags.StringVar(&options.Image, "image", "", "the image for every node: one of kindlike's, or one of kind's")
	flags.BoolVar(&a.dryRun, "dry-run", false, "print the steps, and change nothing; -v 2 adds the rendered configs")
	addNewNodeFlags(c, &options.InstallPackages, &options.Retain)
	addVersionAndSourceFlags(c, &options.KubernetesVersion, &options.Source)
	addKubeconfigFlag(c, &options.Kubeconfig)
	addTimeoutFlag(c, &options.Timeout)
	a.addTimingsFlag(c)
}

// loadConfig reads --config, and applies the other flags to it.
func (a *app) loadConfig(c *cobra.Command, f *configFlags, timeout time.Duration) (*config.Cluster, error) {
	silent := fmt.Errorf("--config %s has not ended after %v; check the command that writes it", f.file, timeout)
	ctx, cancel := context.WithTimeoutCause(c.Context(), timeout, silent)
	defer cancel()
	desired, err := interruptible.Get(ctx, func() (*config.Cluster, error) {
		switch f.file {
		case "":
			return &config.Cluster{}, nil
		case "-":
			return config.Parse(a.stdin, "<stdin>")
		}
		return config.Load(f.file)
	})
	if err != nil {
		return nil, err
	}
	desired.Name = cmp.Or(a.givenName(), desired.Name, config.DefaultName)
	desired.Distro = cmp.Or(config.Distro(f.distro), desired.Distro)
	desired.DistroBinary = cmp.Or(f.distroBinary, desired.DistroBinary)
	desired.NoTuning = desired.NoTuning || f.noTuning
	if err := f.applyProvider(desired); err != nil {
		return nil, err
	}
	if err := f.applySize(c, desired); err != nil {
		return nil, err
	}
	applyResources(desired, f.resources)
	return desired, f.environment.applyTo(desired)
}

func (f *configFlags) applyProvider(desired *config.Cluster) error {
	hosts := slices.Concat(f.controlPlaneHosts, f.workerHosts)
	if len(hosts) > 0 && len(desired.Nodes) > 0 {
		return nodesListedTwice("--control-plane-host and --worker-host")
	}
	for i, host := range hosts {
		role := config.Worker
		if i < len(f.controlPlaneHosts) {
			role = config.ControlPlane
		}
		if err := desired.AddHost(role, host); err != nil {
			return err
		}
	}
	desired.Provider = cmp.Or(config.Provider(f.provider), desired.Provider)
	// Later, an unknown provider would be blamed on the config file's line.
	_, err := cluster.CapabilitiesOf(config.Provider(f.provider))
	return err
}

func (f *configFlags) applySize(c *cobra.Command, desired *config.Cluster) error {
	flag := "workers"
	if !c.Flags().Changed(flag) {
		flag = "control-planes"
	}
	switch {
	case !c.Flags().Changed(flag):
		return nil
	case needsHosts(desired.Provider):
		return fmt.Errorf("--%s is not supported with --provider %s; "+
			"name each host with --control-plane-host or --worker-host", flag, desired.Provider)
	case len(desired.Nodes) > 0:
		return nodesListedTwice("--control-planes and --workers")
	case f.controlPlanes < 1:
		return fmt.Errorf("--control-planes is %d; a cluster needs at least 1", f.controlPlanes)
	case f.workers < 0:
		return fmt.Errorf("--workers is %d; give 0 or more", f.workers)
	case f.workers > config.MaxNodes-f.controlPlanes:
		return fmt.Errorf("--control-planes and --workers ask for too many nodes; the limit is %d", config.MaxNodes)
	}
	desired.Nodes = slices.Concat(
		slices.Repeat([]config.Node{{Role: config.ControlPlane}}, f.controlPlanes),
		slices.Repeat([]config.Node{{Role: config.Worker}}, f.workers))
	return nil
}

func nodesListedTwice(flags string) error {
	return fmt.Errorf("the config file lists the nodes already; leave out %s, or the file's 'nodes'", flags)
}
