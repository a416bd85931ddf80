package load

import (
	"context"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/imageload"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// ToSnapshot copies the loaded images into a draft, and sets saved to them. It loads nothing.
func ToSnapshot(draft imageload.Draft, saved *[]snapshot.Image) Source {
	return func(ctx context.Context, loader *imageload.Loader) (_ []imageload.Loaded, err error) {
		*saved, err = loader.Save(ctx, draft)
		return nil, err
	}
}

// FromSnapshot gives each node the names that it lacks. A name that a node has stays as it is.
func FromSnapshot(images []snapshot.Image, from snapshot.Reader) Source {
	return func(ctx context.Context, loader *imageload.Loader) ([]imageload.Loaded, error) {
		return loader.Restore(ctx, images, from)
	}
}

// Copy gives each target the images that were loaded into every one of some nodes.
func Copy(ctx context.Context, from []node.Node, targets []Load) error {
	source, err := imageload.Connect(ctx, from, "", &progress.Meter{})
	if err != nil {
		return err
	}
	defer source.Close()
	images, err := source.Common(ctx)
	if err != nil || len(images) == 0 {
		return err
	}
	return parallel.UntilError(ctx, targets, func(ctx context.Context, target Load) error {
		_, err := target.Run(ctx, FromSnapshot(images, source), nil)
		return err
	})
}
