package backup

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// here runs commands on this machine.
type here struct{ node.Absent }

func (here) Run(ctx context.Context, command node.Command) error {
	run := exec.CommandContext(ctx, command.Args[0], command.Args[1:]...)
	run.Stdin, run.Stdout, run.Stderr = command.Stdin, command.Stdout, command.Stderr
	return run.Run()
}

// scramble removes each path, or gives it other content. Those that end in ".d" are directories.
func scramble(g *WithT, random *rand.Rand, paths []string) {
	for _, path := range paths {
		g.Expect(os.RemoveAll(path)).To(Succeed())
		if random.IntN(3) == 0 {
			continue
		}
		if filepath.Ext(path) == ".d" {
			path = filepath.Join(path, fmt.Sprint("file", random.IntN(2)))
		}
		g.Expect(os.MkdirAll(filepath.Dir(path), 0o755)).To(Succeed())
		content := random.IntN(3)
		g.Expect(os.WriteFile(path, fmt.Append(nil, content), []fs.FileMode{0o600, 0o640, 0o700}[content])).To(Succeed())
	}
}

// filesIn returns each file's mode and content.
func filesIn(g *WithT, root string) map[string]string {
	files := map[string]string{}
	g.Expect(filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = fmt.Sprint(info.Mode(), " ", string(data))
		return err
	})).To(Succeed())
	return files
}

func TestARestorePutsBackWhatWasSavedLast(t *testing.T) {
	b := Backup{Node: here{}, Dir: filepath.Join(t.TempDir(), "rollback")}
	for seed := range uint64(8) {
		g, random, root := NewWithT(t), rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		var paths []string
		for _, name := range []string{"patches.d", "with a space", "certs.d/host:5000/hosts.toml", "-dash", "a*"} {
			paths = append(paths, filepath.Join(root, name))
		}
		g.Expect(os.WriteFile(filepath.Join(root, "another's"), nil, 0o600)).To(Succeed())
		scramble(g, random, paths)
		saved := filesIn(g, root)
		g.Expect(b.Save(t.Context(), paths)).To(Succeed())
		for range 2 {
			scramble(g, random, paths)
			g.Expect(b.Restore(t.Context())).To(Succeed())
			g.Expect(filesIn(g, root)).To(Equal(saved), "seed %d", seed)
		}
	}
}

// A kubelet would restart the static pod of a manifest that is written again.
func TestARestoreLeavesAnUnchangedFileAlone(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	b, path := Backup{Node: here{}, Dir: dir + "/rollback"}, dir+"/manifest"
	g.Expect(os.WriteFile(path, []byte("same"), 0o600)).To(Succeed())
	before, err := os.Stat(path)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(b.Save(t.Context(), []string{path})).To(Succeed())
	g.Expect(b.Restore(t.Context())).To(Succeed())
	g.Expect(os.Stat(path)).To(Satisfy(func(after fs.FileInfo) bool { return os.SameFile(before, after) }))
}

func TestOnlyRootReadsABackupAndADiscardedOneRestoresNothing(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	b, path := Backup{Node: here{}, Dir: dir + "/rollback"}, dir+"/made later"
	g.Expect(b.Save(t.Context(), []string{path})).To(Succeed())
	g.Expect(os.Stat(b.Dir)).To(HaveField("Mode()", fs.ModeDir|0o700))
	g.Expect(os.WriteFile(path, nil, 0o600)).To(Succeed())
	g.Expect(b.Discard(t.Context())).To(Succeed())
	g.Expect(b.Restore(t.Context())).NotTo(Succeed())
	g.Expect(os.ReadDir(dir)).To(HaveExactElements(HaveField("Name()", "made later")))
}

func TestARestorePutsBackARelativeLink(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	b, link := Backup{Node: here{}, Dir: dir + "/rollback"}, dir+"/link"
	g.Expect(os.WriteFile(dir+"/target", nil, 0o600)).To(Succeed())
	g.Expect(os.Symlink("target", link)).To(Succeed())
	g.Expect(b.Save(t.Context(), []string{link})).To(Succeed())
	g.Expect(os.Remove(link)).To(Succeed())
	g.Expect(b.Restore(t.Context())).To(Succeed())
	g.Expect(os.Readlink(link)).To(Equal("target"))
}
