// Package imageload puts images into the containerd of several nodes at once. An archive
// is read once, as a stream, and each layer goes only to the nodes that lack it.
package imageload

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// chunkSize is large because containerd acknowledges each write.
const chunkSize = 1 << 20

// Loader is a connection to each of the nodes.
type Loader struct {
	stores   []*store
	platform platforms.MatchComparer
	meter    *progress.Meter
	chunk    [chunkSize]byte
}

// Loaded is one name that the nodes now have.
type Loaded struct {
	Reference              string
	Untagged, AlreadyThere bool
	// ForeignArch is set if the image is not for the nodes' architecture.
	ForeignArch string
}

// EngineImage is an image of an engine: how the user named it, its ID, and roughly its size.
type EngineImage struct {
	Given, ID string
	Size      int64
}

// Connect reaches the nodes, which run on arch. Close the loader when done.
func Connect(ctx context.Context, nodes []node.Node, arch string, meter *progress.Meter) (*Loader, error) {
	l := &Loader{platform: platforms.Only(ocispec.Platform{OS: "linux", Architecture: arch}), meter: meter}
	for _, n := range nodes {
		l.stores = append(l.stores, &store{node: n})
	}
	if err := onEach(l.stores, func(s *store) error { return s.open(ctx) }); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Close ends the connections.
func (l *Loader) Close() {
	for _, s := range l.stores {
		s.close()
	}
}

// onEach calls do for all stores at once, and returns the first error.
func onEach(stores []*store, do func(*store) error) error {
	return cmp.Or(parallel.Map(stores, func(s *store) error {
		if err := do(s); err != nil {
			return fmt.Errorf("node %s: %w", s.node.Name(), err)
		}
		return nil
	})...)
}

// LoadArchive loads every image of an archive, under the names that it has there. size may be 0 for unknown.
func (l *Loader) LoadArchive(ctx context.Context, packed io.Reader, size int64) (loaded []Loaded, err error) {
	l.meter.AddBytes(0, size)
	a, found, err := l.send(ctx, packed, size)
	if err != nil {
		return nil, err
	}
	for _, img := range found {
		if len(img.names) == 0 {
			img.names = []string{""}
		}
		for _, given := range img.names {
			one, err := l.install(ctx, a, img, given, img.manifest.Config.Digest)
			if err != nil {
				return loaded, err
			}
			loaded = append(loaded, one)
		}
	}
	return loaded, nil
}

// SaveFunc returns an archive of the engine's images with these IDs.
type SaveFunc func(ids []string) (io.ReadCloser, error)

// LoadSaved loads an engine's images. It calls save, once, for those that some node lacks.
func (l *Loader) LoadSaved(ctx context.Context, images []EngineImage, save SaveFunc) ([]Loaded, error) {
	loaded := make([]Loaded, len(images))
	var ids []string
	var size int64
	for i, img := range images {
		name, untagged, err := referenceFor(img.Given, digest.Digest(img.ID))
		if err != nil {
			return nil, err
		}
		missing := slices.ContainsFunc(l.stores, func(s *store) bool { return !s.has(s.scope(ctx), name, img.ID) })
		loaded[i] = Loaded{Reference: name, Untagged: untagged, AlreadyThere: !missing}
		if missing && !slices.Contains(ids, img.ID) {
			ids = append(ids, img.ID)
			size += img.Size
		}
	}
	if len(ids) == 0 {
		return loaded, nil
	}
	packed, err := save(ids)
	if err != nil {
		return nil, fmt.Errorf("saving the images: %w", err)
	}
	defer packed.Close()
	l.meter.AddBytes(0, size)
	// The size is only roughly the archive's.
	a, found, err := l.send(ctx, packed, 0)
	if err != nil {
		return nil, err
	}
	for i, img := range images {
		if loaded[i].AlreadyThere {
			continue
		}
		id := digest.Digest(img.ID)
		match := slices.IndexFunc(found, func(saved image) bool { return slices.Contains(saved.ids, id) })
		if match < 0 {
			const lacks = "the engine's archive lacks %s; try 'docker save %[1]s | kindlike load image-archive -'"
			return nil, fmt.Errorf(lacks, img.Given)
		}
		loaded[i], err = l.install(ctx, a, found[match], img.Given, id)
		if err != nil {
			return nil, err
		}
	}
	return loaded, nil
}

func (l *Loader) send(ctx context.Context, packed io.Reader, size int64) (*archive, []image, error) {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	counter, done := progress.Transfer(ctx, "loading")
	defer done()
	counted := io.TeeReader(interruptible(reading, packed), io.MultiWriter(l.meter, counter))
	a, err := readArchive(counted, size, func(expected digest.Digest, size int64, layer io.Reader) error {
		return l.sendLayer(ctx, expected, size, layer)
	})
	if err != nil {
		return nil, nil, err
	}
	found, err := a.images(l.platform)
	return a, found, err
}

// interruptible lets Ctrl-C end a read from a pipe or a terminal that has nothing to say.
func interruptible(ctx context.Context, from io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	go func() {
		_, err := io.CopyBuffer(w, struct{ io.Reader }{from}, make([]byte, chunkSize))
		w.CloseWithError(err)
	}()
	return r
}

func (l *Loader) sendLayer(ctx context.Context, expected digest.Digest, size int64, layer io.Reader) error {
	err := onEach(l.stores, func(s *store) (err error) {
		s.blob, err = s.openBlob(s.scope(ctx), expected, size)
		return err
	})
	receivers := slices.DeleteFunc(slices.Clone(l.stores), func(s *store) bool { return s.blob == nil })
	defer func() { _ = onEach(receivers, func(s *store) error { return s.blob.Close() }) }()
	if err != nil || len(receivers) == 0 {
		return err
	}
	for left := size; left > 0; left -= chunkSize {
		part := l.chunk[:min(left, chunkSize)]
		if _, err := io.ReadFull(layer, part); err != nil {
			return explain(err, false)
		}
		if err := onEach(receivers, func(s *store) error { _, err := s.blob.Write(part); return err }); err != nil {
			return err
		}
	}
	return onEach(receivers, func(s *store) error { return commit(s.scope(ctx), s.blob, expected, size) })
}

func (l *Loader) install(ctx context.Context, a *archive, img image, given string, id digest.Digest) (Loaded, error) {
	name, untagged, err := referenceFor(given, id)
	if err != nil {
		return Loaded{}, err
	}
	loaded := Loaded{Reference: name, Untagged: untagged}
	if img.platform.Architecture != "" && !l.platform.Match(img.platform) {
		loaded.ForeignArch = img.platform.Architecture
	}
	return loaded, onEach(l.stores, func(s *store) error { return s.install(s.scope(ctx), a, img, name, id.String()) })
}
