package cmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) buildNodeImage() *cobra.Command {
	var options cluster.BuildOptions
	c := &cobra.Command{
		Use:   "node-image",
		Short: "Build a node image, and print its name",
		Long: "Build a node image, and print its name. An image that is up to date is not built again.\n\n" +
			"'create cluster' does this by itself on first use.",
		Example: "  kindlike build node-image --kubernetes-version 1.34 --source packages --image example/node:1.34",
		Args:    cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			image, err := a.manager.BuildNodeImage(c.Context(), options)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(a.stdout, image)
			return err
		},
	}
	addVersionAndSourceFlags(c, &options.KubernetesVersion, &options.Source)
	c.Flags().StringVar(&options.Image, "image", "", "a name to give the image")
	c.Flags().StringVar(&options.Arch, "arch", "", "amd64 or arm64 (default the engine's)")
	addEngineFlag(c, &options.Provider)
	return c
}

func (a *app) buildBundle() *cobra.Command {
	var options cluster.BundleOptions
	c := &cobra.Command{
		Use:     "bundle DIRECTORY",
		Short:   "Put all that nodes need in a directory, to use as --source where there is no network",
		Example: "  kindlike build bundle ./k8s-1.34 --kubernetes-version 1.34 --arch arm64",
		Args:    cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			if err := a.manager.BuildBundle(c.Context(), args[0], options); err != nil {
				return err
			}
			_, err := fmt.Fprintln(a.stdout, args[0])
			return err
		},
	}
	addVersionAndSourceFlags(c, &options.KubernetesVersion, &options.Source)
	c.Flags().StringVar(&options.Arch, "arch", "", "amd64 or arm64 (default this machine's)")
	return c
}
