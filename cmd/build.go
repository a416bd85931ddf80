package cmd

import (
	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) buildNodeImage() *cobra.Command {
	var options cluster.BuildOptions
	c := &cobra.Command{
		Use:   "node-image",
		Short: "Build a node image, and print its name",
		Long:  "An image that is up to date is not built again. 'create cluster' builds a missing image by itself.",
		Example: `
			# Build an image of Kubernetes 1.34 from packages, and name the image
			kindlike build node-image --kubernetes-version 1.34 --source packages --image example/node:1.34`,
		Args: cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			image, err := a.manager.BuildNodeImage(c.Context(), options)
			if err != nil {
				return err
			}
			return a.println(image)
		},
	}
	addVersionAndSourceFlags(c, &options.KubernetesVersion, &options.Source)
	c.Flags().StringVar(&options.Image, "image", "", "a name to give the image")
	addChoiceFlag(c, &options.Arch, "arch", "the CPU architecture: %s (default the engine's)", "amd64", "arm64")
	addTrustedCAFlag(c, &options.TrustedCAs, "downloads")
	addEngineFlag(c, (*string)(&options.Provider))
	return c
}

func (a *app) buildBundle() *cobra.Command {
	var options cluster.BundleOptions
	c := &cobra.Command{
		Use:   "bundle DIRECTORY",
		Short: "Save the binaries and images that nodes need in a directory, for use offline",
		Long:  "The directory must be empty or missing. Copy it to a machine with no network, and pass it as --source.",
		Example: `
			# Bundle Kubernetes 1.34 for ARM nodes
			kindlike build bundle ./k8s-1.34 --kubernetes-version 1.34 --arch arm64`,
		Args: cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			if err := a.manager.BuildBundle(c.Context(), args[0], options); err != nil {
				return err
			}
			return a.println(args[0])
		},
	}
	addVersionAndSourceFlags(c, &options.KubernetesVersion, &options.Source)
	addChoiceFlag(c, &options.Arch, "arch", "the CPU architecture: %s (default this machine's)", "amd64", "arm64")
	addAddonFlag(c, &options.Addons, "also save")
	addTrustedCAFlag(c, &options.TrustedCAs, "downloads")
	return c
}
