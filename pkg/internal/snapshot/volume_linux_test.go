package snapshot

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// here runs commands on this machine.
type here struct{ node.Absent }

func (here) Run(ctx context.Context, command node.Command) error {
	run := exec.CommandContext(ctx, command.Args[0], command.Args[1:]...)
	run.Stdout, run.Stderr = command.Stdout, command.Stderr
	return run.Run()
}

func TestWhatANodesTarWritesIsAccepted(t *testing.T) {
	const size = 8<<20 + 1
	dir := t.TempDir()
	offsetsOfData := map[string][]int64{
		"only a hole": nil, "\xff\n": {0, 1 << 20}, strings.Repeat("long", 50): {1 << 20, size - 1},
	}
	for name, offsets := range offsetsOfData {
		file := must(os.Create(filepath.Join(dir, name)))
		check(file.Truncate(size))
		for _, offset := range offsets {
			must(file.WriteAt([]byte("x"), offset))
		}
		check(file.Close())
	}
	check(os.WriteFile(filepath.Join(dir, "plain"), []byte("x"), 0o600))
	check(os.Link(filepath.Join(dir, "only a hole"), filepath.Join(dir, "hard")))
	check(os.Symlink(strings.Repeat("far/", 50), filepath.Join(dir, "soft")))
	var archive bytes.Buffer
	check(localpath.Save(t.Context(), here{}, dir, &archive))
	got, err := checkArchive(t.Context(), bytes.NewReader(archive.Bytes()))
	if want := int64(3*size + 1); got != want || err != nil {
		t.Errorf("the files have %d bytes, want %d: %v", got, want, err)
	}
}
