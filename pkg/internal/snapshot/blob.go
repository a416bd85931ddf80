package snapshot

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"slices"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"
)

const bufferSize = 1 << 20

var errChecksum = errors.New("does not have its checksum")

// hashingWriter hashes and passes on a copy of each write in the background, while the caller reads on.
type hashingWriter struct {
	ctx     context.Context
	to      io.Writer
	hash    hash.Hash
	size    int64
	working errgroup.Group
	pending []byte
}

func (w *hashingWriter) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, bufferSize) {
		if err := cmp.Or(w.working.Wait(), context.Cause(w.ctx)); err != nil {
			return written, err
		}
		w.pending = append(w.pending[:0], part...)
		for _, to := range []io.Writer{w.hash, w.to} {
			w.working.Go(func() error {
				_, err := to.Write(w.pending)
				return err
			})
		}
		written += len(part)
		w.size += int64(len(part))
	}
	return written, nil
}

// copyHashed sends what fill writes to w in large writes, and returns the blob that it is.
func copyHashed(ctx context.Context, w io.Writer, fill func(io.Writer) error) (Blob, error) {
	hashed := &hashingWriter{ctx: ctx, to: w, hash: sha256.New()}
	buffered := bufio.NewWriterSize(hashed, bufferSize)
	err := fill(buffered)
	if err == nil {
		err = buffered.Flush()
	}
	err = cmp.Or(hashed.working.Wait(), err)
	return Blob{Digest: digest.NewDigest(digest.SHA256, hashed.hash), Size: hashed.size}, err
}

func copyOf(r io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		// A file's own WriteTo would copy in small pieces.
		_, err := io.Copy(w, struct{ io.Reader }{r})
		return err
	}
}

func (b Blob) check() error {
	if b.Digest.Validate() != nil || b.Digest.Algorithm() != digest.SHA256 {
		return fmt.Errorf("%.80q is not a SHA-256 digest", b.Digest)
	}
	if b.Size < 0 {
		return fmt.Errorf("blob %s has a negative size", b.Digest)
	}
	return nil
}

// file is the blob's name in a directory. The blob must have been checked.
func (b Blob) file() string { return b.Digest.Encoded() }

func (d *heldDir) has(blob Blob) bool {
	info, err := d.root.Lstat(blob.file())
	return err == nil && info.Mode().IsRegular() && info.Size() == blob.Size
}

func (d *heldDir) write(ctx context.Context, fill func(io.Writer) error) (Blob, error) {
	partial := rand.Text()
	file, err := d.root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return Blob{}, err
	}
	blob, err := copyHashed(ctx, file, fill)
	err = errors.Join(err, file.Close())
	if err != nil {
		_ = d.root.Remove(partial)
		return Blob{}, err
	}
	return blob, d.root.Rename(partial, blob.file())
}

// verify copies a file to w, and fails at the end if the file is not the blob.
func verify(ctx context.Context, file io.Reader, blob Blob, w io.Writer) error {
	read, err := copyHashed(ctx, w, copyOf(io.LimitReader(file, blob.Size)))
	if err == nil && read != blob {
		return fmt.Errorf("blob %s %w", blob.Digest, errChecksum)
	}
	return err
}

// ReadBlob implements [Reader].
func (o *Opened) ReadBlob(ctx context.Context, blob Blob, w io.Writer) error {
	if err := blob.check(); err != nil {
		return err
	}
	file, err := o.dir.root.Open(blob.file())
	if err != nil {
		return o.damaged(err)
	}
	defer file.Close()
	err = verify(ctx, file, blob, w)
	if errors.Is(err, errChecksum) {
		return o.damaged(err)
	}
	return err
}
