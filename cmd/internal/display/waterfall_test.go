package display

import (
	"testing"
	"time"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func TestWaterfall(t *testing.T) {
	at := func(seconds int64) time.Time { return time.Unix(seconds, 0) }
	got := Waterfall(at(0), []cluster.Timing{
		{Title: "Creating nodes", Began: at(0), Ended: at(1), Critical: true},
		{Title: "Joining workers", Node: "worker10", Began: at(1), Ended: at(2)},
		{Title: "Joining", Detail: "Starting the kubelet", Node: "worker9", Began: at(1), Ended: at(4), Critical: true},
	})
	const want = `Timings; * marks the critical path  start   took 0                                     4.0s
cluster
 * Creating nodes                    0.00   1.00 |███████████                             |
worker9
 * Starting the kubelet              1.00   3.00 |          ██████████████████████████████|
worker10
   Joining workers                   1.00   1.00 |          ░░░░░░░░░░░                   |`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
