package cmd

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var (
	sentence = regexp.MustCompile(`^[A-Z]\w+( \S+){2,}[^.]$`)
	// example captures a command's arguments, up to any redirection.
	example = regexp.MustCompile(`^  # [A-Z].+\n  kindlike ([^<>\n]+)([<>] \S+)?$`)
)

func allCommands(c *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{c}
	for _, child := range c.Commands() {
		all = append(all, allCommands(child)...)
	}
	return all
}

func TestEveryCommandHasASentenceAndExamplesThatParse(t *testing.T) {
	for _, c := range allCommands((&app{}).root()) {
		t.Run(c.CommandPath(), func(t *testing.T) {
			if !sentence.MatchString(c.Short) || !strings.HasPrefix(c.Long, c.Short+".") {
				t.Errorf("the summary is %q, and the description %q", c.Short, c.Long)
			}
			c.Flags().VisitAll(func(f *pflag.Flag) {
				if f.Usage == "" || strings.Contains(f.Usage, "%") {
					t.Errorf("the help of --%s is %q", f.Name, f.Usage)
				}
			})
			for text := range strings.SplitSeq(c.Example, "\n\n") {
				checkExample(t, c.CommandPath(), text)
			}
		})
	}
}

func checkExample(t *testing.T, owner, text string) {
	parts := example.FindStringSubmatch(text)
	if parts == nil {
		t.Fatalf("%q is not a comment and a command", text)
	}
	c, args, err := (&app{}).root().Find(strings.Fields(parts[1]))
	if err != nil || c.HasSubCommands() || !strings.HasPrefix(c.CommandPath(), owner) {
		t.Fatalf("%q runs '%s': %v", text, c.CommandPath(), err)
	}
	parseErr := c.ParseFlags(args)
	problems := []error{parseErr, c.ValidateArgs(c.Flags().Args()), c.ValidateFlagGroups()}
	if slices.ContainsFunc(problems, func(err error) bool { return err != nil }) {
		t.Errorf("%q: %v", text, problems)
	}
}
