package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/terminal"
	"github.com/kindlike/kindlike/pkg/internal/provider/container"
)

// Command is a program to run on a node, as root and without a shell.
type Command struct {
	// Args are the program and its arguments. Empty means an interactive shell.
	Args []string
	// A nil stream is empty, or discards.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// ExitError is a command that ran on a node, and failed.
type ExitError struct {
	Code int
}

func (e *ExitError) Error() string { return fmt.Sprintf("exit status %d", e.Code) }

// Exec runs a command on the node with the given name, such as "kind-worker".
// If all three of its streams are a terminal, the command gets a terminal too.
func (m *Manager) Exec(ctx context.Context, nodeName string, command Command) error {
	hosted, err := listHosted()
	if err != nil {
		return err
	}
	for _, info := range hosted {
		if slices.ContainsFunc(info.Nodes, func(n Node) bool { return n.Name == nodeName }) {
			return m.operate(ctx, "exec", info.Name, 0, func(j job) error {
				host, err := j.hosts.Host(nodeName)
				if err == nil {
					// Any question about a key or a password must come before the terminal is lent.
					err = host.Connect(ctx)
				}
				if err != nil {
					return err
				}
				return runOn(ctx, host, command)
			})
		}
	}
	all, err := connect(ctx, "")
	if err != nil {
		return err
	}
	defer all.close()
	var containers []*container.Container
	for _, provider := range all {
		found, err := provider.List(ctx, "")
		if err != nil {
			return err
		}
		containers = append(containers, found...)
	}
	i := slices.IndexFunc(containers, func(c *container.Container) bool { return c.Name() == nodeName })
	if i < 0 {
		return fmt.Errorf("node %q %w; 'kindlike get nodes -A' lists them", nodeName, ErrNotFound)
	}
	if err := refuseNewer(ctx, containers[i:i+1]); err != nil {
		return err
	}
	return runOn(ctx, containers[i], command)
}

func runOn(ctx context.Context, n node.Node, command Command) error {
	run := node.Command{Args: command.Args, Stdin: command.Stdin, Stdout: command.Stdout, Stderr: command.Stderr}
	if len(run.Args) == 0 {
		run.Args = []string{"bash"}
	}
	release, err := terminal.Lend(ctx, &run)
	if err != nil {
		return err
	}
	defer release()
	err = n.Run(ctx, run)
	if status, ok := errors.AsType[node.ExitStatus](err); ok {
		return &ExitError{Code: int(status)}
	}
	return err
}
