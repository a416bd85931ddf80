package cmd

import (
	"errors"
	"fmt"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) prune() *cobra.Command {
	var options cluster.PruneOptions
	c := &cobra.Command{
		Use:   "prune",
		Short: "Remove old node images, cached bundles and leftovers, and list them",
		Long: "Remove the node images and bundles that this version would not use, downloads unused for 30 days, and what killed runs have left.\n\n" +
			"Clusters, registries, images that a container has, and images that you have named are never removed.",
		Args: cobra.NoArgs,
	}
	c.Flags().BoolVar(&options.DryRun, "dry-run", false, "only list them")
	c.Flags().BoolVar(&options.All, "all", false, "also remove the unused node images and the cache that the next cluster would take")
	format := addOutputFlag(c, "table")
	c.RunE = func(c *cobra.Command, _ []string) error {
		pruned, err := a.manager.Prune(c.Context(), options)
		if err != nil && len(pruned) == 0 {
			return err
		}
		err = errors.Join(err, printTable(a, format, pruned, "KIND\tSIZE\tNAME", "There is nothing to prune.", func(p cluster.Pruned) string {
			size := "-"
			if p.Size > 0 {
				size = units.HumanSizeWithPrecision(float64(p.Size), 3)
			}
			return fmt.Sprintf("%s\t%s\t%s", p.Kind, size, p.Name)
		}))
		if len(pruned) > 0 && options.DryRun {
			a.display.Notef("Without --dry-run, these would be removed.")
		} else if len(pruned) > 0 {
			a.display.Notef("These were removed.")
		}
		return err
	}
	return c
}
