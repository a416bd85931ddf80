package snapshot

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

const (
	maxMembers  = 20_000_000
	maxSymlinks = 1_000_000
	// maxPath is Linux's, without the closing NUL.
	maxPath = 4095
)

// checkVolumes refuses archives that would write outside of their volumes, or that unpack to too much.
func (o *Opened) checkVolumes(ctx context.Context) error {
	var total int64
	sizes := map[Blob]int64{}
	for _, volume := range o.Volumes {
		if _, checked := sizes[volume.Data]; !checked {
			size, err := o.checkVolume(ctx, volume)
			if err != nil {
				return err
			}
			sizes[volume.Data] = size
		}
		total += sizes[volume.Data]
		if total > maxSize {
			return fmt.Errorf("%s %w", o.what, errSize)
		}
	}
	return nil
}

func (o *Opened) checkVolume(ctx context.Context, volume Volume) (int64, error) {
	file, err := o.dir.root.Open(volume.Data.file())
	if err != nil {
		return 0, err
	}
	defer file.Close()
	size, err := checkArchive(ctx, file)
	_, pastLimit := errors.AsType[*limit.Error](err)
	switch {
	case err == nil || ctx.Err() != nil:
		return size, err
	case pastLimit:
		return 0, fmt.Errorf("volume %s in %s %w", volume.Name, o.what, err)
	}
	return 0, fmt.Errorf("volume %s in %s cannot be unpacked safely: %w; %s", volume.Name, o.what, err, o.remedy)
}

// checkArchive returns the size of an archive's files, with the holes of sparse ones. It reads only the headers.
func checkArchive(ctx context.Context, r io.ReadSeeker) (size int64, err error) {
	archive := headerReader{file: r, buffered: bufio.NewReader(r)}
	links := &symlinks{paths: map[uint64]bool{}}
	for members := 1; ctx.Err() == nil; members++ {
		header, err := archive.next()
		switch {
		case errors.Is(err, io.EOF):
			return size, nil
		case err != nil:
			return 0, err
		case members > maxMembers:
			return 0, limit.Exceeded(maxMembers, "files", takeSmaller)
		case len(links.paths) > maxSymlinks:
			return 0, limit.Exceeded(maxSymlinks, "symbolic links", takeSmaller)
		case max(len(header.Name), len(header.Linkname)) > maxPath:
			return 0, limit.Exceeded(maxPath, "bytes in a name or a link", "shorten it, and take the snapshot again")
		case header.Size > maxSize-size:
			return 0, errSize
		case !isPlainMember(header):
			return 0, fmt.Errorf("%.200q has a tar header of an unexpected kind", header.Name)
		}
		if err := links.admit(header); err != nil {
			return 0, err
		}
		size += header.Size
	}
	return 0, context.Cause(ctx)
}

// isPlainMember is false where the node's tar might see another name, or another start of the next member.
func isPlainMember(header *tar.Header) bool {
	names := map[string]string{"path": header.Name, "linkpath": header.Linkname}
	for record, value := range header.PAXRecords {
		if name, isName := names[record]; (isName && value != name) || strings.HasPrefix(record, sparsePrefix) {
			return false
		}
	}
	switch header.Typeflag {
	case tar.TypeReg:
		return !strings.HasSuffix(header.Name, "/")
	case tar.TypeDir, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo, tar.TypeChar, tar.TypeBlock:
		return header.Size == 0
	}
	return false
}

// symlinks are those of an archive so far. Their paths are kept as hashes, which bounds the memory.
type symlinks struct {
	hash  maphash.Hash
	paths map[uint64]bool
}

// admit checks that a member stays inside the volume.
func (s *symlinks) admit(header *tar.Header) error {
	key, inside := s.locate(header.Name)
	replacesVolume := path.Clean(header.Name) == "." && header.Typeflag != tar.TypeDir
	if !inside || s.paths[key] || replacesVolume {
		return fmt.Errorf("%.200q leads out of the volume", header.Name)
	}
	isSymlink := header.Typeflag == tar.TypeSymlink
	if header.Typeflag == tar.TypeLink {
		target, inside := s.locate(header.Linkname)
		if !inside {
			return fmt.Errorf("%.200q is a hard link out of the volume", header.Name)
		}
		isSymlink = s.paths[target]
	}
	if isSymlink {
		s.paths[key] = true
	}
	return nil
}

// locate returns a path's key, and whether the path is relative, without "..", and below no symbolic link.
func (s *symlinks) locate(name string) (key uint64, inside bool) {
	if name == "" || path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return 0, false
	}
	s.hash.Reset()
	for part := range strings.SplitSeq(path.Clean(name), "/") {
		if s.paths[s.hash.Sum64()] {
			return 0, false
		}
		_, _ = s.hash.WriteString(part + "/") // A hash takes every write.
	}
	key = s.hash.Sum64()
	// "link/" and "link/." are what the link points at.
	followed := strings.HasSuffix(name, "/") || strings.HasSuffix(name, "/.")
	return key, !followed || !s.paths[key]
}
