package cmd

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/cluster"
)

const jsonFormat, wideFormat = "json", "wide"

// errAlreadyExplained ends a command whose output has said what is wrong.
var errAlreadyExplained = &cluster.ExitError{Code: 1}

// outputFlag is -o on the commands that list things.
type outputFlag struct {
	chosen  string
	choices []string
}

// addOutputFlag offers the given formats, of which the first is the default, and JSON.
func addOutputFlag(c *cobra.Command, formats ...string) *outputFlag {
	f := &outputFlag{chosen: formats[0], choices: append(formats, jsonFormat)}
	c.Flags().VarP(f, "output", "o", "the output format: "+oneOf(f.choices))
	completeFlag(c, "output", cobra.FixedCompletions(f.choices, cobra.ShellCompDirectiveNoFileComp))
	return f
}

func (*outputFlag) Type() string { return "format" }

func (f *outputFlag) String() string { return f.chosen }

func (f *outputFlag) Set(format string) error {
	if !slices.Contains(f.choices, format) {
		return errors.New("choose " + oneOf(f.choices))
	}
	f.chosen = format
	return nil
}

func (a *app) println(line string) error {
	_, err := fmt.Fprintln(a.stdout, line)
	return err
}

func (a *app) printJSON(value any) error {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printList prints items as JSON, or else with printRows.
func printList[T any](a *app, format *outputFlag, items []T, heading, none string, row func(T) string) error {
	if format.chosen == jsonFormat {
		return a.printJSON(append([]T{}, items...))
	}
	var rows []string
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return a.printRows(heading, none, rows)
}

// printRows aligns the columns of rows, below a heading if there is one. With no rows, it notes none.
func (a *app) printRows(heading, none string, rows []string) error {
	if len(rows) == 0 {
		a.display.Notef("%s", none)
		return nil
	}
	if heading != "" {
		rows = slices.Insert(rows, 0, heading)
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 3, ' ', 0)
	_, err := fmt.Fprintln(table, strings.Join(rows, "\n"))
	return cmp.Or(err, table.Flush())
}

func columns(cells ...string) string { return strings.Join(cells, "\t") }
