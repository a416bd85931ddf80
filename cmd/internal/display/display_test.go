package display

import (
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func TestPlainLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		d := New(&out)
		d.Show(cluster.Event{Kind: cluster.StepStarted, Text: "Compiling"})
		d.Show(cluster.Event{Kind: cluster.StepAdvanced, Text: "Compiling", Fraction: 0.5, Detail: "1/2"})
		time.Sleep(45 * time.Second)
		d.Notef("a note")
		d.Show(cluster.Event{Kind: cluster.StepFailed, Text: "Compiling"})
		d.Close()
		if want := " • Compiling ...\n • Compiling ... 1/2, 30.0s\na note\n ✗ Compiling (45.0s)\n"; out.String() != want {
			t.Errorf("got %q", &out)
		}
	})
}

func TestLiveLinesNeverWrap(t *testing.T) {
	codes := regexp.MustCompile("\x1b\\[[0-9]*m|\n")
	running := &step{title: "Downloading Kubernetes v1.34.3", fraction: 0.25, detail: "100MB of 400MB"}
	for width := 5; width <= 100; width++ {
		live := style{live: true, width: func() int { return width }}
		line := codes.ReplaceAllString(live.runningLine(running, time.Second), "")
		hasBar := strings.Contains(line, " █████░░░░░░░░░░░░░░░ 100MB of 400MB  1.0s")
		if utf8.RuneCountInString(line) >= width || (width == 80 && !hasBar) {
			t.Errorf("at width %d: %q", width, line)
		}
	}
}

func TestReasonsAreShownWholeAndRepeatedByTheHeartbeat(t *testing.T) {
	for _, live := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			d := New(&out)
			d.style = style{live: live, width: func() int { return 20 }}
			d.Show(cluster.Event{Kind: cluster.Waiting, Text: "Waiting for the lock", Detail: "it is held"})
			d.Show(cluster.Event{Kind: cluster.StepStarted, Text: "Starting"})
			time.Sleep(10 * time.Second)
			d.Show(cluster.Event{Kind: cluster.Waiting, Text: "Starting", Detail: "the API server waits for etcd"})
			time.Sleep(35 * time.Second)
			d.Close()
			want := []string{" • Waiting for the lock: it is held\n", " • Starting: the API server waits for etcd\n"}
			if !live {
				want = append(want, " • Starting ... 40.0s; last seen: the API server waits for etcd\n")
			}
			for _, line := range want {
				if strings.Count(out.String(), line) != 1 {
					t.Errorf("live: %v; want %q once in %q", live, line, &out)
				}
			}
		})
	}
}
