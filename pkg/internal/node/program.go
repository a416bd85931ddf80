package node

import (
	"context"
	"errors"
)

// ShellScript is a shell script of ours. Its name is its $0, with which the shell's own messages begin.
type ShellScript struct{ Name, Source string }

// Args returns the command that runs the program. Whatever comes from users goes in args.
func (p ShellScript) Args(args ...string) []string {
	return append([]string{"sh", "-ec", p.Source, p.Name}, args...)
}

// Run runs the program as [Output] does. An error shows its name in place of its script.
func (p ShellScript) Run(ctx context.Context, n Node, args ...string) (string, error) {
	output, err := Output(ctx, n, p.Args(args...)...)
	return output, p.Abridge(err)
}

// Abridge takes the script out of the error of a command made by Args.
func (p ShellScript) Abridge(err error) error {
	if failed, ok := errors.AsType[*CommandError](err); ok {
		failed.Args = failed.Args[len(p.Args())-1:]
	}
	return err
}
