// Package diagnosis finds what a node has to say about a failure.
package diagnosis

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

const (
	journalLines   = 8
	containerLines = 8
)

// Of returns the lines from a node that are most likely to explain a failure there: the last
// lines of containers that exited, and the errors in the units' journals. What cannot be read is left out.
func Of(ctx context.Context, n node.Node, units ...string) string {
	var report strings.Builder
	section := func(title, text string) {
		var quoted transcript.Tail
		_, _ = quoted.Write([]byte(text))
		if quoted.String() != "" {
			report.WriteString("\n" + title + " on " + n.Name() + ":" + quoted.Quote())
		}
	}
	for _, exited := range exitedContainers(ctx, n) {
		section("The container "+exited.Metadata.Name+" exited", cri.LastLines(ctx, n, exited.ID, containerLines))
	}
	for _, unit := range units {
		section("Errors in the journal of "+unit, lastErrors(journalOf(ctx, n, unit)))
	}
	return report.String()
}

// LastLines returns the latest errors of a unit, or if it has reported none, its last lines.
func LastLines(ctx context.Context, n node.Node, unit string) string {
	journal := journalOf(ctx, n, unit)
	if found := lastErrors(journal); found != "" {
		return found
	}
	lines := strings.Split(strings.TrimSpace(journal), "\n")
	return strings.Join(lines[max(len(lines)-journalLines, 0):], "\n")
}

func journalOf(ctx context.Context, n node.Node, unit string) string {
	journal, _ := node.Output(ctx, n, "journalctl", "--unit", unit, "--lines=500", "--output=cat", "--no-pager")
	return journal
}

// exitedContainers returns the latest exited container of each name.
func exitedContainers(ctx context.Context, n node.Node) (latest []cri.Container) {
	exited, _ := cri.List(ctx, n, cri.Exited)
	for _, c := range exited {
		if !slices.ContainsFunc(latest, func(seen cri.Container) bool { return seen.Metadata.Name == c.Metadata.Name }) {
			latest = append(latest, c)
		}
	}
	return latest
}

var (
	errorLine = regexp.MustCompile(`^[EF]\d{4} |level=(error|fatal)|^(Error|panic)|` +
		`msg="(Error|[EF]\d{4} )|[Ff]ailed (with|at step|to start)`)
	// lineStamp is the part of a log line that differs between repeats.
	lineStamp = regexp.MustCompile(`^[EF]\d{4} [\d:.]+ +\d+ |^time="[^"]*" `)
)

// lastErrors returns the latest distinct errors of a journal.
func lastErrors(journal string) string {
	var found []string
	for line := range strings.Lines(journal) {
		if errorLine.MatchString(line) {
			line = strings.TrimSpace(lineStamp.ReplaceAllString(line, ""))
			found = slices.DeleteFunc(found, func(seen string) bool { return seen == line })
			found = append(found, line)
		}
	}
	return strings.Join(found[max(len(found)-journalLines, 0):], "\n")
}
