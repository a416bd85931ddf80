// Package node is the seam between providers and distributions: what may be done to a machine.
package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/alessio/shellescape"

	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// AgentPath is where every node has the node agent.
const AgentPath = "/usr/local/bin/kindlike-agent"

// Node is a machine on which we are root.
type Node interface {
	Name() string
	// Run runs a binary without a shell. A status other than zero is an [ExitStatus].
	Run(ctx context.Context, command Command) error
	// ReadFile returns an error that wraps fs.ErrNotExist for a missing file.
	// It works while the node is stopped too.
	ReadFile(ctx context.Context, path string) ([]byte, error)
	// Dial connects to a "tcp" or "unix" address as seen from the node. It gives a
	// listener that is still starting a few seconds to appear.
	Dial(ctx context.Context, network, address string) (net.Conn, error)
}

// Command is a command line and its streams. A nil stream is empty, or discards.
//
// Stdin and Stdout carry data, which may be secret, and never reach a log or an error.
// Args and Stderr are shown in both, so a secret must not be an argument.
type Command struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal, if set, gives the command a terminal. All of its output then goes to Stdout.
	Terminal *Terminal

	// stdoutIsMessages is set only by Exec and Feed, whose callers do not read the output.
	stdoutIsMessages bool
}

// Terminal describes the user's terminal.
type Terminal struct {
	Type    string
	Size    TerminalSize
	Resized <-chan TerminalSize
}

// TerminalSize is a size in characters.
type TerminalSize struct {
	Rows, Columns uint
}

// ExitStatus is the error of a command that ran and failed.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// CommandError is a failed command with the output that explains it.
type CommandError struct {
	Args   []string
	Output *transcript.Tail
	Err    error
}

func (e *CommandError) Error() string {
	return fmt.Sprintf("%v\n  $ %s%s", e.Err, shellescape.QuoteCommand(e.Args), e.Output.Quote())
}

func (e *CommandError) Unwrap() error { return e.Err }

// Exec runs a command for its effect, and takes all that it prints for messages. Any failure is a *CommandError.
func Exec(ctx context.Context, n Node, args ...string) error {
	return Feed(ctx, n, nil, args...)
}

// Feed is Exec with standard input.
func Feed(ctx context.Context, n Node, stdin io.Reader, args ...string) error {
	output := &transcript.Tail{}
	return run(ctx, n, Command{Args: args, Stdin: stdin, Stdout: output, stdoutIsMessages: true}, output, args)
}

// Output runs a command and returns its standard output. Any failure is a *CommandError.
func Output(ctx context.Context, n Node, args ...string) (string, error) {
	var stdout strings.Builder
	if err := run(ctx, n, Command{Args: args, Stdout: &stdout}, &transcript.Tail{}, args); err != nil {
		return "", err
	}
	return stdout.String(), nil
}

// run collects a command's standard error in messages. shown is the command line that an error quotes.
func run(ctx context.Context, n Node, command Command, messages *transcript.Tail, shown []string) error {
	command.Stderr = messages
	if err := n.Run(ctx, command); err != nil {
		return &CommandError{Args: shown, Output: messages, Err: err}
	}
	return nil
}

// Script runs a shell script of ours, as Output does. Whatever comes from users goes in args.
func Script(ctx context.Context, n Node, script string, args ...string) (string, error) {
	return Output(ctx, n, append([]string{"sh", "-ec", script, "sh"}, args...)...)
}

// ExecTogether runs commands side by side in one round trip. It waits for all, and fails if any does.
func ExecTogether(ctx context.Context, n Node, commands [][]string) error {
	var script strings.Builder
	for _, args := range commands {
		fmt.Fprintf(&script, "%s & jobs=\"$jobs $!\"\n", shellescape.QuoteCommand(args))
	}
	script.WriteString(`status=0; for job in $jobs; do wait "$job" || status=$?; done; exit "$status"`)
	return Exec(ctx, n, "sh", "-c", "jobs=\n"+script.String())
}

// WithoutCommand leaves out a command that never ran.
func WithoutCommand(err error) error {
	if failed, ok := errors.AsType[*CommandError](err); ok {
		if _, ran := errors.AsType[ExitStatus](err); !ran {
			return failed.Err
		}
	}
	return err
}

// Absent stands for a machine that does not exist. It has a name, and can do nothing.
type Absent string

// Name returns the name.
func (a Absent) Name() string { return string(a) }

func (a Absent) err() error { return fmt.Errorf("node %s has no machine", string(a)) }

// Run fails.
func (a Absent) Run(context.Context, Command) error { return a.err() }

// ReadFile fails.
func (a Absent) ReadFile(context.Context, string) ([]byte, error) { return nil, a.err() }

// Dial fails.
func (a Absent) Dial(context.Context, string, string) (net.Conn, error) { return nil, a.err() }
