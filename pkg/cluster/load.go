package cluster

import (
	"context"
	"io"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/load"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// LoadOptions say where to load images.
type LoadOptions struct {
	// Nodes are the names of the nodes to load into. Empty means all.
	Nodes []string
}

// LoadedImage is an image that the nodes now have.
type LoadedImage struct {
	// Reference is the name by which pods can use it.
	Reference string
	// Untagged is set if the image came with no tag, so that Reference is a digest or was made up.
	Untagged bool
	// AlreadyThere is set if every node had it, and nothing was sent.
	AlreadyThere bool
}

// LoadImages copies images from the cluster's engine into its nodes.
// They are named by tag, ID or digest, and never pulled.
func (m *Manager) LoadImages(
	ctx context.Context, name string, images []string, options LoadOptions,
) ([]LoadedImage, error) {
	return m.load(ctx, name, options, func(p provider.Provider) load.Source { return load.FromEngine(p, images) })
}

// LoadArchive copies the images in a Docker or OCI archive, compressed or not, into a cluster's nodes.
// It reads the archive once.
func (m *Manager) LoadArchive(
	ctx context.Context, name string, archive io.Reader, options LoadOptions,
) ([]LoadedImage, error) {
	return m.load(ctx, name, options, func(provider.Provider) load.Source { return load.FromArchive(archive) })
}

func (m *Manager) load(
	ctx context.Context, name string, options LoadOptions, source func(provider.Provider) load.Source,
) (images []LoadedImage, err error) {
	err = m.with(ctx, call{name: name}, func(cluster *lifecycle.Cluster) error {
		loaded, err := cluster.Load(ctx, options.Nodes, source)
		for _, image := range loaded {
			images = append(images,
				LoadedImage{Reference: image.Reference, Untagged: image.Untagged, AlreadyThere: image.AlreadyThere})
		}
		return err
	})
	return images, err
}
