package imageload

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"io"
	"sync/atomic"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

const (
	// maxExpansion is above the most that gzip can do. Real images expand about threefold.
	maxExpansion = 2000
	// freeExpansion is what any archive may expand to, however small it is.
	freeExpansion = 16 << 20
	// maxWindow is the memory that a decompressor may ask for, which is what the zstd command allows by default.
	maxWindow = 128 << 20
	// lookAhead shows the size of a small archive in a pipe, and gives a large one credit for a start of zeros.
	lookAhead = 1 << 20

	pipeItIn = "decompress it into a pipe, as in 'zstd -dc FILE | kindlike load image-archive -'"
)

var (
	errExpansion = limit.Exceeded(maxExpansion, "bytes of content for each of its own", pipeItIn)
	errWindow    = limit.ExceededBytes(maxWindow, "as its compression window", "compress it with a smaller one")
)

// plainReader is a decompressed archive that may not grow out of proportion.
type plainReader struct {
	io.ReadCloser
	packed *countingReader
	// packedSize is 0 where it is unknown.
	packedSize, offset int64
	compressed         bool
}

// countingReader can be asked while a decompressor reads from it in the background.
type countingReader struct {
	io.Reader
	count atomic.Int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count.Add(int64(n))
	return n, err
}

// decompress takes an archive that may be compressed. size may be 0 for unknown.
func decompress(packed io.Reader, size int64) (*plainReader, error) {
	counted := &countingReader{Reader: packed}
	buffered := bufio.NewReaderSize(counted, lookAhead)
	start, err := buffered.Peek(lookAhead)
	if errors.Is(err, io.EOF) {
		size = int64(len(start))
	} else if err != nil {
		return nil, err
	}
	plain, compressed, err := newDecompressor(start, buffered)
	return &plainReader{ReadCloser: plain, packed: counted, packedSize: size, compressed: compressed}, namingWindow(err)
}

func newDecompressor(start []byte, packed io.Reader) (plain io.ReadCloser, compressed bool, err error) {
	switch {
	case bytes.HasPrefix(start, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(packed)), true, nil
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		plain, err := xz.ReaderConfig{DictCap: maxWindow}.NewReader(packed)
		return io.NopCloser(plain), true, err
	case compression.DetectCompression(start) == compression.Zstd:
		// One that reads ahead cannot be closed while its pipe is silent.
		plain, err := zstd.NewReader(packed,
			zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderMaxMemory(maxWindow))
		if err != nil {
			return nil, true, err
		}
		return plain.IOReadCloser(), true, nil
	}
	plain, err = compression.DecompressStream(packed)
	return plain, compression.DetectCompression(start) != compression.Uncompressed, err
}

// namingWindow replaces the decompressors' own errors for a window past the limit.
func namingWindow(err error) error {
	_, largeDictionary := errors.AsType[*lzma.ErrDictSize](err)
	if largeDictionary || errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return errWindow
	}
	return err
}

func (r *plainReader) Read(p []byte) (int, error) {
	if r.room() < 0 {
		return 0, errExpansion
	}
	n, err := r.ReadCloser.Read(p)
	r.offset += int64(n)
	return n, namingWindow(err)
}

// room is how much more may come, going by what is known of the archive's own size.
func (r *plainReader) room() int64 {
	return freeExpansion + maxExpansion*max(r.packedSize, r.packed.count.Load()) - r.offset
}

// expect refuses an entry before it is read, where it is clear that there is no room for it.
func (r *plainReader) expect(size int64) error {
	if r.compressed && r.packedSize > 0 && size > r.room() {
		return errExpansion
	}
	return nil
}
