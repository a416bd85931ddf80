package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kindlike/kindlike/internal/suggest"
)

// group makes a command that only holds others. Alone it fails, where cobra would exit 0.
func group(name, summary string, commands ...*cobra.Command) *cobra.Command {
	c := &cobra.Command{Use: name, Short: summary, Args: cobra.ArbitraryArgs, RunE: needsSubcommand}
	c.AddCommand(commands...)
	return c
}

func needsSubcommand(c *cobra.Command, _ []string) error {
	return errors.Join(c.Help(), fmt.Errorf("'%s' needs a subcommand", c.CommandPath()))
}

// checkCommand refuses a mistyped command before cobra can blame the flags that were meant for the right one.
func checkCommand(root *cobra.Command, args []string) error {
	c, rest, _ := root.Find(args) // Groups take any arguments, so Find cannot fail.
	if !c.HasSubCommands() {
		return nil
	}
	c.FParseErrWhitelist.UnknownFlags = true
	_ = c.ParseFlags(rest) // Cobra parses them again, and reports what is wrong.
	c.FParseErrWhitelist.UnknownFlags = false
	word := c.Flags().Arg(0)
	switch {
	case c.Flags().NArg() == 0, c == root && strings.HasPrefix(word, cobra.ShellCompRequestCmd):
		return nil
	case c == root && word == "help":
		return checkCommand(root, c.Flags().Args()[1:])
	}
	var names []string
	for _, child := range c.Commands() {
		names = append(names, child.Name())
	}
	advice := cmp.Or(suggest.DidYouMean(word, names), seeHelp(c))
	return fmt.Errorf("unknown command %q for '%s'; %s", word, c.CommandPath(), advice)
}

func explainFlagError(c *cobra.Command, err error) error {
	var near string
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
		var names []string
		c.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, "--"+f.Name) })
		near = suggest.DidYouMean("--"+unknown.GetSpecifiedName(), names)
	}
	return fmt.Errorf("%w; %s", err, cmp.Or(near, seeHelp(c)))
}

func seeHelp(c *cobra.Command) string { return fmt.Sprintf("see '%s --help'", c.CommandPath()) }

// nameIsAFlag refuses arguments, where people are likely to give the cluster's name as one.
func nameIsAFlag(c *cobra.Command, args []string) error {
	if len(args) > 0 {
		command := strings.TrimPrefix(c.CommandPath(), c.Root().Name()+" ")
		return fmt.Errorf("'%s' takes the name as a flag; write --name %s", command, args[0])
	}
	return nil
}

func needsArguments(n int, advice string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != n {
			return errors.New(advice)
		}
		return nil
	}
}

func needsNodes(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name at least one node; 'kindlike get nodes' lists them")
	}
	return nil
}

// allowBareVerbosity reads a "-v" with no number as "-v 1". pflag can give a flag
// a default value or let it take the next argument, but not both.
func allowBareVerbosity(args []string) []string {
	args = append([]string{}, args...) // Cobra reads os.Args in place of nil.
	for i, arg := range args {
		if arg == "--" {
			break
		}
		next := strings.Join(args[i+1:min(i+2, len(args))], "")
		if _, err := strconv.Atoi(next); arg == "-v" && err != nil {
			args[i] = "-v=1"
		}
	}
	return args
}
