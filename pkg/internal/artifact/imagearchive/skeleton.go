package imagearchive

import (
	"archive/tar"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
)

// writeSkeleton writes the entries of a file system whose owner matters: its directories, and the files that not
// everybody can read. Nodes share an image's large layer from a place that cannot be ID-mapped. With this small
// one on top, a pod with a user namespace still owns its directories, and so can have mount points made in them.
func writeSkeleton(w io.Writer, rootFS io.Reader) error {
	headers, contents := map[string]*tar.Header{}, map[string][]byte{}
	for from := tar.NewReader(rootFS); ; {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		name := path.Join("/", header.Name)
		// An archive need not list the directories that its files are in.
		for dir := path.Dir(name); headers[dir] == nil; dir = path.Dir(dir) {
			headers[dir] = &tar.Header{Typeflag: tar.TypeDir, Name: dir[1:] + "/", Mode: 0o755}
		}
		private := header.Typeflag == tar.TypeReg && header.Mode&0o004 == 0
		if header.Typeflag != tar.TypeDir && !private {
			continue
		}
		headers[name] = header
		contents[name], err = io.ReadAll(from)
		if err != nil {
			return err
		}
	}
	delete(headers, "/")
	to := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if err := to.WriteHeader(headers[name]); err != nil {
			return err
		}
		if _, err := to.Write(contents[name]); err != nil {
			return err
		}
	}
	return to.Close()
}
