package imageload

import (
	"context"
	"fmt"
	"io"

	"github.com/containerd/errdefs"

	"github.com/kindlike/kindlike/pkg/internal/snapshot"
)

// Spread copies an image from a node into which it was loaded to those that lack its name.
// It reports whether all the nodes have the name afterwards.
func (l *Loader) Spread(ctx context.Context, name string) (everywhere bool, err error) {
	lacking, err := l.lacking(ctx, name)
	if err != nil || len(lacking) == 0 {
		return err == nil, err
	}
	for _, s := range l.stores {
		record, err := s.client.ImageService().Get(s.scope(ctx), name)
		// A pull does not keep the layers as they came.
		if errdefs.IsNotFound(err) || (err == nil && !wasLoaded(record)) {
			continue
		}
		var img snapshot.Image
		if err == nil {
			img, err = describeImage(s.scope(ctx), s.client.ContentStore(), record)
		}
		if err != nil {
			return false, fmt.Errorf("node %s: reading image %s: %w", s.node.Name(), name, err)
		}
		_, err = l.Restore(ctx, []snapshot.Image{img}, s)
		return err == nil, err
	}
	return false, nil
}

// ReadBlob makes a node a [snapshot.Reader]. The containerd that takes a blob checks its digest.
func (s *store) ReadBlob(ctx context.Context, blob snapshot.Blob, w io.Writer) error {
	if err := copyBlob(s.scope(ctx), s.client.ContentStore(), blob, w); err != nil {
		return fmt.Errorf("node %s: %w", s.node.Name(), err)
	}
	return nil
}
