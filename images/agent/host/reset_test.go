//go:build linux

package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

func TestOnlyOurChainsAndTheJumpsToThemGo(t *testing.T) {
	const saved = `*filter
:FORWARD DROP [0:0]
:THEIRS - [0:0]
:KUBE-A - [0:0]
-A FORWARD -m comment --comment "a b" -j KUBE-A
-A FORWARD -j THEIRS
-A KUBE-A -j KUBE-A
COMMIT
*raw
:OUTPUT ACCEPT [0:0]
COMMIT
`
	want := "*filter\n:KUBE-A - [0:0]\n-D FORWARD -m comment --comment \"a b\" -j KUBE-A\n-X KUBE-A\nCOMMIT\n"
	if got := removalScript(saved, func(_, chain string) bool { return strings.HasPrefix(chain, "KUBE-") }); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestRemovalSparesWhatWasThereAndWhatIsMounted(t *testing.T) {
	root := t.TempDir()
	write := func(names ...string) {
		for _, name := range names {
			if err := system.ReplaceFile(filepath.Join(root, name), []byte("x")); err != nil {
				t.Fatal(err)
			}
		}
	}
	write("disk/theirs", "bin/theirs", "elsewhere/theirs")
	m := InstallManifest{Mounts: []string{"/", root + "/disk"}}
	mounts := append([]string{root + "/data/sub/mounted", root + "/later"}, m.Mounts...)
	write("later/hidden")
	m.recordClaim(protocol.HostClaim{
		Paths:    []string{root + "/bin/theirs", root + "/bin/ours", root + "/new/deep/ours", root + "/replaced"},
		Links:    map[string]string{root + "/replaced": "ours"},
		Contents: []string{root + "/disk", root + "/data", root + "/later"},
	})
	write("disk/ours/file", "bin/ours", "new/deep/ours", "data/ours", "data/sub/mounted/theirs",
		"replaced", "later/theirs")
	err := os.Symlink(root+"/elsewhere", root+"/data/link")
	for _, path := range m.installedPaths(mounts) {
		err = errors.Join(err, removeWithinMount(path, mounts))
	}
	var left []string
	err = errors.Join(err, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			left = append(left, strings.TrimPrefix(path, root+"/"))
		}
		return err
	}))
	want := []string{
		"bin/theirs", "data/sub/mounted/theirs", "disk/theirs", "elsewhere/theirs",
		"later/hidden", "later/theirs", "replaced",
	}
	if err != nil || !slices.Equal(left, want) {
		t.Errorf("left %q, %v", left, err)
	}
	if !slices.Equal(m.Parents, []string{root + "/new", root + "/new/deep"}) {
		t.Errorf("parents %q", m.Parents)
	}
}
