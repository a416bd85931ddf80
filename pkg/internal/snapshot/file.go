package snapshot

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"syscall"

	"github.com/docker/go-units"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
)

const (
	zstdMagic = "\x28\xb5\x2f\xfd"
	// maxWindow is the memory that the decompressor may ask for. Export uses 4 MiB.
	maxWindow = 16 << 20
	// maxHeaders bounds the tar headers of one member, which can be chained without end.
	maxHeaders = 16 << 10
	// readSize is that of a zstd block.
	readSize = 128 << 10
)

var errNotSnapshot = errors.New("is not a snapshot file; make one with 'kindlike export snapshot'")

// OpenFile reads and checks a whole exported file, into temporary space in the store. what names the file in errors.
func (s Store) OpenFile(ctx context.Context, r io.Reader, what string) (*Opened, error) {
	file, err := newFileReader(ctx, r)
	if err != nil {
		return nil, err
	}
	defer file.close()
	opened := &Opened{what: what, remedy: "copy or export the snapshot again"}
	description, err := file.description()
	if err != nil {
		return nil, opened.explain(ctx, err)
	}
	opened.Snapshot, err = decode(what, description, opened.remedy)
	if err != nil {
		return nil, err
	}
	opened.dir, err = s.holdTemporary(ctx)
	if err != nil {
		return nil, err
	}
	if err := opened.unpack(ctx, file); err != nil {
		opened.Close()
		return nil, err
	}
	return opened, nil
}

func (o *Opened) unpack(ctx context.Context, file *fileReader) error {
	dir := o.dir.store.Dir
	if free, known := freeSpace(dir); known && o.Size() > free {
		return fmt.Errorf("%s holds %s, and %s has only %s free; make room, or set %s to a directory on another disk",
			o.what, units.BytesSize(float64(o.Size())), dir, units.BytesSize(float64(free)), DirVariable)
	}
	if err := file.blobs(ctx, o.blobs(), o.dir); err != nil {
		return o.explain(ctx, err)
	}
	if err := file.end(); err != nil {
		return o.explain(ctx, err)
	}
	return o.checkVolumes(ctx)
}

func freeSpace(dir string) (free int64, known bool) {
	var stats syscall.Statfs_t
	err := syscall.Statfs(dir, &stats)
	return int64(stats.Bavail * uint64(stats.Bsize)), err == nil && stats.Blocks > 0
}

// explain tells a damaged file from a failure of this machine.
func (o *Opened) explain(ctx context.Context, err error) error {
	_, local := errors.AsType[*fs.PathError](err)
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("reading %s: %w", o.what, context.Cause(ctx))
	case local:
		return fmt.Errorf("reading %s: %w", o.what, err)
	case errors.Is(err, errNotSnapshot):
		return fmt.Errorf("%s %w", o.what, errNotSnapshot)
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return fmt.Errorf("%s is cut short or damaged; %s", o.what, o.remedy)
	}
	return o.damaged(err)
}

// bodyReader passes on all of a file but its trailer.
type bodyReader struct {
	from     *bufio.Reader
	checksum uint32
}

func (r *bodyReader) Read(p []byte) (int, error) {
	if _, err := r.from.Peek(trailerSize + 1); err != nil {
		return 0, err
	}
	n, err := r.from.Read(p[:min(len(p), r.from.Buffered()-trailerSize)])
	r.checksum = crc32.Update(r.checksum, crc32.IEEETable, p[:n])
	return n, err
}

// fileReader reads the parts of an exported file in their order.
type fileReader struct {
	body     *bodyReader
	unpacker *zstd.Decoder
	// plain is given room for one member at a time.
	plain   *io.LimitedReader
	archive *tar.Reader
	stop    func()
}

func newFileReader(ctx context.Context, r io.Reader) (*fileReader, error) {
	// The pipe lets Ctrl-C end a read from an input that has nothing to say.
	piped, w := io.Pipe()
	body := &bodyReader{from: bufio.NewReaderSize(piped, readSize)}
	unpacker, err := zstd.NewReader(body,
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderMaxMemory(maxWindow))
	if err != nil {
		return nil, err
	}
	reading, stop := context.WithCancel(ctx)
	context.AfterFunc(reading, func() { w.CloseWithError(context.Cause(reading)) })
	go func() {
		_, err := io.CopyBuffer(w, struct{ io.Reader }{r}, make([]byte, readSize))
		w.CloseWithError(err)
	}()
	plain := &io.LimitedReader{R: unpacker}
	return &fileReader{body: body, unpacker: unpacker, plain: plain, archive: tar.NewReader(plain), stop: stop}, nil
}

func (f *fileReader) close() {
	f.stop()
	f.unpacker.Close()
}

func (f *fileReader) next() (*tar.Header, error) {
	f.plain.N = maxHeaders
	header, err := f.archive.Next()
	if err != nil {
		return nil, err
	}
	f.plain.N = header.Size
	return header, nil
}

func (f *fileReader) description() ([]byte, error) {
	start, err := f.body.from.Peek(len(zstdMagic))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(start) != zstdMagic {
		return nil, errNotSnapshot
	}
	header, err := f.next()
	if errors.Is(err, tar.ErrHeader) || (err == nil && header.Name != descriptionFile) {
		return nil, errNotSnapshot
	}
	if err != nil {
		return nil, err
	}
	data, err := readDescription(f.archive)
	if err != nil || len(data) > maxDescription {
		return data, err
	}
	if header.PAXRecords[digestRecord] != digest.FromBytes(data).String() {
		return nil, fmt.Errorf("the description %w", errChecksum)
	}
	return data, nil
}

// blobs writes exactly the described blobs into a directory.
func (f *fileReader) blobs(ctx context.Context, described []Blob, into *heldDir) error {
	awaited := map[string]Blob{}
	for _, blob := range described {
		awaited[blobPrefix+blob.file()] = blob
	}
	for {
		header, err := f.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		blob, ok := awaited[header.Name]
		if !ok {
			return fmt.Errorf("%.100q is in the file twice, or is not in the description", header.Name)
		}
		delete(awaited, header.Name)
		if err := f.blob(ctx, header, blob, into); err != nil {
			return err
		}
	}
	if len(awaited) > 0 {
		return fmt.Errorf("the file lacks %d of its %d blobs", len(awaited), len(described))
	}
	return nil
}

func (f *fileReader) blob(ctx context.Context, header *tar.Header, blob Blob, into *heldDir) error {
	if header.Typeflag != tar.TypeReg || header.Size != blob.Size {
		return fmt.Errorf("blob %s is not a file of %d bytes, as the description says", blob.Digest, blob.Size)
	}
	written, err := into.write(ctx, copyOf(f.archive))
	if err == nil && written != blob {
		return fmt.Errorf("blob %s %w", blob.Digest, errChecksum)
	}
	return err
}

// end checks that only the right trailer follows the archive.
func (f *fileReader) end() error {
	_, err := io.CopyN(io.Discard, f.unpacker, 1)
	if err == nil || errors.Is(err, zstd.ErrMagicMismatch) {
		return errors.New("there is data after the end of the snapshot")
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	rest, _ := f.body.from.Peek(trailerSize + 1) // The file ends sooner.
	if !bytes.Equal(rest, trailer(f.body.checksum)) {
		return errors.New("the file does not end with its checksum")
	}
	return nil
}
