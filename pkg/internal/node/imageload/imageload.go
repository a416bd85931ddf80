// Package imageload puts images into the containerd of several nodes at once. An archive
// is read once, as a stream, and each layer goes only to the nodes that lack it.
package imageload

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// chunkSize is large because containerd acknowledges each write.
const chunkSize = 1 << 20

// Loader is a connection to each of the nodes.
type Loader struct {
	stores   []*store
	platform platforms.MatchComparer
	meter    *progress.Meter
}

// Loaded is one name that the nodes now have.
type Loaded struct {
	Reference              string
	Untagged, AlreadyThere bool
	// ForeignArch is set if the image is not for the nodes' architecture.
	ForeignArch string
}

// Wanted is an image of an engine: how the user named it, its ID, and roughly its size.
type Wanted struct {
	Given, ID string
	Size      int64
}

// Connect reaches the nodes, which run on arch. Close the loader when done.
func Connect(ctx context.Context, nodes []node.Node, arch string, meter *progress.Meter) (*Loader, error) {
	l := &Loader{stores: make([]*store, len(nodes)), platform: platforms.Only(ocispec.Platform{OS: "linux", Architecture: arch}), meter: meter}
	var group errgroup.Group
	for i, n := range nodes {
		group.Go(func() (err error) {
			l.stores[i], err = openStore(ctx, n)
			return onNode(n.Name(), err)
		})
	}
	if err := group.Wait(); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Close ends the connections.
func (l *Loader) Close() {
	for _, s := range l.stores {
		if s != nil {
			s.close()
		}
	}
}

func onNode(name string, err error) error {
	if err != nil {
		return fmt.Errorf("node %s: %w", name, err)
	}
	return nil
}

// onEach calls do for all nodes at once.
func (l *Loader) onEach(ctx context.Context, do func(ctx context.Context, i int, s *store) error) error {
	var group errgroup.Group
	for i, s := range l.stores {
		group.Go(func() error { return onNode(s.name, do(s.scope(ctx), i, s)) })
	}
	return group.Wait()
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

// LoadSaved loads an engine's images. It calls save, once, for those that some node lacks.
func (l *Loader) LoadSaved(ctx context.Context, wanted []Wanted, save func(ids []string) (io.ReadCloser, error)) ([]Loaded, error) {
	loaded := make([]Loaded, len(wanted))
	var (
		ids  []string
		size int64
	)
	for i, w := range wanted {
		name, untagged, err := referenceFor(w.Given, digest.Digest(w.ID))
		if err != nil {
			return nil, err
		}
		lacking := slices.ContainsFunc(l.stores, func(s *store) bool { return !s.has(s.scope(ctx), name, w.ID) })
		if loaded[i] = (Loaded{Reference: name, Untagged: untagged, AlreadyThere: !lacking}); lacking && !slices.Contains(ids, w.ID) {
			ids, size = append(ids, w.ID), size+w.Size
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
	for i := 0; i < len(wanted) && err == nil; i++ {
		if id := digest.Digest(wanted[i].ID); !loaded[i].AlreadyThere {
			match := slices.IndexFunc(found, func(img image) bool { return slices.Contains(img.ids, id) })
			if match < 0 {
				return nil, fmt.Errorf("the engine's archive lacks %s; try 'docker save %[1]s | kindlike load image-archive -'", wanted[i].Given)
			}
			loaded[i], err = l.install(ctx, a, found[match], wanted[i].Given, id)
		}
	}
	if err != nil {
		return nil, err
	}
	return loaded, nil
}

func (l *Loader) send(ctx context.Context, packed io.Reader, size int64) (*archive, []image, error) {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	chunk := make([]byte, chunkSize)
	counter, done := progress.Transfer(ctx, "loading")
	defer done()
	a, err := readArchive(io.TeeReader(interruptible(reading, packed), io.MultiWriter(l.meter, counter)), size, func(expected digest.Digest, size int64, layer io.Reader) error {
		return l.sendLayer(ctx, expected, size, layer, chunk)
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

func (l *Loader) sendLayer(ctx context.Context, expected digest.Digest, size int64, layer io.Reader, chunk []byte) error {
	writers := make([]content.Writer, len(l.stores))
	onWriters := func(do func(context.Context, content.Writer) error) error {
		return l.onEach(ctx, func(ctx context.Context, i int, _ *store) error {
			if writers[i] == nil {
				return nil
			}
			return do(ctx, writers[i])
		})
	}
	defer func() { _ = onWriters(func(_ context.Context, w content.Writer) error { return w.Close() }) }()
	err := l.onEach(ctx, func(ctx context.Context, i int, s *store) (err error) {
		writers[i], err = s.openBlob(ctx, expected, size)
		return err
	})
	if err != nil || !slices.ContainsFunc(writers, func(w content.Writer) bool { return w != nil }) {
		return err
	}
	for left := size; left > 0; left -= chunkSize {
		part := chunk[:min(left, chunkSize)]
		if _, err := io.ReadFull(layer, part); err != nil {
			return explain(err, false)
		}
		if err := onWriters(func(_ context.Context, w content.Writer) error { _, err := w.Write(part); return err }); err != nil {
			return err
		}
	}
	return onWriters(func(ctx context.Context, w content.Writer) error { return commit(ctx, w, expected, size) })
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
	return loaded, l.onEach(ctx, func(ctx context.Context, _ int, s *store) error { return s.install(ctx, a, img, name, id.String()) })
}
