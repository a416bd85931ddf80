package etcd

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"testing/fstest"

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

func dataDir(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "etcd data")
	NewWithT(t).Expect(os.CopyFS(dir, fstest.MapFS{
		"lost+found/kept": {},
		"member/snap/db":  {Data: []byte("bolt")},
		"member/wal/0000000000000009-0000000000000100.wal": {Data: frame(stateType, hardState(Position{1, 300}))},
		"member/wal/000000000000000a-0000000000000200.wal": {
			Data: append(frame(stateType, hardState(Position{2, 600})), make([]byte, 1<<20)...),
		},
		"member/wal/1.tmp": {Data: make([]byte, 64)},
	})).To(Succeed())
	return dir
}

func TestOnlyAMemberWithADatabaseAndALogHasAPosition(t *testing.T) {
	g := NewWithT(t)
	g.Expect(ReadPosition(t.Context(), here{}, dataDir(t))).To(Equal(Position{2, 600}))
	for _, lost := range []string{"", "member/wal", "member/snap/db"} {
		dir := dataDir(t)
		g.Expect(os.RemoveAll(filepath.Join(dir, lost))).To(Succeed())
		g.Expect(ReadPosition(t.Context(), here{}, dir)).To(BeZero(), lost)
	}
	_, err := ReadPosition(t.Context(), node.Absent("gone"), "/etcd")
	g.Expect(err).To(MatchError(ContainSubstring("node gone has no machine")))
}

func TestTheCopyOutlivesARecoveryThatIsRepeated(t *testing.T) {
	g, dir, copied := NewWithT(t), dataDir(t), filepath.Join(t.TempDir(), "copies/first")
	g.Expect(os.MkdirAll(copied+".new/half", 0o700)).To(Succeed())
	for range 2 {
		g.Expect(CopyData(t.Context(), here{}, dir, copied)).To(Succeed())
		g.Expect(WipeData(t.Context(), here{}, dir)).To(Succeed())
	}
	g.Expect(ReadPosition(t.Context(), here{}, copied)).To(Equal(Position{2, 600}))
	g.Expect(copied + "/half").NotTo(BeAnExistingFile())
	g.Expect(os.ReadDir(dir + "/member")).To(BeEmpty())
	g.Expect(dir + "/lost+found/kept").To(BeAnExistingFile())
}
