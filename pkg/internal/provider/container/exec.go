package container

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// Run runs a command in the container.
func (m *machine) Run(ctx context.Context, command node.Command) error {
	err := m.run(ctx, command)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (m *machine) run(ctx context.Context, command node.Command) error {
	options := container.ExecOptions{Cmd: command.Args, AttachStdout: true, AttachStderr: true}
	options.AttachStdin = command.Stdin != nil
	if terminal := command.Terminal; terminal != nil {
		options.Tty = true
		options.Env = []string{"TERM=" + terminal.Type}
		options.ConsoleSize = &[2]uint{terminal.Size.Rows, terminal.Size.Columns}
	}
	created, err := m.engine.ContainerExecCreate(ctx, m.id, options)
	if cerrdefs.IsConflict(err) {
		return fmt.Errorf("%s is not running; start it with 'kindlike start node %[1]s'", m.name)
	} else if err != nil {
		return err
	}
	attach := container.ExecAttachOptions{Tty: options.Tty, ConsoleSize: options.ConsoleSize}
	streams, err := m.engine.ContainerExecAttach(ctx, created.ID, attach)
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
		go m.followSize(ctx, created.ID, command.Terminal.Resized)
		_, err = io.Copy(stdout, streams.Reader)
	} else {
		_, err = stdcopy.StdCopy(stdout, stderr, streams.Reader)
	}
	if err != nil {
		return err
	}
	return m.exitStatus(ctx, created.ID)
}

func (m *machine) exitStatus(ctx context.Context, id string) error {
	// The streams can end a moment before the engine has the status.
	pauses := wait.Backoff{Duration: time.Millisecond, Factor: 2, Steps: 8, Cap: 200 * time.Millisecond}
	return pauses.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		state, err := m.engine.ContainerExecInspect(ctx, id)
		if err == nil && !state.Running && state.ExitCode != 0 {
			err = node.ExitStatus(state.ExitCode)
		}
		return !state.Running, err
	})
}

func (m *machine) followSize(ctx context.Context, id string, resized <-chan node.TerminalSize) {
	for {
		select {
		case size := <-resized:
			// A command that has just ended has no terminal to resize.
			_ = m.engine.ContainerExecResize(ctx, id, container.ResizeOptions{Height: size.Rows, Width: size.Columns})
		case <-ctx.Done():
			return
		}
	}
}

// ReadFile reads a regular file. It works on a stopped container too, and so cannot see /run or /tmp.
func (m *machine) ReadFile(ctx context.Context, path string) ([]byte, error) {
	data, err := m.engine.ReadFile(ctx, m.id, path)
	if err != nil {
		return nil, fmt.Errorf("reading %s on node %s: %w", path, m.name, err)
	}
	return data, nil
}

// Dial connects through the agent's relay. It travels on the engine's own connection, so it
// works where published ports and the container network cannot be reached.
func (m *machine) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return node.Relay(ctx, m, network, address)
}
