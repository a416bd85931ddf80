//go:build linux

package relay

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestDialWaitsOnlyForAListenerThatMayStillStart(t *testing.T) {
	for network, want := range map[string]time.Duration{"unix": dialTimeout, "unknown": 0} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			_, err := Dial(network, filepath.Join(t.TempDir(), "s"))
			if waited := time.Since(began).Truncate(time.Second); err == nil || waited != want {
				t.Errorf("%s: got %v after %v", network, err, waited)
			}
		})
	}
}
