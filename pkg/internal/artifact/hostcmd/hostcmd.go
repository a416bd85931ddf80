// Package hostcmd runs commands on the user's own machine.
package hostcmd

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/alessio/shellescape"

	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// Command is a command to run.
type Command struct {
	Args []string
	Dir  string
	// Env adds to the environment.
	Env []string
	// Stdout and Stderr, where set, get a copy of the output.
	Stdout, Stderr io.Writer
}

// Run runs the command. Its error quotes the command and the end of its output.
func (c Command) Run(ctx context.Context) error {
	var output transcript.Tail
	command := exec.CommandContext(ctx, c.Args[0], c.Args[1:]...)
	command.Dir = c.Dir
	command.Env = append(os.Environ(), c.Env...)
	command.Stdout, command.Stderr = output.Tee(c.Stdout), output.Tee(c.Stderr)
	// An interrupt lets the command undo its mounts and temporary files.
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	command.WaitDelay = 30 * time.Second
	err := command.Run()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("%w\n  $ %s%s", err, shellescape.QuoteCommand(c.Args), output.Quote())
	}
	return nil
}

// Go is the go command in dir, set to build static Linux binaries whatever the user's own settings.
func Go(dir, arch string, args ...string) Command {
	target := []string{"GOOS=linux", "GOARCH=" + arch, "GOAMD64=v1", "CGO_ENABLED=0"}
	env := slices.Concat(target, []string{"GOWORK=off", "GOFLAGS=-buildvcs=false -trimpath"})
	return Command{Args: append([]string{"go"}, args...), Dir: dir, Env: env}
}
