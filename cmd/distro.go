package cmd

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/config"
)

// distroFlags overrule the config file.
type distroFlags struct {
	name, binary string
	noTuning     bool
}

func addDistroFlags(c *cobra.Command, force *bool) *distroFlags {
	f := &distroFlags{}
	c.Flags().StringVar(&f.name, "distro", "", "the distribution: kubeadm (the default), k0s, or k3s, which is experimental")
	c.Flags().StringVar(&f.binary, "distro-binary", "", "the k0s or k3s program to use, instead of downloading the release")
	c.Flags().BoolVar(&f.noTuning, "no-tuning", false, "keep the distribution's own defaults where kindlike has quicker ones, to test Kubernetes itself")
	c.Flags().BoolVar(force, "force", false, "wipe a k0s that kindlike did not install, and its data, off new hosts")
	return f
}

func (f *distroFlags) applyTo(desired *config.Cluster) error {
	desired.Distro, desired.DistroBinary = cmp.Or(config.Distro(f.name), desired.Distro), cmp.Or(f.binary, desired.DistroBinary)
	desired.NoTuning = desired.NoTuning || f.noTuning
	return nil
}
