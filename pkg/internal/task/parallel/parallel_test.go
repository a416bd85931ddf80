package parallel

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestMapKeepsTheOrderAndTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		items := make([]int, Limit+1)
		for i := range items {
			items[i] = i
		}
		began := time.Now()
		got := Map(items, func(i int) int {
			time.Sleep(time.Second - time.Duration(i))
			return i
		})
		if rounds := time.Since(began).Round(time.Second); !slices.Equal(got, items) || rounds != 2*time.Second {
			t.Errorf("got %v after %v, want the items after two rounds", got, rounds)
		}
	})
}

func TestEachReportsEveryFailure(t *testing.T) {
	first, last := errors.New("first"), errors.New("last")
	err := Each([]error{first, nil, last}, func(err error) error { return err })
	if !errors.Is(err, first) || !errors.Is(err, last) {
		t.Errorf("got %v", err)
	}
}

func TestUntilErrorCancelsTheOthersAndKeepsTheCause(t *testing.T) {
	failure := errors.New("failure")
	err := UntilError(t.Context(), []error{nil, failure}, func(ctx context.Context, err error) error {
		if err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	})
	if !errors.Is(err, failure) || errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
