package cmd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// describeDifference lists what a reset would change. Volumes come first, because their data is the worst to lose.
func describeDifference(name string, d cluster.Difference, listAll bool) string {
	discarded := d.Discarded
	if !listAll {
		discarded = foldNamespaces(discarded)
	}
	lists := section("Discard", slices.Concat(asVolumes(d.DiscardedVolumes), discarded)) +
		section("Restore", slices.Concat(asVolumes(d.RestoredVolumes), d.Restored)) +
		section("Restart", d.Restarted)
	if lists == "" {
		return fmt.Sprintf("Cluster %q has no objects or volumes to discard or restore.\n", name)
	}
	return fmt.Sprintf("A reset of cluster %q would make these changes.\n%s", name, lists)
}

func section(heading string, lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return heading + ":\n  " + strings.Join(lines, "\n  ") + "\n"
}

func asVolumes(claims []string) (lines []string) {
	for _, claim := range claims {
		lines = append(lines, "the data of volume "+claim)
	}
	return lines
}

// foldNamespaces leaves out the objects in each namespace that is listed itself, and counts them on its line.
func foldNamespaces(objects []string) (lines []string) {
	const prefix = "namespaces "
	contents := map[string]int{}
	for _, object := range objects {
		if namespace, is := strings.CutPrefix(object, prefix); is {
			contents[namespace] = 0
		}
	}
	for _, object := range objects {
		_, path, _ := strings.Cut(object, " ")
		namespace, _, namespaced := strings.Cut(path, "/")
		if _, listed := contents[namespace]; listed && namespaced {
			contents[namespace]++
		} else {
			lines = append(lines, object)
		}
	}
	for i, line := range lines {
		if namespace, is := strings.CutPrefix(line, prefix); is && contents[namespace] > 0 {
			lines[i] += ", with " + count(contents[namespace], "object")
		}
	}
	return lines
}

// countDifference says in a few words what a reset has changed.
func countDifference(d cluster.Difference) string {
	var parts []string
	add := func(names []string, noun, verb string) {
		if len(names) > 0 {
			parts = append(parts, count(len(names), noun)+" "+verb)
		}
	}
	add(d.Discarded, "object", "discarded")
	add(d.DiscardedVolumes, "volume", "discarded")
	add(d.Restored, "object", "restored")
	add(d.RestoredVolumes, "volume", "restored")
	add(d.Restarted, "pod", "restarted")
	return cmp.Or(strings.Join(parts, ", "), "no objects or volumes had changed")
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
