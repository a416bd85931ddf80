package imageload

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// memoryDraft is a snapshot's blobs, with a count of the writes.
type memoryDraft struct {
	blobs  map[digest.Digest][]byte
	writes int
}

func newDraft() *memoryDraft { return &memoryDraft{blobs: map[digest.Digest][]byte{}} }

func (d *memoryDraft) Has(blob snapshot.Blob) bool { return d.blobs[blob.Digest] != nil }

func (d *memoryDraft) WriteBlob(_ context.Context, fill func(io.Writer) error) (snapshot.Blob, error) {
	var data bytes.Buffer
	if err := fill(&data); err != nil {
		return snapshot.Blob{}, err
	}
	blob := snapshot.Blob{Digest: digest.FromBytes(data.Bytes()), Size: int64(data.Len())}
	d.blobs[blob.Digest] = data.Bytes()
	d.writes++
	return blob, nil
}

func (d *memoryDraft) ReadBlob(_ context.Context, blob snapshot.Blob, w io.Writer) error {
	if !d.Has(blob) {
		return fmt.Errorf("the snapshot lacks %s", blob.Digest)
	}
	_, err := w.Write(d.blobs[blob.Digest])
	return err
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSavedImagesMakeAnArchiveWithEachBlobOnce(t *testing.T) {
	blobs, err := local.NewStore(t.TempDir())
	noError(t, err)
	put := func(data string) ocispec.Descriptor {
		described := ocispec.Descriptor{
			MediaType: ocispec.MediaTypeImageManifest, Digest: digest.FromString(data), Size: int64(len(data)),
		}
		noError(t, content.WriteBlob(t.Context(), blobs, "ref", strings.NewReader(data), described))
		return described
	}
	put(configFor("amd64"))
	target := put(manifestFor("amd64"))
	draft := newDraft()
	_, err = saveImage(t.Context(), blobs, images.Image{Target: target}, draft)
	if err == nil || !strings.Contains(err.Error(), "load it again") {
		t.Errorf("without the layer: %v", err)
	}
	put(layer)
	var saved []snapshot.Image
	for _, name := range []string{"app:1", "app:2"} {
		one, err := saveImage(t.Context(), blobs, images.Image{Name: name, Target: target}, draft)
		noError(t, err)
		saved = append(saved, one)
	}
	var layout bytes.Buffer
	noError(t, writeLayout(t.Context(), &layout, saved, draft))
	_, found, err := read(layout.Bytes())
	noError(t, err)
	if len(found) != 2 || found[1].names[0] != "app:2" || found[1].target.Digest != target.Digest {
		t.Errorf("got %+v", found)
	}
	if copies := strings.Count(layout.String(), "a layer"); draft.writes != 3 || copies != 1 {
		t.Errorf("%d writes, and %d copies of the layer", draft.writes, copies)
	}
}

func TestImagesThatAreTooManyForOneArchiveGoInSeveral(t *testing.T) {
	draft := newDraft()
	put := func(data string) snapshot.Blob {
		blob := snapshot.Blob{Digest: digest.FromString(data), Size: int64(len(data))}
		draft.blobs[blob.Digest] = []byte(data)
		return blob
	}
	wordy := `{"annotations": {"a": "` + strings.Repeat(",", 1000) + `"}, ` + manifestFor("amd64")[1:]
	img := snapshot.Image{
		MediaType: ocispec.MediaTypeImageManifest, Manifest: put(wordy),
		Blobs: []snapshot.Blob{put(configFor("amd64")), put(layer)},
	}
	all := slices.Repeat([]snapshot.Image{img}, 1000)
	for i := range all {
		all[i].Name = fmt.Sprint("app:", i)
	}
	count := func(parts ...[]snapshot.Image) (count int) {
		for _, part := range parts {
			var layout bytes.Buffer
			noError(t, writeLayout(t.Context(), &layout, part, draft))
			_, found, _ := read(layout.Bytes()) // An archive that is refused has no images.
			count += len(found)
		}
		return count
	}
	if whole, split := count(all), count(withinLimits(all)...); whole != 0 || split != len(all) {
		t.Errorf("one archive gives %d images, and several give %d", whole, split)
	}
}

func TestOnlyNamesThatStillMeanTheLoadedImageAreSaved(t *testing.T) {
	labels := map[string]string{sourceLabel: "id sha256:a"}
	for _, test := range []struct {
		name   string
		target digest.Digest
		want   bool
	}{{"app:1", "sha256:a", true}, {"app:1", "sha256:b", false}, {"sha256:c", "sha256:a", false}} {
		record := images.Image{Name: test.name, Labels: labels, Target: ocispec.Descriptor{Digest: test.target}}
		if wasLoaded(record) != test.want {
			t.Errorf("%+v", test)
		}
	}
}

// privateNode is a containerd of the test's own, which runs no containers.
type privateNode struct {
	node.Node
	socket string
}

func (n privateNode) Name() string { return n.socket }

func (privateNode) ReadFile(context.Context, string) ([]byte, error) {
	return []byte("version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".containerd]\nsnapshotter = \"native\"\n"), nil
}

