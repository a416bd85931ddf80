package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/kindlike/kindlike/internal/suggest"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/terminal"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/backends"
)

// Command is a binary to run on a node, as root and without a shell.
type Command struct {
	// Args are the binary and its arguments. Empty means an interactive shell.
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
	owner, err := ownerOf(ctx, nodeName)
	if err != nil {
		return err
	}
	return m.with(ctx, owner, func(cluster *lifecycle.Cluster) error {
		n, err := cluster.Node(ctx, nodeName)
		if err != nil {
			return err
		}
		return runOn(ctx, n, command)
	})
}

// ownerOf returns a call for a node's cluster. It asks the default backend last, since that may have to connect.
func ownerOf(ctx context.Context, nodeName string) (_ call, problems error) {
	var names []string
	for _, backend := range slices.Backward(backends.All()) {
		clusters, err := backend.List(ctx)
		for _, each := range clusters {
			for _, machine := range each.Machines {
				if machine.Name == nodeName {
					return call{name: each.Name, backend: backend, options: provider.Options{Name: each.Provider}}, nil
				}
				names = append(names, machine.Name)
			}
		}
		problems = errors.Join(problems, err)
	}
	if len(names) == 0 && problems != nil {
		return call{}, problems
	}
	advice := cmp.Or(suggest.DidYouMean(nodeName, names), "'kindlike get nodes -A' lists them")
	return call{}, errors.Join(fmt.Errorf("node %q %w; %s", nodeName, ErrNotFound, advice), problems)
}

func runOn(ctx context.Context, n node.Node, command Command) error {
	run := node.Command{Args: command.Args, Stdin: command.Stdin, Stdout: command.Stdout, Stderr: command.Stderr}
	if len(run.Args) == 0 {
		run.Args = []string{"bash"}
	}
	release, err := terminal.Attach(ctx, &run)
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
