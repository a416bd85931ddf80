package node

import (
	"context"
	"io"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// ShellScript is a shell script of ours. Its name is its $0, with which the shell's own messages begin.
type ShellScript struct{ Name, Source string }

// Args returns the command that runs the script. Whatever comes from users goes in args.
func (s ShellScript) Args(args ...string) []string {
	return append([]string{"sh", "-ec", s.Source, s.Name}, args...)
}

// Run runs the script and returns its standard output.
func (s ShellScript) Run(ctx context.Context, n Node, args ...string) (string, error) {
	var stdout strings.Builder
	if err := s.Pipe(ctx, n, nil, &stdout, args...); err != nil {
		return "", err
	}
	return stdout.String(), nil
}

// Pipe runs the script on streams of data. Any failure is a *CommandError, with the name in place of the source.
func (s ShellScript) Pipe(ctx context.Context, n Node, stdin io.Reader, stdout io.Writer, args ...string) error {
	command := Command{Args: s.Args(args...), Stdin: stdin, Stdout: stdout}
	return run(ctx, n, command, &transcript.Tail{}, append([]string{s.Name}, args...))
}
