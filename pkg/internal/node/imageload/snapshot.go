package imageload

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kindlike/kindlike/pkg/internal/snapshot"
)

// Draft takes the blobs of a snapshot, as a [*snapshot.Draft] does.
type Draft interface {
	snapshot.Writer
	Has(snapshot.Blob) bool
}

// Save copies the images that were loaded into any of the nodes, and returns them by name.
// Where a name stands for different images, the first node that has the name decides.
func (l *Loader) Save(ctx context.Context, draft Draft) ([]snapshot.Image, error) {
	saved := map[string]snapshot.Image{}
	for _, s := range l.stores {
		records, err := s.loaded(ctx)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			if _, done := saved[record.Name]; done {
				continue
			}
			saved[record.Name], err = saveImage(s.scope(ctx), s.client.ContentStore(), record, draft)
			if err != nil {
				return nil, fmt.Errorf("node %s: saving image %s: %w", s.node.Name(), record.Name, err)
			}
		}
	}
	byName := func(a, b snapshot.Image) int { return strings.Compare(a.Name, b.Name) }
	return slices.SortedFunc(maps.Values(saved), byName), nil
}

func (s *store) loaded(ctx context.Context) ([]images.Image, error) {
	records, err := s.client.ImageService().List(s.scope(ctx), fmt.Sprintf("labels.%q", sourceLabel))
	if err != nil {
		return nil, fmt.Errorf("node %s: listing images: %w", s.node.Name(), err)
	}
	return slices.DeleteFunc(records, func(record images.Image) bool { return !wasLoaded(record) }), nil
}

// wasLoaded is false for a name that a pull has moved since, and for the CRI's own name for an image's ID.
func wasLoaded(record images.Image) bool {
	return strings.HasSuffix(record.Labels[sourceLabel], " "+record.Target.Digest.String()) &&
		!strings.HasPrefix(record.Name, "sha256:")
}

func describeImage(ctx context.Context, from content.Provider, record images.Image) (snapshot.Image, error) {
	described := snapshot.Image{Name: record.Name, MediaType: record.Target.MediaType}
	described.Manifest = snapshot.Blob{Digest: record.Target.Digest, Size: record.Target.Size}
	children, err := images.Children(ctx, from, record.Target)
	for _, each := range children {
		described.Blobs = append(described.Blobs, snapshot.Blob{Digest: each.Digest, Size: each.Size})
	}
	return described, err
}

func saveImage(ctx context.Context, from content.Provider, record images.Image, to Draft) (snapshot.Image, error) {
	described, err := describeImage(ctx, from, record)
	if err != nil {
		return snapshot.Image{}, err
	}
	for _, blob := range append([]snapshot.Blob{described.Manifest}, described.Blobs...) {
		if to.Has(blob) {
			continue
		}
		if _, err := to.WriteBlob(ctx, func(w io.Writer) error { return copyBlob(ctx, from, blob, w) }); err != nil {
			return snapshot.Image{}, err
		}
	}
	return described, nil
}

func copyBlob(ctx context.Context, from content.Provider, blob snapshot.Blob, w io.Writer) error {
	const remedy = "remove the image from the node with 'crictl rmi', and load it again"
	stored, err := from.ReaderAt(ctx, ocispec.Descriptor{Digest: blob.Digest, Size: blob.Size})
	if errdefs.IsNotFound(err) {
		return fmt.Errorf("containerd no longer has blob %s; %s", blob.Digest, remedy)
	}
	if err != nil {
		return err
	}
	defer stored.Close()
	verifier := blob.Digest.Verifier()
	_, err = io.Copy(io.MultiWriter(w, verifier), content.NewReader(stored))
	if err == nil && !verifier.Verified() {
		return fmt.Errorf("blob %s is damaged in containerd; %s", blob.Digest, remedy)
	}
	return err
}

