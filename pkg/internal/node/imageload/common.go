package imageload

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"

	"github.com/kindlike/kindlike/pkg/internal/snapshot"
)

// Common returns the images that were loaded into every one of the nodes, as the same image under the same name.
// The loader is the [snapshot.Reader] of their blobs, so that other nodes can be given them.
func (l *Loader) Common(ctx context.Context) (common []snapshot.Image, err error) {
	first := l.stores[0]
	records, err := first.loaded(ctx)
	for _, s := range l.stores[1:] {
		if err != nil || len(records) == 0 {
			break
		}
		var others []images.Image
		others, err = s.loaded(ctx)
		records = sharedWith(records, others)
	}
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		described, err := describeImage(first.scope(ctx), first.client.ContentStore(), record)
		if err != nil {
			return nil, fmt.Errorf("node %s: reading image %s: %w", first.node.Name(), record.Name, err)
		}
		common = append(common, described)
	}
	return common, nil
}

func sharedWith(records, others []images.Image) []images.Image {
	targets := map[string]digest.Digest{}
	for _, other := range others {
		targets[other.Name] = other.Target.Digest
	}
	return slices.DeleteFunc(records, func(r images.Image) bool { return targets[r.Name] != r.Target.Digest })
}

// ReadBlob reads from the first node.
func (l *Loader) ReadBlob(ctx context.Context, blob snapshot.Blob, w io.Writer) error {
	return l.stores[0].ReadBlob(ctx, blob, w)
}
