package cmd

import (
	"strings"

	"github.com/spf13/cobra"
)

// formatHelp lays out the help of a command and of all below it. A command's Long follows its Short,
// and a group that has no examples shows the first of each subcommand's.
func formatHelp(c *cobra.Command) {
	var borrowed []string
	for _, child := range c.Commands() {
		formatHelp(child)
		first, _, _ := strings.Cut(child.Example, "\n\n")
		borrowed = append(borrowed, first)
	}
	c.Long = strings.TrimSpace(c.Short + ".\n\n" + indent(c.Long, ""))
	if c.Example == "" {
		c.Example = strings.Join(borrowed, "\n\n")
	} else {
		c.Example = strings.ReplaceAll(indent(c.Example, "  "), "\n  # ", "\n\n  # ")
	}
}

// indent puts a prefix in place of the tabs that a text has in the source.
func indent(text, prefix string) string {
	var indented strings.Builder
	for line := range strings.Lines(strings.TrimSpace(text)) {
		indented.WriteString(prefix + strings.TrimLeft(line, "\t"))
	}
	return indented.String()
}
