package provider

import (
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAHoldBeatsUntilItsScriptEndsAndReportsOnlyAnUnaskedEnd(t *testing.T) {
	for _, released := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			output, input := io.Pipe()
			ended := make(chan struct{})
			var lost atomic.Bool
			stop := Hold(input, func() { <-ended }, func(error) { lost.Store(true) })
			began := time.Now()
			beats := make([]byte, 3)
			_, err := io.ReadFull(output, beats)
			if err != nil || string(beats) != "\n\n\n" || time.Since(began) >= time.Minute {
				t.Errorf("got %q, %v after %v", beats, err, time.Since(began))
			}
			if released {
				stop()
			}
			close(ended)
			synctest.Wait()
			if lost.Load() == released {
				t.Errorf("released: %v, lost: %v", released, lost.Load())
			}
		})
	}
}
