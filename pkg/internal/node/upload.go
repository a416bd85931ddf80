package node

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/input/checksum"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// PartSuffix is on the name of a file until it has arrived.
const PartSuffix = ".part"

// Upload is a large file on this machine, its place on a node, and its SHA-256.
type Upload struct {
	From, To, Sum string
	Executable    bool
}

// receiveScript gives a file its name only once its checksum is verified.
var receiveScript = ShellScript{Name: "upload", Source: `umask 022
mkdir -p "${1%/*}"
cat >"$1` + PartSuffix + `"
[ "$(sha256sum <"$1` + PartSuffix + `")" = "$2  -" ] || { echo "the file arrived damaged or incomplete" >&2; exit 1; }
chmod "$3" "$1` + PartSuffix + `"
mv -f "$1` + PartSuffix + `" "$1"`}

// Lacking returns the files that a node does not have as they are here.
func Lacking(ctx context.Context, n Node, files []Upload) ([]Upload, error) {
	var paths []string
	for _, file := range files {
		paths = append(paths, file.To)
	}
	listing, err := Script(ctx, n, `for file; do if [ -f "$file" ]; then sha256sum "$file"; fi; done`, paths...)
	present := checksum.Parse(listing)
	return slices.DeleteFunc(slices.Clone(files), func(file Upload) bool { return present[file.To] == file.Sum }), err
}

// UploadAll sends the files that a node lacks.
func UploadAll(ctx context.Context, n Node, files []Upload, meter *progress.Meter) error {
	missing, err := Lacking(ctx, n, files)
	if err != nil {
		return err
	}
	for _, file := range missing {
		info, err := os.Stat(file.From)
		if err != nil {
			return err
		}
		meter.AddBytes(0, info.Size())
	}
	for _, file := range missing {
		if err := file.send(ctx, n, meter); err != nil {
			return fmt.Errorf("uploading %s: %w", file.To, WithoutCommand(err))
		}
	}
	return nil
}

func (u Upload) send(ctx context.Context, n Node, meter *progress.Meter) error {
	content, err := os.Open(u.From)
	if err != nil {
		return err
	}
	defer content.Close()
	mode := "644"
	if u.Executable {
		mode = "755"
	}
	counter, done := progress.Transfer(ctx, "uploading "+u.To)
	defer done()
	counted := io.TeeReader(content, io.MultiWriter(meter, counter))
	return receiveScript.Pipe(ctx, n, counted, io.Discard, u.To, u.Sum, mode)
}
