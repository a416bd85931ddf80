package node

import (
	"context"
	"errors"
)

// Program is a shell script of ours. Its name is its $0, with which the shell's own messages begin.
type Program struct{ Name, Script string }

// Args returns the command that runs the program. Whatever comes from users goes in args.
func (p Program) Args(args ...string) []string {
	return append([]string{"sh", "-ec", p.Script, p.Name}, args...)
}

// Run runs the program as [Output] does. An error shows its name in place of its script.
func (p Program) Run(ctx context.Context, n Node, args ...string) (string, error) {
	output, err := Output(ctx, n, p.Args(args...)...)
	return output, p.Abridge(err)
}

// Abridge takes the script out of the error of a command made by Args.
func (p Program) Abridge(err error) error {
	if failed, ok := errors.AsType[*CommandError](err); ok {
		failed.Args = failed.Args[len(p.Args())-1:]
	}
	return err
}
