package main

import (
	"fmt"
	"io"
	"log"
	"slices"
	"time"
)

const (
	floor              = "the floor"
	seconds, megabytes = "s", "MB"
	multiple           = "×"
)

// samples are the measurements of one thing with one tool.
type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// row is one thing that was measured.
type row struct {
	work, unit string
	byTool     map[string]samples
}

// results are in the order in which they were first measured.
type results []row

func (r *results) addTime(work, tool string, took time.Duration) {
	r.add(work, seconds, tool, took.Seconds())
}

func (r *results) addSize(work, tool string, bytes int64) {
	r.add(work, megabytes, tool, float64(bytes)/1e6)
}

func (r *results) add(work, unit, tool string, value float64) {
	log.Printf("%s, %s: %.2f %s", work, tool, value, unit)
	if r.find(work).byTool == nil {
		*r = append(*r, row{work: work, unit: unit, byTool: map[string]samples{}})
	}
	byTool := r.find(work).byTool
	byTool[tool] = append(byTool[tool], value)
}

func (r *results) find(work string) row {
	if i := slices.IndexFunc(*r, func(each row) bool { return each.work == work }); i >= 0 {
		return (*r)[i]
	}
	return row{}
}

// deriveWorkerCost compares each round's large cluster with its small one.
func (r *results) deriveWorkerCost() {
	few, many := r.find(small.usable()).byTool[ours], r.find(large.usable()).byTool[ours]
	for i := range min(len(few), len(many)) {
		r.add("each worker past the second", seconds, ours, (many[i]-few[i])/float64(large.workers-small.workers))
	}
}

// deriveRatios divides our times by the median of the work that each is compared with, where both were measured.
func (r *results) deriveRatios() {
	for _, ratio := range []struct{ title, work, reference, tool string }{
		{"1 + 0: reset ÷ kind's time to usable", single.reset(), single.usable(), peer},
		{"3 + 2: reset ÷ kind's time to usable", ha.reset(), ha.usable(), peer},
		{"snapshot ÷ tar copy", volumeSaved, volumeCopied, ours},
		{"restore ÷ tar copy", volumeRestored, volumeCopied, ours},
		{"1 + 1: start ÷ create", pairStarted, pairCreated, ours},
	} {
		reference := r.find(ratio.reference).byTool[ratio.tool]
		if len(reference) == 0 {
			continue
		}
		for _, took := range r.find(ratio.work).byTool[ours] {
			r.add(ratio.title, multiple, ours, took/reference.median())
		}
	}
}

// print writes a Markdown table.
func (r *results) print(out io.Writer) {
	fmt.Fprintln(out, "| Work | kindlike: median (range) | In floors | kind | kindlike ÷ kind |\n|---|---|---|---|---|")
	for _, each := range *r {
		var floors, ratio string
		own, theirs := each.byTool[ours], each.byTool[peer]
		if len(own) > 0 && each.unit == seconds {
			floors = fmt.Sprintf("%.2f", own.median()/r.find(floor).byTool[ours].median())
		}
		if len(own) > 0 && len(theirs) > 0 {
			ratio = fmt.Sprintf("%.2f", own.median()/theirs.median())
		}
		fmt.Fprintf(out, "| %s | %s | %s | %s | %s |\n",
			each.work, own.describe(each.unit), floors, theirs.describe(each.unit), ratio)
	}
}

func (s samples) describe(unit string) string {
	if len(s) == 0 {
		return ""
	}
	decimals := 1
	if unit == megabytes {
		decimals = 0
	} else if s.median() < 5 {
		decimals = 2
	}
	return fmt.Sprintf("%.*f %s (%.*f–%.*f)", decimals, s.median(), unit, decimals, slices.Min(s), decimals, slices.Max(s))
}
