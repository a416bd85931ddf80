// Package tarstream writes tar archives of files that belong to root, from memory or from disk.
package tarstream

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"
)

// File is one entry. It is a symbolic link if Link is set and a directory if Mode says so.
// Otherwise its content is the local file From, or else Data.
type File struct {
	Path string
	Mode fs.FileMode
	Data []byte
	From string
	Link string
	// PAX holds extended records, such as file capabilities.
	PAX map[string]string
}

// Format prints the path alone, because the content may be secret.
func (f File) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, f.Path) }

// epoch is every entry's time, so that the same files give the same archive.
var epoch = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)

// Write writes a whole archive.
func Write(w io.Writer, files []File) error {
	archive := tar.NewWriter(w)
	if err := Append(archive, files); err != nil {
		return err
	}
	return archive.Close()
}

// Append adds files to an archive under way.
func Append(archive *tar.Writer, files []File) error {
	for _, file := range files {
		if err := file.writeTo(archive); err != nil {
			return fmt.Errorf("archiving %s: %w", file.Path, err)
		}
	}
	return nil
}

// Reader streams an archive of files. Close it to stop early.
func Reader(files []File) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(Write(w, files)) }()
	return r
}

// Size is the length of the file's content.
func (f File) Size() (int64, error) {
	if f.From == "" {
		return int64(len(f.Data)), nil
	}
	info, err := os.Stat(f.From)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f File) writeTo(archive *tar.Writer) error {
	size, err := f.Size()
	if err != nil {
		return err
	}
	name := strings.TrimPrefix(f.Path, "/")
	header := &tar.Header{Name: name, Mode: int64(f.Mode.Perm()), Size: size, ModTime: epoch, PAXRecords: f.PAX}
	if f.Mode&fs.ModeSticky != 0 {
		header.Mode |= 0o1000
	}
	switch {
	case f.Link != "":
		header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, f.Link, 0o777
	case f.Mode.IsDir():
		header.Typeflag = tar.TypeDir
	default:
		header.Typeflag = tar.TypeReg
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if f.From == "" {
		_, err := archive.Write(f.Data)
		return err
	}
	local, err := os.Open(f.From)
	if err != nil {
		return err
	}
	defer local.Close()
	_, err = io.Copy(archive, local)
	return err
}
