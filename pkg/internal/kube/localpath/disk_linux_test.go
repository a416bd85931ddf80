package localpath

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// here runs commands on this machine.
type here struct{ node.Absent }

func (here) Run(ctx context.Context, command node.Command) error {
	run := exec.CommandContext(ctx, command.Args[0], command.Args[1:]...)
	run.Stdin, run.Stdout, run.Stderr = command.Stdin, command.Stdout, command.Stderr
	return run.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// aclFor is the kernel's form of "owner rw, that user rw, group none, mask rw, others none".
func aclFor(user uint32) []byte {
	acl := binary.LittleEndian.AppendUint32(nil, 2)
	const noID = ^uint32(0)
	for _, entry := range [][3]uint32{{1, 6, noID}, {2, 6, user}, {4, 0, noID}, {0x10, 6, noID}, {0x20, 0, noID}} {
		acl = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(acl, entry[0]|entry[1]<<16), entry[2])
	}
	return acl
}

// describeTree lists all that the files below a directory have.
func describeTree(t *testing.T, root string) (lines []string) {
	t.Helper()
	check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		check(t, err)
		raw := info.Sys().(*syscall.Stat_t)
		line := fmt.Sprintf("%q %v %d:%d links=%d %v",
			path[len(root):], info.Mode(), raw.Uid, raw.Gid, raw.Nlink, info.ModTime().UnixNano())
		if target, err := os.Readlink(path); err == nil {
			lines = append(lines, line+" -> "+target)
			return nil
		}
		if info.Mode().IsRegular() {
			line += fmt.Sprintf(" size=%d sparse=%v", info.Size(), raw.Blocks*512 < info.Size())
		}
		buffer := make([]byte, 4096)
		size, _ := syscall.Listxattr(path, buffer)
		names := strings.FieldsFunc(string(buffer[:size]), func(r rune) bool { return r == 0 })
		for _, name := range slices.Sorted(slices.Values(names)) {
			size, err := syscall.Getxattr(path, name, buffer)
			check(t, err)
			line += fmt.Sprintf(" %s=%x", name, buffer[:size])
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

func TestACopyHasAllThatItsFilesHad(t *testing.T) {
	from, to := filepath.Join(t.TempDir(), "a $b 'c'"), filepath.Join(t.TempDir(), "new", "-d")
	in := func(name string) string { return filepath.Join(from, name) }
	check(t, os.MkdirAll(in("inherits"), 0o750))
	for _, name := range []string{"shared", "binary", "inherits/older", "line\nbreak", "sparse"} {
		check(t, os.WriteFile(in(name), []byte(name), 0o600))
	}
	check(t, os.Truncate(in("sparse"), 64<<20))
	check(t, os.Link(in("shared"), in("hard")))
	check(t, os.Symlink("/etc/passwd", in("soft")))
	check(t, syscall.Mkfifo(in("pipe"), 0o640))
	if err := syscall.Setxattr(in("shared"), "system.posix_acl_access", aclFor(1234), 0); err != nil {
		t.Skipf("the temporary directory has no ACLs: %v", err)
	}
	check(t, syscall.Setxattr(in("inherits"), "system.posix_acl_default", aclFor(4321), 0))
	check(t, syscall.Setxattr(from, "user.k", []byte("v\x00\n"), 0))
	if os.Getuid() == 0 {
		check(t, os.Chown(in("binary"), 1000, 2000))
		check(t, os.Chmod(in("binary"), 0o755|fs.ModeSetgid))
		const netBindService = "\x01\x00\x00\x02\x00\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
		// A container's root may lack the capabilities for these, and the lists below then agree without them.
		t.Log(syscall.Setxattr(in("binary"), "security.capability", []byte(netBindService), 0))
		t.Log(syscall.Setxattr(in("binary"), "trusted.k", []byte("v"), 0))
	}
	check(t, copyTree(t.Context(), here{}, from, here{}, to))
	if diff := cmp.Diff(describeTree(t, from), describeTree(t, to)); diff != "" {
		t.Error(diff)
	}
}

func TestACopyFailsWithItsCause(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "file")
	check(t, os.WriteFile(file, make([]byte, 1<<20), 0o600))
	for side, paths := range map[string][2]string{"volume-send": {file, t.TempDir()}, "volume-receive": {dir, file}} {
		err := copyTree(t.Context(), here{}, paths[0], here{}, paths[1])
		if text := fmt.Sprint(err); !strings.Contains(text, side) || !strings.Contains(text, file) {
			t.Errorf("%s: got %v", side, err)
		}
	}
}

func TestMeasuring(t *testing.T) {
	n := &Node{Open: func(context.Context, string) (node.Node, error) { return here{}, nil }}
	full, empty := t.TempDir(), t.TempDir()
	check(t, os.WriteFile(filepath.Join(full, "file"), []byte("x"), 0o600))
	for dir, want := range map[string]bool{full: true, empty: false} {
		if size, err := measure(t.Context(), n, dir); (size > 0) != want || err != nil {
			t.Errorf("%s: got %d, %v", dir, size, err)
		}
	}
	if _, err := measure(t.Context(), n, filepath.Join(empty, "missing")); !errors.Is(err, errMissing) {
		t.Errorf("got %v", err)
	}
	room, err := spaceFor(t.Context(), n, filepath.Join(empty, "not/yet"))
	if room.free <= 0 || room.filesystem == "" || err != nil {
		t.Errorf("got %+v, %v", room, err)
	}
	same, err := shared(t.Context(), filepath.Join(empty, "volume"), n, n)
	if left, _ := os.ReadDir(empty); !same || err != nil || len(left) > 0 {
		t.Errorf("got %v, %v, and %v is left", same, err, left)
	}
}
