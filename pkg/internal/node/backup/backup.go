// Package backup keeps a copy of some of a node's files on the node, so that a change to them can be taken back.
package backup

import (
	"context"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// Dir has the copy. It holds the paths in its file "paths", and the nth one's content as "n", if that existed.
const Dir = "/etc/kindlike/rollback"

var (
	saveScript = node.ShellScript{Name: "settings-save", Source: `dir=$1; shift
rm -rf -- "$dir" "$dir.new"
mkdir -m 700 -- "$dir.new"
n=0
for path; do
  n=$((n + 1))
  if [ -e "$path" ] || [ -L "$path" ]; then cp -a -- "$path" "$dir.new/$n"; fi
  printf '%s\n' "$path" >>"$dir.new/paths"
done
sync --file-system "$dir.new"
mv -- "$dir.new" "$dir"`}

	// A kubelet ignores a manifest whose name starts with a dot.
	restoreScript = node.ShellScript{Name: "settings-restore", Source: `n=0
while IFS= read -r path; do
  n=$((n + 1)) next=${path%/*}/.kindlike-restored
  if [ ! -e "$1/$n" ] && [ ! -L "$1/$n" ]; then rm -rf -- "$path"; continue; fi
  if cmp -s -- "$1/$n" "$path"; then continue; fi
  mkdir -p -- "${path%/*}"
  rm -rf -- "$next"
  cp -a -- "$1/$n" "$next"
  if [ -d "$path" ]; then rm -rf -- "$path"; fi
  mv -f -- "$next" "$path"
done <"$1/paths"`}

	discardScript = node.ShellScript{Name: "settings-discard", Source: `rm -rf -- "$1"`}
)

// Backup is the one copy that a node has.
type Backup struct {
	Node node.Node
	Dir  string
}

// On returns a node's backup.
func On(n node.Node) Backup { return Backup{Node: n, Dir: Dir} }

// Save takes the place of any earlier copy. It notes the paths that do not exist too.
func (b Backup) Save(ctx context.Context, paths []string) error {
	_, err := saveScript.Run(ctx, b.Node, append([]string{b.Dir}, paths...)...)
	return err
}

// Restore puts the paths back as they were, in their order. It may be repeated.
func (b Backup) Restore(ctx context.Context) error {
	_, err := restoreScript.Run(ctx, b.Node, b.Dir)
	return err
}

// Discard removes the copy.
func (b Backup) Discard(ctx context.Context) error {
	_, err := discardScript.Run(ctx, b.Node, b.Dir)
	return err
}
