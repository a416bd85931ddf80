package imageload

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
)

const (
	socket    = "/run/containerd/containerd.sock"
	namespace = "k8s.io"
	// sourceLabel holds the ID that the engine has for an image, to tell whether it has changed.
	sourceLabel = "kindlike.source-id"
)

// store is one node's containerd.
type store struct {
	node        node.Node
	client      *containerd.Client
	snapshotter string
	// lease keeps the collector off blobs that no image refers to yet.
	lease *lease
	// blob takes the layer that is being sent. It is nil if the store has that layer already.
	blob content.Writer
	// pin is set if images are to be pinned, but for the names in foreign.
	pin     bool
	foreign []string
}

// Host is a node whose kubelet collects unused images. No registry has those that are loaded, so they are pinned.
type Host interface {
	// ForeignImages returns the names that its containerd had before the cluster, and keeps after it.
	ForeignImages(context.Context) ([]string, error)
}

func (s *store) open(ctx context.Context) error {
	if host, ok := s.node.(Host); ok {
		foreign, err := host.ForeignImages(ctx)
		if err != nil {
			return err
		}
		s.pin = true
		s.foreign = foreign
	}
	config, err := s.node.ReadFile(ctx, containerdconfig.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	settings, err := containerdconfig.Read(config)
	if err != nil {
		return fmt.Errorf("%s: %w", containerdconfig.Path, err)
	}
	s.snapshotter = settings.Snapshotter
	dial := func(ctx context.Context, _ string) (net.Conn, error) { return s.node.Dial(ctx, "unix", socket) }
	conn, err := grpc.NewClient("passthrough:///containerd", grpc.WithContextDialer(dial), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithWriteBufferSize(chunkSize))
	if err != nil {
		return err
	}
	s.client, err = containerd.NewWithConn(conn,
		containerd.WithDefaultRuntime("io.containerd.runc.v2"), containerd.WithDefaultSandboxer("podsandbox"))
	if err == nil {
		s.lease, err = takeLease(namespaces.WithNamespace(ctx, namespace), s.client)
	}
	if err != nil {
		const unreachable = "containerd does not answer (see 'kindlike exec %s -- systemctl status containerd'): %w"
		return errors.Join(fmt.Errorf(unreachable, s.node.Name(), err), conn.Close())
	}
	return nil
}

// scope returns the context for calls to this store.
func (s *store) scope(ctx context.Context) context.Context {
	return leases.WithLease(namespaces.WithNamespace(ctx, namespace), s.lease.id)
}

func (s *store) close() {
	if s.lease == nil {
		return
	}
	ctx, cancel := context.WithTimeout(namespaces.WithNamespace(context.Background(), namespace), 5*time.Second)
	defer cancel()
	// The next load removes a lease that is left.
	_ = s.lease.release(ctx)
	_ = s.client.Close()
}

// has reports whether a name stands for the image with an engine's ID.
func (s *store) has(ctx context.Context, name, id string) bool {
	found, err := s.client.ImageService().Get(ctx, name)
	return err == nil && found.Labels[sourceLabel] == id+" "+found.Target.Digest.String()
}

// openBlob returns nil if the store has the blob already.
func (s *store) openBlob(ctx context.Context, expected digest.Digest, size int64) (content.Writer, error) {
	writer, err := s.client.ContentStore().Writer(ctx, content.WithRef("kindlike-"+rand.Text()),
		content.WithDescriptor(ocispec.Descriptor{Digest: expected, Size: size}))
	if errdefs.IsAlreadyExists(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	// Where another namespace has the blob, the writer starts out full.
	if status, err := writer.Status(); err == nil && size > 0 && status.Offset == size {
		return nil, errors.Join(commit(ctx, writer, expected, size), writer.Close())
	}
	return writer, nil
}

func commit(ctx context.Context, writer content.Writer, expected digest.Digest, size int64) error {
	if err := writer.Commit(ctx, size, expected); !errdefs.IsAlreadyExists(err) {
		return err
	}
	return nil
}

// install makes an image of layers that the store has. It unpacks before it names, so pods never see half an image.
func (s *store) install(ctx context.Context, from *archive, img image, name, sourceID string) error {
	blobs := s.client.ContentStore()
	for _, blob := range append([]ocispec.Descriptor{img.target, img.manifest.Config}, img.manifest.Layers...) {
		if document, held := from.documents[blob.Digest]; held {
			if err := content.WriteBlob(ctx, blobs, "kindlike-"+rand.Text(), bytes.NewReader(document), blob); err != nil {
				return err
			}
		}
	}
	if err := images.Walk(ctx, images.SetChildrenLabels(blobs, images.ChildrenHandler(blobs)), img.target); err != nil {
		return err
	}
	record := images.Image{Name: name, Target: img.target, Labels: s.labels(name, sourceID+" "+img.target.Digest.String())}
	if err := containerd.NewImageWithPlatform(s.client, record, platforms.All).Unpack(ctx, s.snapshotter); err != nil {
		return fmt.Errorf("unpacking %s: %w", name, err)
	}
	_, err := s.client.ImageService().Create(ctx, record)
	if errdefs.IsAlreadyExists(err) {
		_, err = s.client.ImageService().Update(ctx, record)
	}
	return err
}

func (s *store) labels(name, source string) map[string]string {
	labels := map[string]string{"io.cri-containerd.image": "managed", sourceLabel: source}
	if s.pin && !slices.Contains(s.foreign, name) {
		labels[cri.PinLabel] = cri.PinValue
	}
	return labels
}
