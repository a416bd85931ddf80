package display

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/kindlike/kindlike/pkg/cluster"
)

const waterfallWidth = 40

// Waterfall draws the steps of each node against the time since began.
func Waterfall(began time.Time, timings []cluster.Timing) string {
	total := time.Millisecond
	nodes := []string{""}
	for _, t := range timings {
		total = max(total, t.Ended.Sub(began))
		if !slices.Contains(nodes, t.Node) {
			nodes = append(nodes, t.Node)
		}
	}
	// Shorter first, so that worker10 follows worker9.
	slices.SortFunc(nodes, func(a, b string) int {
		stem := func(name string) string { return strings.TrimRight(name, "0123456789") }
		return cmp.Or(strings.Compare(stem(a), stem(b)), len(a)-len(b), strings.Compare(a, b))
	})
	column := func(at time.Time) int { return min(int(at.Sub(began)*waterfallWidth/total), waterfallWidth-1) }

	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 1, ' ', 0)
	fmt.Fprintf(table, "Timings; * marks the critical path\t start   took\t0%*s\n", waterfallWidth+1, elapsed(total))
	for _, node := range nodes {
		fmt.Fprintf(table, "%s\t\t\n", cmp.Or(node, "cluster"))
		for _, t := range timings {
			if t.Node != node {
				continue
			}
			mark, block := " ", "░"
			if t.Critical {
				mark, block = "*", "█"
			}
			from, to := column(t.Began), column(t.Ended)
			bar := strings.Repeat(" ", from) + strings.Repeat(block, to-from+1)
			fmt.Fprintf(table, " %s %s\t%6.2f %6.2f\t|%-*s|\n", mark, cmp.Or(t.Detail, t.Title),
				t.Began.Sub(began).Seconds(), t.Ended.Sub(t.Began).Seconds(), waterfallWidth, bar)
		}
	}
	_ = table.Flush() // A strings.Builder takes everything.
	var lines []string
	for line := range strings.Lines(text.String()) {
		lines = append(lines, strings.TrimRight(line, " \n"))
	}
	return strings.Join(lines, "\n")
}
