package localpath

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// ErrGone is what Node.Open returns for a machine that no longer exists.
var ErrGone = errors.New("its machine is gone")

// tarOptions keep all that a file has. ACLs travel as extended attributes, where users are numbers and not names.
// An SELinux label is for each machine's own policy to give.
const tarOptions = `--numeric-owner --xattrs --xattrs-include='*' --xattrs-exclude=security.selinux --file=-`

var (
	sizeScript = node.ShellScript{Name: "volume-size", Source: `
if [ ! -e "$1" ]; then echo missing
elif [ -z "$(ls -A -- "$1")" ]; then echo 0
else du -skH -- "$1" 2>/dev/null | cut -f 1
fi`}

	// Containers on one engine have the same boot ID, and so show that they share a filesystem.
	spaceScript = node.ShellScript{Name: "volume-space", Source: `dir=$1
until [ -d "$dir" ]; do dir=$(dirname -- "$dir"); done
stat --file-system --format="%a %S $(cat /proc/sys/kernel/random/boot_id)/%i" -- "$dir"`}

	markScript   = node.ShellScript{Name: "volume-mark", Source: `mkdir -p -- "$(dirname -- "$1")"; : >"$1"`}
	existsScript = node.ShellScript{Name: "volume-exists", Source: `if [ -e "$1" ]; then echo yes; fi`}
	removeScript = node.ShellScript{Name: "volume-remove", Source: `rm -rf --one-file-system -- "$1"`}

	sendScript = node.ShellScript{Name: "volume-send", Source: `
exec tar --create --sparse --format=posix --warning=no-file-ignored ` + tarOptions + ` --directory="$1" .`}

	// tar only warns of an attribute that it cannot set, and stops reading before the archive's padding.
	receiveScript = node.ShellScript{Name: "volume-receive", Source: `mkdir -p -- "$1"
output=$(tar --extract --preserve-permissions --warning=no-timestamp ` + tarOptions + ` --directory="$1" 2>&1) ||
  output="${output:-tar failed}"
if [ -n "$output" ]; then echo "$output" >&2; exit 1; fi
cat >/dev/null
sync --file-system -- "$1"`}
)

func runOn(ctx context.Context, n *Node, dir string, script node.ShellScript, args ...string) (string, error) {
	disk, err := n.Open(ctx, dir)
	if err != nil {
		return "", err
	}
	return script.Run(ctx, disk, args...)
}

var errMissing = errors.New("its directory is missing")

// measure returns the bytes that a directory takes, which are 0 if it is empty.
func measure(ctx context.Context, n *Node, dir string) (int64, error) {
	output, err := runOn(ctx, n, dir, sizeScript, dir)
	if err != nil {
		return 0, err
	}
	if strings.TrimSpace(output) == "missing" {
		return 0, fmt.Errorf("%w: %s", errMissing, dir)
	}
	var kibibytes int64
	if _, err := fmt.Sscan(output, &kibibytes); err != nil {
		return 0, fmt.Errorf("measuring %s on %s: %w", dir, n.Name, err)
	}
	return kibibytes << 10, nil
}

type space struct {
	filesystem string
	free       int64
}

// spaceFor returns the free space for a directory that need not exist yet.
func spaceFor(ctx context.Context, n *Node, dir string) (s space, err error) {
	output, err := runOn(ctx, n, dir, spaceScript, dir)
	if err != nil {
		return s, err
	}
	var blocks, blockSize int64
	if _, err := fmt.Sscan(output, &blocks, &blockSize, &s.filesystem); err != nil {
		return s, fmt.Errorf("measuring the free space for %s: %w", dir, err)
	}
	s.free = blocks * blockSize
	return s, nil
}

// shared reports whether two nodes have the very same directory, as through a mount from the host or from a server.
func shared(ctx context.Context, dir string, a, b *Node) (bool, error) {
	if a.shares(dir, b) {
		return true, nil
	}
	marker := path.Join(path.Dir(dir), ".kindlike-"+rand.Text())
	// On the target, since the source's disk may be full.
	if _, err := runOn(ctx, b, dir, markScript, marker); err != nil {
		return false, err
	}
	seen, err := runOn(ctx, a, dir, existsScript, marker)
	_, removeErr := runOn(ctx, b, dir, removeScript, marker)
	return strings.TrimSpace(seen) != "", errors.Join(err, removeErr)
}

// copyTree copies a directory to another node, with all that its files have.
func copyTree(ctx context.Context, source node.Node, from string, target node.Node, to string) error {
	counter, done := progress.Transfer(ctx, "copying "+from)
	defer done()
	reader, writer := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		sent <- sendScript.Pipe(ctx, source, nil, io.MultiWriter(writer, counter), from)
		_ = writer.Close()
	}()
	err := receiveScript.Pipe(ctx, target, reader, io.Discard, to)
	// Whichever side fails first takes the other with it, and has the cause.
	select {
	case sendErr := <-sent:
		return cmp.Or(sendErr, err)
	default:
		_ = reader.Close()
		return cmp.Or(err, <-sent)
	}
}
