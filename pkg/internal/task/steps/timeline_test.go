package steps

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestCriticalPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan := Plan{Timeline: &Timeline{}}
		add := func(title string, seconds int, after ...*Step) *Step {
			return plan.Add(Step{Title: title, After: after, Do: func(context.Context) error {
				time.Sleep(time.Duration(seconds) * time.Second)
				return nil
			}})
		}
		end := plan.Timeline.Begin("lock")
		time.Sleep(time.Second)
		end()
		quick, slow := add("quick", 1), add("slow", 5)
		add("aside", 7, quick)
		add("last", 4, quick, slow)
		if err := plan.Run(t.Context(), nil, silent); err != nil {
			t.Fatal(err)
		}

		spans := plan.Timeline.Spans()
		var critical []string
		var total time.Duration
		for _, span := range spans {
			if span.Critical {
				critical = append(critical, span.Title)
				total += span.Ended.Sub(span.Began)
			}
		}
		if len(spans) != 5 || !slices.Equal(critical, []string{"lock", "slow", "last"}) || total != 10*time.Second {
			t.Errorf("of %d spans, %q are critical, and take %v", len(spans), critical, total)
		}
	})
}
