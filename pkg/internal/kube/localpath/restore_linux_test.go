package localpath

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// withLists is this machine, with the scripts' lists in a directory of the test's.
type withLists struct {
	here
	dir string
}

func (n withLists) Run(ctx context.Context, command node.Command) error {
	command.Args = slices.Clone(command.Args)
	command.Args[2] = strings.ReplaceAll(command.Args[2], filepath.Dir(discardedList), n.dir)
	return n.here.Run(ctx, command)
}

const oddName = "-a $b 'c' [d]*"

func fill(t *testing.T, dir string, names ...string) {
	t.Helper()
	for _, name := range names {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o750))
		check(t, os.WriteFile(path, []byte(name), 0o640))
	}
}

func expectEntries(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if !slices.Equal(got, want) {
		t.Errorf("the directory has %q, want %q", got, want)
	}
}

func TestARestoredVolumeHasTheDigestOfItsArchive(t *testing.T) {
	ctx, n, root := t.Context(), withLists{dir: t.TempDir()}, t.TempDir()
	dir, discarded := filepath.Join(root, oddName), filepath.Join(root, "made\nsince")
	fill(t, dir, "z", "sub/line\nbreak", "--help", "sparse", "\xff", strings.Repeat("long", 50))
	check(t, os.Truncate(filepath.Join(dir, "sparse"), 8<<20))
	check(t, os.Link(filepath.Join(dir, "z"), filepath.Join(dir, "hard")))
	check(t, os.Symlink("nowhere", filepath.Join(dir, "soft")))
	var archive bytes.Buffer
	check(t, Save(ctx, n, dir, &archive))
	saved, tree := fmt.Sprintf("%x", sha256.Sum256(archive.Bytes())), describeTree(t, dir)
	expectSame := func(when string, want bool) {
		t.Helper()
		got, err := Digest(ctx, n, dir)
		if err != nil || (got == saved) != want {
			t.Errorf("%s: the digest is %q, and the archive's is %q: %v", when, got, saved, err)
		}
	}
	expectSame("at first", true)

	fill(t, dir, "later")
	fill(t, discarded, "data")
	check(t, Stage(ctx, n, dir, &archive))
	expectSame("after a change", false)
	at, err := Swap(ctx, n, []string{dir}, []string{discarded, filepath.Join(root, "missing")})
	if err != nil || time.Since(at).Abs() > time.Hour {
		t.Fatalf("the swap was at %v: %v", at, err)
	}
	expectSame("while pods may have the old directory", false)
	check(t, Sweep(ctx, n))
	expectSame("after the sweep", true)
	if diff := cmp.Diff(tree, describeTree(t, dir)); diff != "" {
		t.Error(diff)
	}
	expectEntries(t, root, oddName)
	expectEntries(t, n.dir)
}

// overSSH has Linux's limit on one argument, which a whole command is for a host's shell.
type overSSH struct{ withLists }

func (n overSSH) Run(ctx context.Context, command node.Command) error {
	if len(strings.Join(command.Args, " ")) > 128<<10 {
		return syscall.E2BIG
	}
	return n.withLists.Run(ctx, command)
}

func TestMoreVolumesAreSwappedThanOneCommandCanName(t *testing.T) {
	n, root := overSSH{withLists{dir: t.TempDir()}}, t.TempDir()
	fill(t, root, "staged.kindlike-new/data", "last/data")
	missing := slices.Repeat([]string{filepath.Join(root, strings.Repeat("missing", 20))}, 2000)
	_, err := Swap(t.Context(), n, []string{root + "/staged"}, append(missing, root+"/last"))
	check(t, err)
	check(t, Sweep(t.Context(), n))
	expectEntries(t, root, "staged")
}

func TestATruncatedArchiveFailsAndIsSweptAway(t *testing.T) {
	ctx, n, root := t.Context(), withLists{dir: t.TempDir()}, t.TempDir()
	dir := filepath.Join(root, oddName)
	fill(t, dir, "data")
	check(t, os.WriteFile(filepath.Join(dir, "data"), bytes.Repeat([]byte("x"), 200_000), 0o600))
	var archive bytes.Buffer
	check(t, Save(ctx, n, dir, &archive))
	archive.Truncate(100_000)
	if Stage(ctx, n, dir, &archive) == nil {
		t.Error("half an archive was staged")
	}
	check(t, Sweep(ctx, n))
	check(t, Sweep(ctx, n))
	expectEntries(t, root, oddName)
	expectEntries(t, dir, "data")
}

func TestAMissingVolumeHasNoDigestAndCannotBeSaved(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "missing")
	if sum, err := Digest(t.Context(), here{}, dir); sum != "" || err != nil {
		t.Errorf("got %q, %v", sum, err)
	}
	if Save(t.Context(), here{}, dir, &bytes.Buffer{}) == nil {
		t.Error("it was saved")
	}
}

func TestOnlyADirectoryThatIsFreeOrOursCanBeClaimed(t *testing.T) {
	ctx, n, root := t.Context(), withLists{dir: t.TempDir()}, t.TempDir()
	ours := filepath.Join(root, oddName)
	check(t, Claim(ctx, n, ours))
	fill(t, ours, "data")
	check(t, Claim(ctx, n, ours))
	// One is the beginning of our name, and the other matches it as a pattern.
	for _, name := range []string{"-a", "-a.*"} {
		theirs := filepath.Join(root, name)
		fill(t, theirs, "data")
		for range 2 {
			if err := Claim(ctx, n, theirs); !strings.Contains(fmt.Sprint(err), "may be another cluster's") {
				t.Errorf("%s: got %v", name, err)
			}
		}
	}
}
