package cmd

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var update = flag.Bool("update", false, "write the command reference instead of checking it")

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../site/commands.md"
	root := (&app{}).root()
	page := bytes.NewBufferString("<!-- Written by 'make site' from the commands' own help. -->\n\n# Commands\n\n")
	page.WriteString("| Command | What it does |\n|---|---|\n")
	nameOf := func(c *cobra.Command) string { return strings.TrimPrefix(c.CommandPath(), "kindlike ") }
	commands := leaves(root)
	for _, c := range commands {
		fmt.Fprintf(page, "| [`%s`](#%s) | %s |\n", nameOf(c), strings.ReplaceAll(nameOf(c), " ", "-"), c.Short)
	}
	fmt.Fprintf(page, "\nEvery command takes these flags:\n\n```\n%s```\n", root.PersistentFlags().FlagUsagesWrapped(110))
	for _, c := range commands {
		c.DisableFlagsInUseLine = true
		fmt.Fprintf(page, "\n## %s\n\n%s\n\n```\n%s\n", nameOf(c), c.Long, c.UseLine())
		if flags := c.NonInheritedFlags().FlagUsagesWrapped(110); flags != "" {
			fmt.Fprintf(page, "\n%s", flags)
		}
		fmt.Fprintf(page, "\nExamples:\n%s\n```\n", c.Example)
	}
	if *update {
		if err := os.WriteFile(path, page.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); !bytes.Equal(got, page.Bytes()) {
		t.Errorf("%s is out of date (%v); run 'make site'", path, err)
	}
}

// leaves returns the commands that do something. Those of completion are cobra's own, and count as one.
func leaves(c *cobra.Command) (all []*cobra.Command) {
	if c.Name() == "completion" {
		c.Use = "completion bash|zsh|fish|powershell"
	}
	if !c.HasSubCommands() || c.Name() == "completion" {
		return []*cobra.Command{c}
	}
	for _, child := range c.Commands() {
		all = append(all, leaves(child)...)
	}
	return all
}
