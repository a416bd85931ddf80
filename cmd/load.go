package cmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// loading completes a command that loads images.
func (a *app) loading(options *cluster.LoadOptions, c *cobra.Command) *cobra.Command {
	c.Args = cobra.MinimumNArgs(1)
	c.Long += "Nodes get only the layers that they lack. For an image with no tag, such as one given by ID or\n" +
		"digest, the command prints the name to use in pods."
	c.Flags().StringSliceVar(&options.Nodes, "nodes", nil, "the nodes to load into, separated by commas (default all)")
	completeFlag(c, "nodes", a.completeNodeList)
	return a.withName(c)
}

func (a *app) loadDockerImage() *cobra.Command {
	var options cluster.LoadOptions
	return a.loading(&options, &cobra.Command{
		Use:   "docker-image IMAGE...",
		Short: "Load images from Docker or Podman into a cluster's nodes",
		Example: `
			# Load an image that you have built into every node
			kindlike load docker-image app:dev
			# Load two images into one node
			kindlike load docker-image app:dev db:dev --nodes kind-worker`,
		RunE: func(c *cobra.Command, images []string) error {
			return a.printLoaded(a.manager.LoadImages(c.Context(), a.clusterName(), images, options))
		},
	})
}

func (a *app) loadImageArchive() *cobra.Command {
	var options cluster.LoadOptions
	return a.loading(&options, &cobra.Command{
		Use:   "image-archive FILE...",
		Short: "Load images from Docker or OCI archives into a cluster's nodes",
		Long:  "An archive may be compressed.\n",
		Example: `
			# Load the images in a file
			kindlike load image-archive app.tar.gz
			# Load an archive from standard input
			kindlike load image-archive - < app.tar`,
		RunE: func(c *cobra.Command, paths []string) error { return a.loadArchives(c.Context(), paths, options) },
	})
}

func (a *app) loadArchives(ctx context.Context, paths []string, options cluster.LoadOptions) error {
	// A mistake in the last path should not show only after the first archive has loaded.
	archives := make([]io.Reader, len(paths))
	for i, path := range paths {
		if path == "-" {
			if slices.Contains(paths[:i], path) {
				return errors.New("standard input can be read once; give - only once")
			}
			archives[i] = a.stdin
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			return fmt.Errorf("cannot read the archive: %w", err)
		}
		defer file.Close()
		archives[i] = file
	}
	for i, archive := range archives {
		if err := a.printLoaded(a.manager.LoadArchive(ctx, a.clusterName(), archive, options)); err != nil {
			return fmt.Errorf("loading %s: %w", paths[i], err)
		}
	}
	return nil
}

// printLoaded keeps standard output empty, as kind does, unless the user needs to learn a name.
func (a *app) printLoaded(images []cluster.LoadedImage, err error) error {
	for _, image := range images {
		if image.AlreadyThere {
			a.display.Notef("The nodes already have %s", image.Reference)
		} else {
			a.display.Notef("Loaded %s", image.Reference)
		}
		if image.Untagged {
			err = errors.Join(err, a.println(image.Reference))
		}
	}
	return err
}
