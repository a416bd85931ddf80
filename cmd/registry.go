package cmd

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) getRegistries() *cobra.Command {
	c := &cobra.Command{
		Use:   "registries",
		Short: "List the local registries and the image cache, which clusters share",
		Example: `
			# Show each registry's state, and the clusters that use it
			kindlike get registries -o wide`,
		Args: cobra.NoArgs,
	}
	format := addOutputFlag(c, "name", wideFormat)
	c.RunE = func(c *cobra.Command, _ []string) error {
		registries, err := a.manager.Registries(c.Context())
		if err != nil {
			return err
		}
		const none = "No registries found; 'kindlike create cluster --registry' makes one."
		if format.chosen == wideFormat {
			return printList(a, format, registries, "NAME\tPROVIDER\tSTATE\tSIZE\tLIMIT\tCLUSTERS", none, registryRow)
		}
		return printList(a, format, registries, "", none, func(r cluster.Registry) string { return r.Host })
	}
	return c
}

func registryRow(r cluster.Registry) string {
	size, limit := "-", "-"
	if r.Cache != nil && r.Cache.Limit > 0 {
		size, limit = units.BytesSize(float64(r.Cache.Size)), units.BytesSize(float64(r.Cache.Limit))
	}
	return columns(r.Host, string(r.Provider), r.State, size, limit, cmp.Or(strings.Join(r.Clusters, ","), "-"))
}

func (a *app) deleteRegistry() *cobra.Command {
	var options cluster.DeleteRegistryOptions
	c := &cobra.Command{
		Use:   "registry [PORT | " + cluster.ImageCacheName + "]",
		Short: "Delete a local registry or the image cache, and the images in it",
		Long:  "PORT defaults to 5001, and may be written as localhost:PORT.",
		Example: `
			# Delete the registry at localhost:5001
			kindlike delete registry
			# Delete the image cache
			kindlike delete registry kindlike-image-cache`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			if len(args) > 0 && args[0] == cluster.ImageCacheName {
				return a.manager.DeleteImageCache(c.Context(), options)
			}
			var port portFlag
			if len(args) > 0 {
				if err := port.Set(strings.TrimPrefix(args[0], "localhost:")); err != nil {
					return fmt.Errorf("%q is not a registry; %w, or a line of 'kindlike get registries'", args[0], err)
				}
			}
			return a.manager.DeleteRegistry(c.Context(), int32(port), options)
		},
	}
	c.Flags().BoolVar(&options.Force, "force", false, "delete the registry even if clusters use it")
	return c
}