func (n privateNode) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", n.socket)
}

func startContainerd(t *testing.T) node.Node {
	// A socket's path must be short.
	dir, err := os.MkdirTemp("", "containerd")
	noError(t, err)
	t.Cleanup(func() { noError(t, os.RemoveAll(dir)) })
	n := privateNode{socket: filepath.Join(dir, "socket")}
	const config = `version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]`
	noError(t, os.WriteFile(dir+"/config.toml", []byte(config), 0o600))
	daemon := exec.CommandContext(t.Context(), "containerd",
		"--config", dir+"/config.toml", "--root", dir+"/root", "--state", dir+"/state", "--address", n.socket)
	noError(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() })
	listens := func(ctx context.Context) (bool, error) {
		conn, err := n.Dial(ctx, "", "")
		return err == nil && conn.Close() == nil, nil
	}
	noError(t, wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true, listens))
	return n
}

func wordsImage(words, names string) io.Reader {
	content := string(archiveOf(file("words", words)))
	config := fmt.Sprintf(`{"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": [%q]}}`,
		digest.FromString(content))
	list := `[{"Config": "c.json", "RepoTags": [` + names + `], "Layers": ["layer.tar"]}]`
	return bytes.NewReader(archiveOf(file("layer.tar", content), file("c.json", config), file("manifest.json", list)))
}

func TestSaveAndRestoreWithContainerd(t *testing.T) {
	if os.Getenv("KINDLIKE_TEST_CONTAINERD") == "" {
		t.Skip("set KINDLIKE_TEST_CONTAINERD to start containerd, which needs root to unpack images")
	}
	ctx := t.Context()
	connect := func(nodes ...node.Node) *Loader {
		loader, err := Connect(ctx, nodes, "amd64", new(progress.Meter))
		noError(t, err)
		t.Cleanup(loader.Close)
		return loader
	}
	draft := newDraft()
	save := func(from *Loader) []snapshot.Image {
		saved, err := from.Save(ctx, draft)
		noError(t, err)
		return saved
	}
	nodes := []node.Node{startContainerd(t), startContainerd(t)}
	first := connect(nodes[0])
	second := connect(nodes[1])
	both := connect(nodes...)
	_, err := first.LoadArchive(ctx, wordsImage("first", `"a:1", "b:1"`), 0)
	noError(t, err)
	_, err = second.LoadArchive(ctx, wordsImage("second", `"b:1", "c:1"`), 0)
	noError(t, err)
	saved := save(both)
	if len(saved) != 3 || saved[1].Manifest != saved[0].Manifest || draft.writes != 6 {
		t.Fatalf("%d writes for %+v", draft.writes, saved)
	}
	_, err = both.Restore(ctx, saved, newDraft())
	if err == nil || !strings.HasPrefix(err.Error(), "the snapshot lacks") {
		t.Errorf("from an empty snapshot: %v", err)
	}
	_, err = both.Restore(ctx, saved, draft)
	noError(t, err)
	if got := save(first); fmt.Sprint(got) != fmt.Sprint(saved) {
		t.Errorf("the first node has %+v", got)
	}
	if got := save(second); len(got) != 3 || got[0].Manifest != saved[0].Manifest || got[1].Manifest != saved[2].Manifest {
		t.Errorf("the second node has %+v", got)
	}
}

func TestAnImageIsCommonOnlyUnderTheSameNameAndDigest(t *testing.T) {
	loaded := func(name, content string) images.Image {
		return images.Image{Name: name, Target: ocispec.Descriptor{Digest: digest.FromString(content)}}
	}
	shared := sharedWith(
		[]images.Image{loaded("only-here", "a"), loaded("same", "a"), loaded("rebuilt", "b")},
		[]images.Image{loaded("rebuilt", "c"), loaded("same", "a"), loaded("only-there", "b")})
	if len(shared) != 1 || shared[0].Name != "same" {
		t.Errorf("got %+v", shared)
	}
}
