package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/kindlike/kindlike/pkg/internal/input/checksum"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// PartSuffix is on the name of a file until it has arrived.
const PartSuffix = ".part"

// Upload is a large file on this machine, its place on a node, and its SHA-256.
type Upload struct {
	From, To, Sum string
	Program       bool
}

// receiveScript gives a file its name only once it is whole, and is known to be.
const receiveScript = `umask 022
mkdir -p "${1%/*}"
cat >"$1` + PartSuffix + `"
[ "$(sha256sum <"$1` + PartSuffix + `")" = "$2  -" ] || { echo "it arrived damaged, or in part" >&2; exit 1; }
chmod "$3" "$1` + PartSuffix + `"
mv -f "$1` + PartSuffix + `" "$1"`

// UploadAll sends the files that a node lacks.
func UploadAll(ctx context.Context, n Node, files []Upload, meter *progress.Meter) error {
	var paths []string
	for _, file := range files {
		paths = append(paths, file.To)
	}
	listing, err := Script(ctx, n, `for file; do if [ -f "$file" ]; then sha256sum "$file"; fi; done`, paths...)
	if err != nil {
		return err
	}
	present := checksum.Parse(listing)
	var lacking []Upload
	for _, file := range files {
		if present[file.To] == file.Sum {
			continue
		}
		info, err := os.Stat(file.From)
		if err != nil {
			return err
		}
		meter.AddBytes(0, info.Size())
		lacking = append(lacking, file)
	}
	for _, file := range lacking {
		content, err := os.Open(file.From)
		if err != nil {
			return err
		}
		mode := map[bool]string{false: "644", true: "755"}[file.Program]
		counter, done := progress.Transfer(ctx, "uploading "+file.To)
		err = Feed(ctx, n, io.TeeReader(content, io.MultiWriter(meter, counter)), "sh", "-ec", receiveScript, "sh", file.To, file.Sum, mode)
		done()
		if err := errors.Join(WithoutCommand(err), content.Close()); err != nil {
			return fmt.Errorf("uploading %s: %w", file.To, err)
		}
	}
	return nil
}
