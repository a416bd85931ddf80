package imageload

import (
	"archive/tar"
	"errors"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

const (
	// An image has up to four entries for each of its layers.
	maxEntries = 20_000
	maxPath    = 1024
	// maxHeaders bounds all that is not the content of a file. An entry's headers take 0.5 to 1.5 KiB.
	maxHeaders = 32 << 20
)

// entryReader is a tar reader with limits.
type entryReader struct {
	*tar.Reader
	plain   *plainReader
	entries int
	// headers counts the bytes that are read while inHeader is set.
	headers  int
	inHeader bool
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func newEntryReader(plain *plainReader) *entryReader {
	r := &entryReader{plain: plain}
	r.Reader = tar.NewReader(readerFunc(r.readPlain))
	return r
}

// readPlain can stop the tar reader within a chain of extended headers, which has no end of its own.
func (r *entryReader) readPlain(p []byte) (int, error) {
	if r.headers > maxHeaders {
		return 0, limit.ExceededBytes(maxHeaders, "of tar headers", saveFewer)
	}
	n, err := r.plain.Read(p)
	if r.inHeader {
		r.headers += n
	}
	return n, err
}

// Read counts the holes of a sparse file as expansion too: the tar reader makes them up.
func (r *entryReader) Read(p []byte) (int, error) {
	if r.plain.room() < 0 {
		return 0, errExpansion
	}
	before := r.plain.offset
	n, err := r.Reader.Read(p)
	r.plain.offset = before + int64(n)
	return n, err
}

// next expects the content of the last file to have been read.
func (r *entryReader) next() (*tar.Header, error) {
	r.inHeader = true
	header, err := r.Next()
	r.inHeader = false
	// No name becomes a path on any machine.
	if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
		return nil, err
	}
	r.entries++
	switch {
	case r.entries > maxEntries:
		return nil, limit.Exceeded(maxEntries, "entries", saveFewer)
	case max(len(header.Name), len(header.Linkname)) > maxPath:
		return nil, limit.Exceeded(maxPath, "bytes in a name or a link", "make it with 'docker save'")
	}
	// The strings of an extended header are parts of one, which would be kept whole with them.
	header.Name, header.Linkname = strings.Clone(header.Name), strings.Clone(header.Linkname)
	return header, r.plain.expect(header.Size)
}
