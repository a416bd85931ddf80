package interruptible

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheWaitEndsSoonAfterTheContext(t *testing.T) {
	const timeout = time.Minute
	cause, own := errors.New("interrupted"), errors.New("the work's own")
	for name, test := range map[string]struct {
		takes, wantWait  time.Duration
		returns, wantErr error
	}{
		"success":                  {time.Second, time.Second, nil, nil},
		"failure":                  {time.Second, time.Second, own, own},
		"failure within the grace": {timeout + grace/2, timeout + grace/2, own, own},
		"success within the grace": {timeout + grace/2, timeout + grace/2, nil, cause},
		"work that hangs":          {time.Hour, timeout + grace, nil, cause},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeoutCause(t.Context(), timeout, cause)
			defer cancel()
			began := time.Now()
			err := Do(ctx, func() error {
				select {
				case <-time.After(test.takes):
				case <-t.Context().Done():
				}
				return test.returns
			})
			if !errors.Is(err, test.wantErr) || time.Since(began) != test.wantWait {
				t.Errorf("%s: got %v after %v", name, err, time.Since(began))
			}
		})
	}
}
