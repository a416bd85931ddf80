package node

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// here runs commands on this machine, and counts them.
type here struct {
	Absent
	commands int
}

func (h *here) Run(ctx context.Context, command Command) error {
	h.commands++
	run := exec.CommandContext(ctx, command.Args[0], command.Args[1:]...)
	run.Stdin, run.Stdout, run.Stderr = command.Stdin, command.Stdout, command.Stderr
	if err := run.Run(); err != nil {
		return ExitStatus(run.ProcessState.ExitCode())
	}
	return nil
}

func TestAnUploadIsVerifiedAndSentOnce(t *testing.T) {
	dir := t.TempDir()
	file := Upload{From: filepath.Join(dir, "from"), To: filepath.Join(dir, "new dir/to"), Sum: "wrong", Executable: true}
	if err := os.WriteFile(file.From, []byte("content"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := UploadAll(t.Context(), &here{}, []Upload{file}, &progress.Meter{})
	message := fmt.Sprint(err)
	_, err = os.Stat(file.To)
	if err == nil || !strings.Contains(message, "damaged") || strings.Contains(message, "umask") {
		t.Errorf("with a wrong sum: got %s", message)
	}
	file.Sum = fmt.Sprintf("%x", sha256.Sum256([]byte("content")))
	for _, commands := range []int{2, 1} {
		n := &here{}
		if err := UploadAll(t.Context(), n, []Upload{file}, &progress.Meter{}); err != nil || n.commands != commands {
			t.Fatalf("got %v after %d commands, want %d", err, n.commands, commands)
		}
	}
	if info, err := os.Stat(file.To); err != nil || info.Mode() != 0o755 {
		t.Errorf("got %v, %v", info, err)
	}
}
