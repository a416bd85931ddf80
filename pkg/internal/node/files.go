package node

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// WriteFiles puts files on the node in one round trip. Their content travels on
// standard input, so secrets stay off command lines.
func WriteFiles(ctx context.Context, n Node, files ...tarstream.File) error {
	return extract(ctx, n, "--overwrite-dir", files)
}

// WriteNewFiles is WriteFiles, but fails where a file exists. That might be the user's own, mounted from the host.
func WriteNewFiles(ctx context.Context, n Node, files ...tarstream.File) error {
	return extract(ctx, n, "--keep-old-files", files)
}

// WriteMissingFiles is WriteFiles, but skips those that exist.
func WriteMissingFiles(ctx context.Context, n Node, files ...tarstream.File) error {
	return extract(ctx, n, "--skip-old-files", files)
}

func extract(ctx context.Context, n Node, existing string, files []tarstream.File) error {
	return feedFiles(ctx, n, files, "tar", "--extract", "--touch", existing, "--directory=/", "--file=-")
}

func feedFiles(ctx context.Context, n Node, files []tarstream.File, args ...string) error {
	archive := tarstream.Reader(files)
	return errors.Join(Feed(ctx, n, archive, args...), archive.Close())
}

// ReplaceFile writes a file so that a run that is cut off leaves the old content or the new, and never a part.
func ReplaceFile(ctx context.Context, n Node, file tarstream.File) error {
	target := file.Path
	file.Path += ".new"
	const script = `tar --extract --touch --directory=/ --file=- && mv -f -- "$1" "$2"`
	return feedFiles(ctx, n, []tarstream.File{file}, "sh", "-c", script, "sh", file.Path, target)
}

// ReadFiles reads files below dir in one round trip.
func ReadFiles(ctx context.Context, n Node, dir string, names ...string) (map[string][]byte, error) {
	create := []string{"tar", "--create", "--dereference", "--file=-", "--directory", dir, "--"}
	output, err := Output(ctx, n, append(create, names...)...)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for entries := tar.NewReader(strings.NewReader(output)); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err == nil {
			files[header.Name], err = io.ReadAll(entries)
		}
		if err != nil {
			return nil, err
		}
	}
}
