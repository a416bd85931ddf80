package cmd

import (
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func TestTheQuestionsAboutOneClusterStayTogether(t *testing.T) {
	var (
		asked    []string
		terminal sync.Mutex
		asking   sync.WaitGroup
	)
	shared := cluster.Manager{Ask: func(question string, _ bool) (string, error) {
		asked = append(asked, question)
		runtime.Gosched()
		return "", nil
	}}
	for name, questions := range map[string]int{"a": 20, "b": 20, "c": 20, "silent": 0} {
		asking.Go(func() {
			manager, done := takeTurn(shared, &terminal)
			defer done()
			for range questions {
				_, _ = manager.Ask(name, true)
			}
		})
	}
	asking.Wait()
	if len(asked) != 60 || len(slices.Compact(slices.Clone(asked))) != 3 {
		t.Errorf("asked %q", asked)
	}
}
