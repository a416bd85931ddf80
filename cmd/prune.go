package cmd

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (a *app) prune() *cobra.Command {
	var options cluster.PruneOptions
	c := &cobra.Command{
		Use:   "prune",
		Short: "Free disk space by removing old node images, cached bundles and leftovers",
		Long: `Prune removes the node images and bundles that this version would not use, downloads that have not
			been used for 30 days, and the leftovers of killed commands. It removes the image cache if no cluster
			uses it, and nothing has been pulled through it for 30 days.

			Clusters, local registries, images that a container uses, and images that you have named are never removed.`,
		Example: `
			# List what would be removed
			kindlike prune --dry-run
			# Remove every unused node image, and empty the cache
			kindlike prune --all`,
		Args: cobra.NoArgs,
	}
	c.Flags().BoolVar(&options.DryRun, "dry-run", false, "list what would be removed, and remove nothing")
	c.Flags().BoolVar(&options.All, "all", false, "also remove the unused images and caches that a new cluster would use")
	format := addOutputFlag(c, "table")
	c.RunE = func(c *cobra.Command, _ []string) error {
		pruned, err := a.manager.Prune(c.Context(), options)
		if err != nil && len(pruned) == 0 {
			return err
		}
		printErr := printList(a, format, pruned, "KIND\tSIZE\tNAME", "There is nothing to prune.", prunedRow)
		if len(pruned) > 0 && options.DryRun {
			a.display.Notef("Without --dry-run, these would be removed.")
		} else if len(pruned) > 0 {
			a.display.Notef("These were removed.")
		}
		return errors.Join(err, printErr)
	}
	return c
}

func prunedRow(p cluster.Pruned) string {
	size := "-"
	if p.Size > 0 {
		size = humanSize(p.Size)
	}
	return columns(p.Kind, size, p.Name)
}