// Restore loads each of a snapshot's images into the nodes that lack its name.
func (l *Loader) Restore(ctx context.Context, all []snapshot.Image, from snapshot.Reader) ([]Loaded, error) {
	// Images that the same nodes lack go in one archive.
	type batch struct {
		stores []*store
		images []snapshot.Image
	}
	var batches []batch
	var loaded []Loaded
	for _, img := range all {
		lacking, err := l.lacking(ctx, img.Name)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(batches, func(b batch) bool { return slices.Equal(b.stores, lacking) })
		switch {
		case len(lacking) == 0:
			loaded = append(loaded, Loaded{Reference: img.Name, AlreadyThere: true})
		case i < 0:
			batches = append(batches, batch{stores: lacking, images: []snapshot.Image{img}})
		default:
			batches[i].images = append(batches[i].images, img)
		}
	}
	for _, b := range batches {
		some := &Loader{stores: b.stores, platform: l.platform, meter: l.meter}
		for _, part := range withinLimits(b.images) {
			more, err := some.loadFromSnapshot(ctx, part, from)
			loaded = append(loaded, more...)
			if err != nil {
				return loaded, err
			}
		}
	}
	return loaded, nil
}

// withinLimits splits images, which may have come in many archives, so that each part is within the limits of one.
// A byte is at most one separator, and half of those are left for the index.
func withinLimits(all []snapshot.Image) (parts [][]snapshot.Image) {
	var room int64
	for _, img := range all {
		documents := img.Manifest.Size
		if len(img.Blobs) > 0 {
			documents += img.Blobs[0].Size
		}
		if documents >= room {
			parts = append(parts, nil)
			room = maxParsedSeparators / 2
		}
		room -= documents
		parts[len(parts)-1] = append(parts[len(parts)-1], img)
	}
	return parts
}

func (l *Loader) lacking(ctx context.Context, name string) (lacking []*store, err error) {
	for _, s := range l.stores {
		_, err := s.client.ImageService().Get(s.scope(ctx), name)
		if errdefs.IsNotFound(err) {
			lacking = append(lacking, s)
		} else if err != nil {
			return nil, fmt.Errorf("node %s: looking for image %s: %w", s.node.Name(), name, err)
		}
	}
	return lacking, nil
}

func (l *Loader) loadFromSnapshot(ctx context.Context, all []snapshot.Image, from snapshot.Reader) ([]Loaded, error) {
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := writeLayout(ctx, w, all, from)
		w.CloseWithError(err)
		written <- err
	}()
	loaded, err := l.LoadArchive(ctx, r, snapshot.Snapshot{Images: all}.Size())
	_ = r.Close()
	// The snapshot's own error has the right remedy.
	if cause := <-written; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return loaded, cause
	}
	return loaded, err
}

// writeLayout writes images as an OCI archive.
func writeLayout(ctx context.Context, w io.Writer, all []snapshot.Image, from snapshot.Reader) error {
	layout := tar.NewWriter(w)
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}}
	written := map[snapshot.Blob]bool{}
	for _, img := range all {
		index.Manifests = append(index.Manifests, ocispec.Descriptor{
			MediaType: img.MediaType, Digest: img.Manifest.Digest, Size: img.Manifest.Size,
			Annotations: map[string]string{images.AnnotationImageName: img.Name},
		})
		for _, blob := range append([]snapshot.Blob{img.Manifest}, img.Blobs...) {
			if written[blob] {
				continue
			}
			written[blob] = true
			header := &tar.Header{Name: "blobs/sha256/" + blob.Digest.Encoded(), Size: blob.Size}
			if err := layout.WriteHeader(header); err != nil {
				return err
			}
			if err := from.ReadBlob(ctx, blob, layout); err != nil {
				return err
			}
		}
	}
	document, err := json.Marshal(index)
	if err != nil {
		return err
	}
	if err := layout.WriteHeader(&tar.Header{Name: ocispec.ImageIndexFile, Size: int64(len(document))}); err != nil {
		return err
	}
	if _, err := layout.Write(document); err != nil {
		return err
	}
	return layout.Close()
}
