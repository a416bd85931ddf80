package cmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

const loadHelp = "Nodes get only the layers that they lack. For an image with no tag, such as one given by ID or digest, " +
	"the name to use in pods is printed."

func (a *app) loadCommand(c *cobra.Command, load func(c *cobra.Command, name string, args []string, options cluster.LoadOptions) error) *cobra.Command {
	var options cluster.LoadOptions
	name := a.addNameFlag(c)
	c.Flags().StringSliceVar(&options.Nodes, "nodes", nil, "the nodes to load into, separated by commas (default all)")
	c.Long, c.Args = c.Short+".\n\n"+loadHelp, cobra.MinimumNArgs(1)
	c.RunE = func(c *cobra.Command, args []string) error { return load(c, name.value(), args, options) }
	return c
}

func (a *app) loadDockerImage() *cobra.Command {
	return a.loadCommand(&cobra.Command{Use: "docker-image IMAGE...", Short: "Load images from the cluster's engine into nodes"},
		func(c *cobra.Command, name string, images []string, options cluster.LoadOptions) error {
			return a.printLoaded(a.manager.LoadImages(c.Context(), name, images, options))
		})
}

func (a *app) loadImageArchive() *cobra.Command {
	return a.loadCommand(&cobra.Command{Use: "image-archive FILE...", Short: "Load Docker or OCI archives, compressed or not, into nodes; - is standard input"},
		func(c *cobra.Command, name string, paths []string, options cluster.LoadOptions) error {
			// A slip in the last path should not show only after the first has loaded.
			archives := make([]io.Reader, len(paths))
			for i, path := range paths {
				if archives[i] = a.stdin; path == "-" && slices.Index(paths, path) < i {
					return errors.New("standard input can be read once; give - only once")
				} else if path == "-" {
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
				if err := a.printLoaded(a.manager.LoadArchive(c.Context(), name, archive, options)); err != nil {
					return fmt.Errorf("loading %s: %w", paths[i], err)
				}
			}
			return nil
		})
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
			_, printErr := fmt.Fprintln(a.stdout, image.Reference)
			err = errors.Join(err, printErr)
		}
	}
	return err
}
