package imageload

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

func zstdOf(plain []byte) []byte {
	packer, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest)) // The option is valid.
	return packer.EncodeAll(plain, nil)
}

// headerOf returns the start of an entry, without its content.
func headerOf(header tar.Header) []byte {
	var out bytes.Buffer
	_ = tar.NewWriter(&out).WriteHeader(&header) // Memory takes every write.
	return out.Bytes()
}

// noise keeps what follows it in proportion to the archive's size.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return append(headerOf(tar.Header{Name: "noise", Size: int64(size)}), data...)
}

// repeated streams some bytes without end.
func repeated(again []byte) io.Reader {
	current := bytes.NewReader(again)
	return readerFunc(func(p []byte) (int, error) {
		if current.Len() == 0 {
			current.Reset(again)
		}
		return current.Read(p)
	})
}

func TestAStreamPastALimitIsRefusedBeforeAnythingIsSent(t *testing.T) {
	zeros := zstdOf(make([]byte, 1<<20))
	comment := headerOf(tar.Header{Name: "a", PAXRecords: map[string]string{"comment": strings.Repeat("x", 500_000)}})
	document := append(headerOf(tar.Header{Name: "a.json", Size: 1 << 20}), bytes.Repeat([]byte("["), 1<<20)...)
	blobName := "blobs/sha256/" + digest.FromString("").Encoded()
	for name, test := range map[string]struct {
		archive io.Reader
		want    string
	}{
		"long links": {
			repeated(headerOf(tar.Header{Typeflag: tar.TypeSymlink, Name: "a", Linkname: strings.Repeat("x", 1_000_000)})),
			"1024 bytes in a name or a link",
		},
		"many entries":     {repeated(headerOf(tar.Header{Typeflag: tar.TypeDir, Name: "a"})), "20000 entries"},
		"extended headers": {repeated(comment[:len(comment)-tarBlock]), "32 MiB of tar headers"},
		"many documents":   {repeated(document), "64 MiB of manifests and configs"},
		"zeros named as a blob": {
			bytes.NewReader(append(zstdOf(headerOf(tar.Header{Name: blobName, Size: 512 << 20})), bytes.Repeat(zeros, 512)...)),
			"2000 bytes of content for each of its own",
		},
		"a large window": {strings.NewReader("\x28\xb5\x2f\xfd\x00\x90\x01\x00\x00"), "128 MiB as its compression window"},
	} {
		_, err := readArchive(test.archive, 0, func(digest.Digest, int64, io.Reader) error {
			return errors.New("a layer was sent")
		})
		if _, ok := errors.AsType[*limit.Error](err); !ok || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestExpansionIsLimitedWhereTheSizeIsUnknown(t *testing.T) {
	packed := &countingReader{}
	packed.count.Store(1000)
	plain := &plainReader{ReadCloser: io.NopCloser(repeated(make([]byte, 1<<20))), packed: packed}
	n, err := io.CopyN(io.Discard, plain, 2*freeExpansion)
	if !errors.Is(err, errExpansion) || n < freeExpansion+1000*maxExpansion {
		t.Errorf("got %v after %d bytes", err, n)
	}
}

func TestOnlyLayersAndNamedBlobsAreSent(t *testing.T) {
	empty := string(archiveOf())
	module := "\x00asm, which is no tar archive"
	// Zeros compress out of all proportion, but here the rest of the archive makes up for them.
	hollow := string(archiveOf(file("zeros", string(make([]byte, 2*freeExpansion)))))
	data := zstdOf(slices.Concat(noise(64<<10), archiveOf(
		file("VERSION", "1.0"), file("zeros", string(make([]byte, 2<<20))), file("etc/passwd", strings.Repeat("root\n", 200)),
		file("1/layer.tar", layer), file("2/layer.tar", empty), file("3/layer.tar", hollow), blob(module),
	)))
	var sent []int
	_, err := readArchive(bytes.NewReader(data), 0, func(_ digest.Digest, size int64, _ io.Reader) error {
		sent = append(sent, int(size))
		return nil
	})
	if want := []int{len(layer), len(empty), len(hollow), len(module)}; err != nil || !slices.Equal(sent, want) {
		t.Errorf("sent %v, want %v; %v", sent, want, err)
	}
}

func TestReferencesPastALimitAreRefused(t *testing.T) {
	list := func(item string, count int) string { return strings.Repeat(item+",", count-1) + item }
	legacy := func(config, entries string) []byte {
		return archiveOf(file("l", layer), file("c", config), file("manifest.json", "["+entries+"]"))
	}
	index := `{"manifests": []}`
	var nested []tarstream.File
	for range maxIndexDepth + 1 {
		nested = append(nested, blob(index))
		index = `{"manifests": [` + describe(ocispec.MediaTypeImageIndex, index, "") + `]}`
	}
	for want, data := range map[string][]byte{
		"32 MiB in the manifests":  legacy(`{"author": "`+strings.Repeat("x", 1<<20)+`"}`, list(`{"Config": "c"}`, 33)),
		"500000 separators":        archiveOf(file("index.json", `{"manifests": [`+list("{}", 300_000)+`]}`)),
		"1000 layers in one image": legacy("{}", `{"Config": "c", "Layers": [`+list(`"l"`, maxLayers+1)+`]}`),
		"16 levels of indexes":     archiveOf(append(nested, file("index.json", index))...),
		"4 MiB in one manifest":    legacy("{}", strings.Repeat(" ", maxDocument)),
	} {
		if _, _, err := read(data); !strings.Contains(fmt.Sprint(err), "the archive has more than "+want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// archiveWith returns an archive of images that have one layer each.
func archiveWith(images, layerSize int) []byte {
	var files []tarstream.File
	var entries []string
	for i := range images {
		files = append(files,
			file(fmt.Sprint(i, "/layer.tar"), string(noise(layerSize+i))),
			file(fmt.Sprint(i, ".json"), fmt.Sprintf(`{"os": "linux", "architecture": "amd64", "author": "%d"}`, i)))
		const entry = `{"Config": "%d.json", "RepoTags": ["app:%[1]d"], "Layers": ["%[1]d/layer.tar"]}`
		entries = append(entries, fmt.Sprintf(entry, i))
	}
	return archiveOf(append(files, file("manifest.json", "["+strings.Join(entries, ",")+"]"))...)
}

func BenchmarkReadArchive(b *testing.B) {
	shapes := []struct{ images, layerSize int }{{1, 10 << 20}, {1, 100 << 20}, {200, 8 << 10}, {2000, 8 << 10}}
	for _, shape := range shapes {
		plain := archiveWith(shape.images, shape.layerSize)
		for _, format := range []string{"tar", "zstd"} {
			data := plain
			if format == "zstd" {
				data = zstdOf(plain)
			}
			b.Run(fmt.Sprintf("images=%d/layer=%dKiB/%s", shape.images, shape.layerSize>>10, format), func(b *testing.B) {
				b.ReportAllocs()
				b.SetBytes(int64(len(plain)))
				for b.Loop() {
					if _, found, err := read(data); err != nil || len(found) != shape.images {
						b.Fatalf("found %d images; %v", len(found), err)
					}
				}
			})
		}
	}
}
