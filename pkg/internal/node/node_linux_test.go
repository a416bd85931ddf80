package node

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestCommandsRunTogetherAndAnyFailureCounts(t *testing.T) {
	const text = `it's "$HOME" & more; exit 1`
	dir := t.TempDir()
	pipe, copied := filepath.Join(dir, "a pipe"), filepath.Join(dir, "$(copy)")
	n := &here{}
	if err := Exec(t.Context(), n, "mkfifo", pipe); err != nil {
		t.Fatal(err)
	}
	// Neither end of the pipe opens until the other does.
	both := [][]string{{"cp", pipe, copied}, {"sh", "-c", `printf %s "$1" >"$2"`, "sh", text, pipe}}
	err := ExecTogether(t.Context(), n, both)
	if got, _ := os.ReadFile(copied); err != nil || string(got) != text || n.commands != 2 {
		t.Errorf("got %q and %v after %d commands", got, err, n.commands)
	}
	for _, commands := range [][][]string{{{"false"}, {"true"}}, {{"true"}, {"false"}}} {
		if err := ExecTogether(t.Context(), &here{}, commands); !errors.Is(err, ExitStatus(1)) {
			t.Errorf("%v: got %v", commands, err)
		}
	}
}
