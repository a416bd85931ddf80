package provider

import (
	"errors"
	"io"
	"sync/atomic"
	"time"
)

// HoldScript is for bash, and runs until its input ends or has been silent for a minute.
// The input ends when a holder dies, and falls silent when its machine or its network does.
const HoldScript = "while read -r -t 60; do :; done"

const heartbeat = 5 * time.Second

// Hold keeps a [HoldScript] running until stop is called. awaitEnd must return when the script
// has ended. If that comes first, lost is called.
func Hold(input io.Writer, awaitEnd func(), lost func(error)) (stop func()) {
	var released atomic.Bool
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		awaitEnd()
		if !released.Load() {
			lost(errors.New("the cluster's lock was lost, as happens when kindlike is suspended or cut off for a minute; " +
				"run the command again"))
		}
	}()
	go func() {
		for {
			select {
			case <-ended:
				return
			case <-time.After(heartbeat):
				_, _ = io.WriteString(input, "\n") // A failure shows as the script's end.
			}
		}
	}()
	return func() { released.Store(true) }
}
