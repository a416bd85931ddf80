//go:build unix

package hostcmd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestAFailureQuotesTheCommandAndItsOutput(t *testing.T) {
	var stdout strings.Builder
	err := Command{Args: []string{"sh", "-c", "echo $WORD; exit 3"}, Env: []string{"WORD=hello"}, Stdout: &stdout}.
		Run(t.Context())
	const want = "exit status 3\n  $ sh -c 'echo $WORD; exit 3'\n  | hello"
	if fmt.Sprint(err) != want || stdout.String() != "hello\n" {
		t.Errorf("got %q, and the output %q", err, &stdout)
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func TestCancellingInterruptsTheCommand(t *testing.T) {
	cause := errors.New("interrupted")
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	var stderr strings.Builder
	err := Command{
		Args:   []string{"sh", "-c", "trap 'echo cleaned up >&2; exit' INT; echo ready; while :; do :; done"},
		Stdout: writerFunc(func([]byte) { cancel(cause) }),
		Stderr: &stderr,
	}.Run(ctx)
	if !errors.Is(err, cause) || stderr.String() != "cleaned up\n" {
		t.Errorf("got %v, and the output %q", err, &stderr)
	}
}
