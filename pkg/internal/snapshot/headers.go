package snapshot

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

const (
	tarBlock = 512
	// These are offsets in a tar header.
	sizeField, checksumField, typeField = 124, 148, 156
	// maxExtended is archive/tar's limit on a member's extended header.
	maxExtended  = 1 << 20
	sparsePrefix = "GNU.sparse."
)

var (
	errExtended  = limit.ExceededBytes(maxExtended, "of attributes on one file", "remove some, and take it again")
	errSparseMap = errors.New("the map of a sparse file does not fit its data")
)

// headerReader lists a volume's archive. It reads the maps of sparse files itself, and leaves the rest to archive/tar,
// which has room for only about 17,000 holes in a file.
type headerReader struct {
	file     io.ReadSeeker
	buffered *bufio.Reader
}

func padding(size int64) int64 { return -size & (tarBlock - 1) }

// next returns a header whose size includes the file's holes, or at the archive's end, io.EOF.
func (r headerReader) next() (*tar.Header, error) {
	var regions sparseMap
	extended, err := r.extendedHeader(&regions)
	if errors.Is(err, io.EOF) {
		return nil, io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, err
	}
	header, err := tar.NewReader(io.MultiReader(bytes.NewReader(extended), r.buffered)).Next()
	if err != nil {
		return nil, err
	}
	stored := header.Size
	if stored > maxSize {
		return nil, errSize
	}
	if regions.records > 0 {
		if !regions.fits(header) {
			return nil, errSparseMap
		}
		header.Size = regions.size
	}
	return header, r.skip(stored + padding(stored))
}

func (r headerReader) skip(size int64) (err error) {
	ahead := int64(r.buffered.Buffered())
	if size <= ahead {
		_, err = r.buffered.Discard(int(size))
		return err
	}
	r.buffered.Reset(r.file)
	_, err = r.file.Seek(size-ahead, io.SeekCurrent)
	return err
}

// extendedHeader reads the next member's, if it has one. It returns that without the records that go to regions.
func (r headerReader) extendedHeader(regions *sparseMap) ([]byte, error) {
	block, err := r.buffered.Peek(tarBlock)
	if err != nil || block[typeField] != tar.TypeXHeader {
		return nil, err
	}
	size, err := strconv.ParseUint(string(block[sizeField:][:11]), 8, 64)
	// The comparison verifies the checksum.
	if err != nil || !bytes.Equal(block, withSize(block, int64(size))) {
		return nil, tar.ErrHeader
	}
	block = slices.Clone(block)
	if err := r.skip(tarBlock); err != nil {
		return nil, err
	}
	kept, err := r.records(int64(size), regions)
	if err != nil {
		return nil, err
	}
	keptSize := int64(len(kept))
	return slices.Concat(withSize(block, keptSize), kept, make([]byte, padding(keptSize))), r.skip(padding(int64(size)))
}

// withSize returns a header block that has another size, and its checksum.
func withSize(block []byte, size int64) []byte {
	block = slices.Clone(block)
	copy(block[sizeField:], fmt.Sprintf("%011o\x00", size))
	copy(block[checksumField:], "        ")
	sum := 0
	for _, b := range block {
		sum += int(b)
	}
	copy(block[checksumField:], fmt.Sprintf("%06o\x00", sum))
	return block
}

// records reads lines like "12 path=./f\n", each of which begins with its own length.
func (r headerReader) records(size int64, regions *sparseMap) (kept []byte, err error) {
	for size > 0 {
		start, _ := r.buffered.Peek(tarBlock) // The member's own header is yet to come.
		digits, _, _ := bytes.Cut(start, []byte(" "))
		length, err := strconv.ParseInt(string(digits), 10, 64)
		if err != nil || length <= int64(len(digits))+1 || length > size {
			return nil, tar.ErrHeader
		}
		if int64(len(kept))+length > maxExtended {
			return nil, errExtended
		}
		record := make([]byte, length)
		if _, err := io.ReadFull(r.buffered, record); err != nil {
			return nil, err
		}
		size -= length
		setting, isSparse := strings.CutPrefix(string(record[len(digits)+1:]), sparsePrefix)
		if !isSparse {
			kept = append(kept, record...)
		} else if !regions.add(setting) {
			return nil, errSparseMap
		}
	}
	return kept, nil
}

// sparseMap sums up where a file has data, in GNU tar's format 0.0. The node's tar goes by the map, and not by the
// member's size, so the two must agree on where the next member starts.
type sparseMap struct {
	records int64
	// size and count are the file's, and its regions'. offset is the last region's, and stored is the data so far.
	size, count, offset, stored int64
}

// add takes the next record, such as "offset=512\n", and reports whether that can come next.
func (m *sparseMap) add(setting string) bool {
	key, text, _ := strings.Cut(setting, "=")
	text, complete := strings.CutSuffix(text, "\n")
	unsigned, err := strconv.ParseUint(text, 10, 63)
	number := int64(unsigned)
	m.records++
	switch {
	case err != nil || !complete:
		return false
	case m.records == 1:
		m.size = number
		return key == "size"
	case m.records == 2:
		m.count = number
		return key == "numblocks"
	case m.records%2 == 1:
		m.offset = number
		return key == "offset"
	}
	startsBlock := number == 0 || padding(m.stored) == 0
	inside := number <= m.size-m.offset && number <= m.size-m.stored
	m.stored += number
	return key == "numbytes" && startsBlock && inside
}

func (m *sparseMap) fits(header *tar.Header) bool {
	whole := m.count > 0 && m.records%2 == 0 && m.records/2-1 == m.count
	return whole && header.Typeflag == tar.TypeReg && m.stored == header.Size
}
