package main

import (
	"fmt"
	"strings"
)

// chart draws the median time until each shape is usable.
func (r *results) chart() string {
	const left, longest, barHeight = 70, 440, 22
	colours := map[string]string{ours: "#1a7f5a", peer: "#9aa3ad"}
	var slowest float64
	for _, s := range shapes {
		for _, times := range r.find(s.usable()).byTool {
			slowest = max(slowest, times.median())
		}
	}
	var bars strings.Builder
	y := 44
	for _, s := range shapes {
		byTool := r.find(s.usable()).byTool
		if byTool == nil {
			continue
		}
		fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left-10, y+15, s)
		for _, tool := range []string{ours, peer} {
			if times := byTool[tool]; times != nil {
				width := times.median() / slowest * longest
				fmt.Fprintf(&bars, `<rect x="%d" y="%d" width="%.0f" height="%d" fill="%s"/>`,
					left, y, width, barHeight-3, colours[tool])
				fmt.Fprintf(&bars, `<text x="%.0f" y="%d">%s, %.1f s</text>`+"\n", left+width+6, y+15, tool, times.median())
				y += barHeight
			}
		}
		y += barHeight / 2
	}
	return fmt.Sprintf(frame, y, &bars)
}

const frame = `<svg xmlns="http://www.w3.org/2000/svg" width="640" height="%d" font-family="sans-serif" font-size="14">
<rect width="640" height="%[1]d" fill="white"/>
<text x="12" y="26" font-weight="bold">Time to a usable cluster, by control planes + workers</text>
<g>
%s</g>
</svg>
`
