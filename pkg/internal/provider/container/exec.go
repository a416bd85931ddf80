package container

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

var _ node.Node = (*Container)(nil)

// Run runs a command in the container.
func (c *Container) Run(ctx context.Context, command node.Command) error {
	err := c.run(ctx, command)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (c *Container) run(ctx context.Context, command node.Command) error {
	options := container.ExecOptions{Cmd: command.Args, AttachStdin: command.Stdin != nil}
	if terminal := command.Terminal; terminal != nil {
		options.Tty, options.Env = true, []string{"TERM=" + terminal.Type}
		options.ConsoleSize = &[2]uint{terminal.Size.Rows, terminal.Size.Columns}
	}
	id, streams, err := c.startExec(ctx, options)
	if err != nil {
		return err
	}
	defer streams.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, streams.Close)

	if command.Stdin != nil {
		go func() {
			// A command may end without reading all of it; its exit status tells the rest.
			_, _ = io.Copy(streams.Conn, command.Stdin)
			_ = streams.CloseWrite()
		}()
	}
	stdout, stderr := cmp.Or(command.Stdout, io.Discard), cmp.Or(command.Stderr, io.Discard)
	if command.Terminal != nil {
		go c.followSize(ctx, id, command.Terminal.Resized)
		_, err = io.Copy(stdout, streams.Reader)
	} else {
		_, err = stdcopy.StdCopy(stdout, stderr, streams.Reader)
	}
	if err != nil {
		return err
	}
	return c.exitStatus(ctx, id)
}

func (c *Container) startExec(ctx context.Context, options container.ExecOptions) (id string, streams types.HijackedResponse, err error) {
	options.AttachStdout, options.AttachStderr = true, true
	created, err := c.engine.ContainerExecCreate(ctx, c.id, options)
	if cerrdefs.IsConflict(err) {
		return "", streams, fmt.Errorf("%s is not running; start it with 'kindlike start node %[1]s'", c.name)
	}
	if err != nil {
		return "", streams, err
	}
	streams, err = c.engine.ContainerExecAttach(ctx, created.ID, container.ExecAttachOptions{Tty: options.Tty, ConsoleSize: options.ConsoleSize})
	return created.ID, streams, err
}

func (c *Container) exitStatus(ctx context.Context, id string) error {
	// The streams can end a moment before the engine has the status.
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		state, err := c.engine.ContainerExecInspect(ctx, id)
		switch {
		case err != nil:
			return err
		case state.Running:
			time.Sleep(pause)
		case state.ExitCode != 0:
			return node.ExitStatus(state.ExitCode)
		default:
			return nil
		}
	}
}

func (c *Container) followSize(ctx context.Context, id string, resized <-chan node.TerminalSize) {
	for {
		select {
		case size := <-resized:
			// A command that has just ended has no terminal to resize.
			_ = c.engine.ContainerExecResize(ctx, id, container.ResizeOptions{Height: size.Rows, Width: size.Columns})
		case <-ctx.Done():
			return
		}
	}
}

// ReadFile reads a regular file. It works on a stopped container too, and so cannot see /run or /tmp.
func (c *Container) ReadFile(ctx context.Context, path string) ([]byte, error) {
	data, err := c.engine.ReadFile(ctx, c.id, path)
	if err != nil {
		return nil, fmt.Errorf("reading %s on node %s: %w", path, c.name, err)
	}
	return data, nil
}
