package cmd

import (
	"encoding/json"
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

// outputFlag is -o on the commands that list things.
type outputFlag struct {
	// plain names the default format.
	plain string
	json  bool
}

func addOutputFlag(c *cobra.Command, plain string) *outputFlag {
	f := &outputFlag{plain: plain}
	c.Flags().VarP(f, "output", "o", plain+", or json")
	return f
}

func (*outputFlag) Type() string { return "format" }

func (f *outputFlag) String() string {
	if f.json {
		return "json"
	}
	return f.plain
}

func (f *outputFlag) Set(format string) error {
	if f.json = format == "json"; !f.json && format != f.plain {
		return fmt.Errorf("choose %s or json", f.plain)
	}
	return nil
}

func printJSON[T any](a *app, value T) error {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printList prints items as JSON, or else their names, one to a line.
func printList[T any](a *app, format *outputFlag, items []T, name func(T) string, none string) error {
	if format.json {
		return printJSON(a, append([]T{}, items...))
	}
	if len(items) == 0 {
		a.display.Notef("%s", none)
	}
	for _, item := range items {
		if _, err := fmt.Fprintln(a.stdout, name(item)); err != nil {
			return err
		}
	}
	return nil
}

// printTable prints items as JSON, or else in columns, which tabs separate in the heading and the rows.
func printTable[T any](a *app, format *outputFlag, items []T, heading, none string, row func(T) string) error {
	if format.json || len(items) == 0 {
		return printList(a, format, items, row, none)
	}
	// It keeps everything until Flush, which reports any failure.
	table := tabwriter.NewWriter(a.stdout, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintln(table, heading)
	for _, item := range items {
		_, _ = fmt.Fprintln(table, row(item))
	}
	return table.Flush()
}
