package main

import (
	"encoding/xml"
	"strings"
	"testing"
	"time"
)

func TestReport(t *testing.T) {
	var r results
	add := func(work, tool string, times ...int) {
		for _, took := range times {
			r.addTime(work, tool, time.Duration(took)*time.Second)
		}
	}
	add(floor, ours, 5, 3)
	add(small.usable(), ours, 30, 10, 12)
	add(small.usable(), peer, 48)
	add(large.usable(), ours, 48, 46, 66)
	r.deriveWorkerCost()
	add(volumeCopied, ours, 2, 4, 9)
	add(volumeSaved, ours, 6, 5, 8)
	add(ha.reset(), ours, 7)
	r.deriveRatios()
	if r.find("3 + 2: reset ÷ kind's time to usable").byTool != nil {
		t.Error("a reset is compared with a time of kind's that was not measured")
	}

	var table strings.Builder
	r.print(&table)
	for _, want := range []string{
		"| the floor | 4.00 s (3.00–5.00) | 1.00 |  |  |",
		"| 1 + 2: usable | 12.0 s (10.0–30.0) | 3.00 | 48.0 s (48.0–48.0) | 0.25 |",
		"| each worker past the second | 2.00 s (1.00–3.00) | 0.50 |  |  |",
		"| snapshot ÷ tar copy | 1.50 × (1.25–2.00) |  |  |  |",
	} {
		if !strings.Contains(table.String(), want+"\n") {
			t.Errorf("%q is not in\n%s", want, &table)
		}
	}

	var chart struct {
		Bars []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"g>rect"`
	}
	err := xml.Unmarshal([]byte(r.chart()), &chart)
	if err != nil || len(chart.Bars) != 3 || chart.Bars[1].Width != 4*chart.Bars[0].Width {
		t.Errorf("the chart has the bars %v: %v", chart.Bars, err)
	}
}

func TestChooseParts(t *testing.T) {
	if parts, err := chooseParts("volume,reset"); err != nil || len(parts) != 2 {
		t.Errorf("got %q, %v", parts, err)
	}
	if _, err := chooseParts("reset,resets"); err == nil || !strings.Contains(err.Error(), `"resets"`) {
		t.Errorf("a misspelt part: %v", err)
	}
}
