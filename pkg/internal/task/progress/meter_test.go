package progress

import "testing"

func TestAnEstimateThatIsPassedGrows(t *testing.T) {
	var last Event
	meter := &Meter{report: func(e Event) { last = e }}
	meter.AddBytes(0, 1_980_000)
	meter.AddBytes(2_140_000, 0)
	if last.Detail != "2.14MB of 2.14MB" {
		t.Errorf("got %q", last.Detail)
	}
	unknown := &Meter{report: func(e Event) { t.Errorf("with no total, got %q", e.Detail) }}
	unknown.AddBytes(1, 0)
}
