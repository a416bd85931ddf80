package imageload

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/containerd/platforms"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/ulikunitz/xz"

	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

var layer = string(archiveOf(file("words", "a layer")))

func archiveOf(files ...tarstream.File) []byte {
	var archive bytes.Buffer
	_ = tarstream.Write(&archive, files) // Memory takes every write.
	return archive.Bytes()
}

func file(path, content string) tarstream.File {
	return tarstream.File{Path: path, Data: []byte(content)}
}

func blob(content string) tarstream.File {
	return file("blobs/sha256/"+digest.FromString(content).Encoded(), content)
}

func describe(mediaType, content, more string) string {
	return fmt.Sprintf(`{"mediaType": %q, "digest": %q, "size": %d%s}`,
		mediaType, digest.FromString(content), len(content), more)
}

func configFor(arch string) string { return `{"os": "linux", "architecture": "` + arch + `"}` }

func manifestFor(arch string) string {
	return `{"config": ` + describe(ocispec.MediaTypeImageConfig, configFor(arch), "") +
		`, "layers": [` + describe(ocispec.MediaTypeImageLayer, layer, "") + `]}`
}

// legacyArchive is what Docker before 25 writes, with a shared layer as a link.
func legacyArchive() []byte {
	return archiveOf(file("1/layer.tar", layer), tarstream.File{Path: "2/layer.tar", Link: "../1/layer.tar"},
		file("c.json", configFor("amd64")),
		file("manifest.json", `[{"Config": "c.json", "RepoTags": ["app:1", "app:2"], "Layers": ["2/layer.tar"]}]`))
}

// ociArchive lists three platforms and an attestation, and holds only the given platforms.
func ociArchive(held ...string) []byte {
	listed := []string{describe(ocispec.MediaTypeImageManifest, "absent", `, "platform": {"os": "unknown"}`)}
	for _, arch := range []string{"s390x", "arm64", "amd64"} {
		listed = append(listed, describe(ocispec.MediaTypeImageManifest, manifestFor(arch), ""))
	}
	index := `{"manifests": [` + strings.Join(listed, ",") + `]}`
	named := describe(ocispec.MediaTypeImageIndex, index, `, "annotations": {"io.containerd.image.name": "app:1"}`)
	files := []tarstream.File{blob(layer), blob(index), file("index.json", `{"manifests": [`+named+`]}`)}
	for _, arch := range held {
		files = append(files, blob(manifestFor(arch)), blob(configFor(arch)))
	}
	return archiveOf(files...)
}

func read(data []byte) (*archive, []image, error) {
	a, err := readArchive(bytes.NewReader(data), 0, func(digest.Digest, int64, io.Reader) error { return nil })
	if err != nil {
		return nil, nil, err
	}
	found, err := a.images(platforms.Only(ocispec.Platform{OS: "linux", Architecture: "amd64"}))
	return a, found, err
}

func packed[W io.WriteCloser](newWriter func(io.Writer) (W, error)) []byte {
	var out bytes.Buffer
	w, _ := newWriter(&out) // Memory takes every write.
	_, _ = w.Write(legacyArchive())
	_ = w.Close()
	return out.Bytes()
}

func TestArchives(t *testing.T) {
	const legacy = "[app:1 app:2] amd64"
	changed := bytes.Replace(ociArchive("amd64"), []byte("a layer"), []byte("A LAYER"), 1)
	for name, test := range map[string]struct {
		data []byte
		want string
	}{
		"legacy":                {legacyArchive(), legacy},
		"gzip":                  {packed(func(w io.Writer) (*gzip.Writer, error) { return gzip.NewWriter(w), nil }), legacy},
		"zstd":                  {packed(func(w io.Writer) (*zstd.Encoder, error) { return zstd.NewWriter(w) }), legacy},
		"xz":                    {packed(xz.NewWriter), legacy},
		"the nodes' platform":   {ociArchive("arm64", "amd64"), "[app:1] amd64"},
		"only another platform": {ociArchive("arm64"), "[app:1] arm64"},
		"no platform":           {ociArchive(), "no platform of app:1 is complete"},
		"a changed blob":        {changed, "does not have the checksum"},
		"cut short":             {legacyArchive()[:1100], "cut short"},
		"a root filesystem":     {archiveOf(file("etc/passwd", "root")), "not an image archive"},
		"nothing":               {nil, "not an image archive"},
	} {
		_, found, err := read(test.data)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(found[0].names, " ", found[0].platform.Architecture)
		}
		if !strings.Contains(got, test.want) || len(found) > 1 {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestReferences(t *testing.T) {
	id := digest.FromString("image")
	for given, want := range map[string]string{
		"app": "docker.io/library/app:latest", "localhost:5000/a/b:c": "localhost:5000/a/b:c",
		"app@" + id.String(): "docker.io/library/app@" + id.String(),
		"":                   "kindlike.invalid/loaded:" + id.Encoded()[:12],
		id.Encoded()[:7]:     "kindlike.invalid/loaded:" + id.Encoded()[:12],
	} {
		if got, _, err := referenceFor(given, id); got != want {
			t.Errorf("%q: got %q, %v", given, got, err)
		}
	}
}

// No archive may yield an image that needs a blob which the archive did not hold.
func FuzzReadArchive(f *testing.F) {
	f.Add(legacyArchive())
	f.Add(ociArchive("amd64"))
	f.Add(zstdOf(legacyArchive()))
	f.Add(archiveOf(tarstream.File{Path: "a", Link: strings.Repeat("b", 200)}, file("VERSION", "1.0")))
	f.Add(archiveOf(tarstream.File{Path: "index.json", Link: "index.json"}, file("manifest.json", "[{}]")))
	f.Fuzz(func(t *testing.T, data []byte) {
		a, found, _ := read(data)
		if a != nil && (len(a.entries)+len(a.links) > maxEntries || a.held > maxDocuments) {
			t.Errorf("%d entries, %d links and %d bytes are held", len(a.entries), len(a.links), a.held)
		}
		for _, img := range found {
			for _, needed := range append(img.manifest.Layers, img.manifest.Config) {
				if _, held := a.blobs[needed.Digest]; !held {
					t.Errorf("an image needs %s", needed.Digest)
				}
			}
		}
	})
}
