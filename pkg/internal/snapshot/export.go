package snapshot

import (
	"archive/tar"
	"context"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
)

// An exported file is a tar archive in a zstd stream: the description, and then each blob once.
// The stream ends with a frame that decompressors skip. That frame has a checksum of the compressed bytes,
// of which zstd's own checksum misses those that do not change the content.
const (
	blobPrefix = "blobs/sha256/"
	// digestRecord is the PAX record with the description's digest. tar ignores it.
	digestRecord = "comment"
	// trailerStart is a skippable frame's magic number and its length.
	trailerStart = "\x5b\x2a\x4d\x18\x04\x00\x00\x00"
	trailerSize  = len(trailerStart) + crc32.Size
)

func trailer(checksum uint32) []byte {
	return binary.LittleEndian.AppendUint32([]byte(trailerStart), checksum)
}

// Export writes the snapshot as one file, which [Store.OpenFile] reads.
func (o *Opened) Export(ctx context.Context, w io.Writer) error {
	description, err := json.Marshal(o.Snapshot)
	if err != nil {
		return err
	}
	return compress(w, func(plain io.Writer) error {
		archive := tar.NewWriter(plain)
		if err := archive.WriteHeader(descriptionHeader(description)); err != nil {
			return err
		}
		if _, err := archive.Write(description); err != nil {
			return err
		}
		for _, blob := range o.blobs() {
			if err := archive.WriteHeader(blobHeader(blob)); err != nil {
				return err
			}
			if err := o.ReadBlob(ctx, blob, archive); err != nil {
				return err
			}
		}
		return archive.Close()
	})
}

func descriptionHeader(description []byte) *tar.Header {
	return &tar.Header{
		Name: descriptionFile, Mode: 0o600, Size: int64(len(description)),
		PAXRecords: map[string]string{digestRecord: digest.FromBytes(description).String()},
	}
}

func blobHeader(blob Blob) *tar.Header {
	return &tar.Header{Name: blobPrefix + blob.file(), Mode: 0o600, Size: blob.Size}
}

// compress writes no trailer after an error, so that the file is refused.
func compress(w io.Writer, fill func(io.Writer) error) error {
	checksum := crc32.NewIEEE()
	packer, err := zstd.NewWriter(io.MultiWriter(w, checksum), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	if err := fill(packer); err != nil {
		_ = packer.Close() // It writes in the background until then.
		return err
	}
	if err := packer.Close(); err != nil {
		return err
	}
	_, err = w.Write(trailer(checksum.Sum32()))
	return err
}
