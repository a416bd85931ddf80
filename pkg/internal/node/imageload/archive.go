package imageload

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

const (
	// JSON entries are kept in memory until the archive's end says what they are.
	maxDocument  = 4 << 20
	maxDocuments = 64 << 20

	tarBlock  = 512
	saveFewer = "put fewer images in one archive, and make it with 'docker save'"
)

var (
	errNotAnArchive = errors.New(
		"the input is not an image archive; make one with 'docker save', or give an OCI layout as a tar file")
	errLargeDocument = limit.ExceededBytes(maxDocument, "in one manifest or config", saveFewer)
)

// layerSink takes a layer. Its digest is "" where the archive's naming does not give it away.
type layerSink func(expected digest.Digest, size int64, content io.Reader) error

// archive is what one pass over an archive has learnt.
type archive struct {
	// entries are by path, and blobs by digest.
	entries map[string]ocispec.Descriptor
	blobs   map[digest.Digest]ocispec.Descriptor
	links   map[string]string
	// documents are the entries that did not go to the sink.
	documents map[digest.Digest][]byte
	// held is the size of documents.
	held int
	// These count the work of following references, and pastLimit is set once that is too much.
	parsedBytes, parsedSeparators int
	pastLimit                     error
}

var layerMediaTypes = map[compression.Compression]string{
	compression.Uncompressed: ocispec.MediaTypeImageLayer,
	compression.Gzip:         ocispec.MediaTypeImageLayerGzip,
	compression.Zstd:         ocispec.MediaTypeImageLayerZstd,
}

// digestInName knows how Docker, OCI layouts, Podman and crane name their blobs.
var digestInName = regexp.MustCompile(`^(?:blobs/sha256/([0-9a-f]{64})|([0-9a-f]{64})\.tar(?:\.gz)?)$`)

// readArchive streams the layers to sink. The entries that describe them usually come last. size may be 0 for unknown.
func readArchive(packed io.Reader, size int64, sink layerSink) (*archive, error) {
	plain, err := decompress(packed, size)
	if err != nil {
		return nil, explain(err, true)
	}
	defer plain.Close()
	a := &archive{
		entries: map[string]ocispec.Descriptor{}, blobs: map[digest.Digest]ocispec.Descriptor{},
		links: map[string]string{}, documents: map[digest.Digest][]byte{},
	}
	entries := newEntryReader(plain)
	content := bufio.NewReader(entries)
	for first := true; ; first = false {
		header, err := entries.next()
		if errors.Is(err, io.EOF) {
			// A writer on the other end of a pipe fails if its padding is not read.
			_, _ = io.CopyN(io.Discard, plain, 1<<20)
			return a, nil
		}
		if err != nil {
			return nil, explain(err, first)
		}
		name := path.Clean(header.Name)
		switch header.Typeflag {
		case tar.TypeSymlink:
			a.links[name] = path.Join(path.Dir(name), header.Linkname)
		case tar.TypeLink:
			a.links[name] = path.Clean(header.Linkname)
		case tar.TypeReg:
			content.Reset(entries)
			if err := a.readEntry(name, header.Size, content, sink); err != nil {
				return nil, err
			}
		}
	}
}

// explain says what an error in reading the archive means.
func explain(err error, atStart bool) error {
	if pastLimit, ok := errors.AsType[*limit.Error](err); ok {
		return fmt.Errorf("the archive %w", pastLimit)
	}
	if atStart {
		return fmt.Errorf("%w (%w)", errNotAnArchive, err)
	}
	return fmt.Errorf("the archive is damaged or cut short: %w", err)
}

// looksLikeLayer reports whether an entry starts as a tar archive does, compressed or not.
func looksLikeLayer(start []byte, size int64) bool {
	if compression.DetectCompression(start) != compression.Uncompressed {
		return true
	}
	if !bytes.ContainsFunc(start, func(c rune) bool { return c != 0 }) {
		// An empty layer is a few blocks of zeros, or nothing at all.
		return size <= 1<<20
	}
	// What follows the first block is missing here, so other errors say nothing.
	_, err := tar.NewReader(bytes.NewReader(start)).Next()
	return len(start) == tarBlock && !errors.Is(err, tar.ErrHeader)
}

// readEntry keeps a document, and sends a layer or any other blob. It skips what can be neither.
func (a *archive) readEntry(name string, size int64, content *bufio.Reader, sink layerSink) error {
	var expected digest.Digest
	if match := digestInName.FindStringSubmatch(name); match != nil {
		expected = digest.NewDigestFromEncoded(digest.SHA256, match[1]+match[2])
	}
	start, _ := content.Peek(tarBlock) // A short entry is judged by what there is.
	text := bytes.TrimSpace(start)
	// A tar header has zeros in it, and JSON has none.
	isJSON := len(text) > 0 && (text[0] == '{' || text[0] == '[') && !bytes.Contains(text, []byte{0})
	isDocument := isJSON && size <= maxDocument
	switch {
	case isDocument:
		a.held += int(size)
		if a.held > maxDocuments {
			return explain(limit.ExceededBytes(maxDocuments, "of manifests and configs", saveFewer), false)
		}
	case isJSON && (name == ocispec.ImageIndexFile || name == dockerManifestFile):
		return explain(errLargeDocument, false)
	case expected == "" && !looksLikeLayer(start, size):
		if _, err := io.Copy(io.Discard, content); err != nil {
			return explain(err, false)
		}
		return nil
	}
	descriptor := ocispec.Descriptor{Size: size, MediaType: layerMediaTypes[compression.DetectCompression(start)]}

	hash := digest.SHA256.Digester()
	hashed := io.TeeReader(content, hash.Hash())
	var document []byte
	if isDocument {
		document = make([]byte, size)
	} else if err := sink(expected, size, hashed); err != nil {
		return err
	}
	_, err := io.ReadFull(hashed, document)
	if err == nil {
		_, err = io.Copy(io.Discard, hashed)
	}
	if err != nil {
		return explain(err, false)
	}
	descriptor.Digest = hash.Digest()
	if expected != "" && expected != descriptor.Digest {
		return fmt.Errorf("the archive is damaged: %s does not have the checksum in its name", name)
	}
	a.entries[name] = descriptor
	a.blobs[descriptor.Digest] = descriptor
	if isDocument {
		a.documents[descriptor.Digest] = document
	}
	return nil
}

// entry follows links, by which Docker stores a layer that several images have.
func (a *archive) entry(name string) (ocispec.Descriptor, bool) {
	name = path.Clean(name)
	for hops := 0; a.links[name] != "" && hops < 8; hops++ {
		name = a.links[name]
	}
	descriptor, ok := a.entries[name]
	return descriptor, ok
}
