package load

import (
	"context"

	"github.com/kindlike/kindlike/pkg/internal/node/imageload"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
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
