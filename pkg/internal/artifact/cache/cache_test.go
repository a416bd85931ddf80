package cache

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

func TestFillStartsCleanAndKeepsOnlyWhatIsComplete(t *testing.T) {
	c := Cache{Dir: t.TempDir()}
	broken := errors.New("broken")
	fail := func(string) error { return broken }
	if _, err := c.Fill(t.Context(), "a/b", fail); !errors.Is(err, broken) || c.Has("a/b") {
		t.Fatalf("got %v", err)
	}
	if err := os.MkdirAll(c.Path("a/b.partial/left-by-a-killed-run"), 0o755); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		// Mkdir fails if it is called twice.
		dir, err := c.Fill(t.Context(), "a/b", func(dir string) error { return os.Mkdir(filepath.Join(dir, "new"), 0o755) })
		if entries, _ := os.ReadDir(dir); err != nil || len(entries) != 1 || entries[0].Name() != "new" {
			t.Fatalf("got %v, %v", entries, err)
		}
	}
}

func TestOnlyAnotherProcessIsCalledAnotherKindlike(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var notes atomic.Int32
		c := Cache{Dir: t.TempDir(), Report: func(progress.Event) { notes.Add(1) }}
		contend := func() {
			began := time.Now()
			var all sync.WaitGroup
			for range 3 {
				all.Go(func() {
					unlock, err := c.Lock(t.Context(), "a")
					if err != nil {
						t.Error(err)
						return
					}
					time.Sleep(time.Second)
					unlock()
				})
			}
			all.Wait()
			if time.Since(began) < 3*time.Second {
				t.Error("two held the lock at once")
			}
		}
		contend()
		if notes.Load() != 0 {
			t.Errorf("%d notes with no other process", notes.Load())
		}
		other := flock.New(c.Path("a.lock"))
		if err := other.Lock(); err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(time.Second, func() { _ = other.Unlock() })
		contend()
		if notes.Load() != 1 {
			t.Errorf("%d notes about one other process", notes.Load())
		}
	})
}

func TestKeyKeepsInputsApart(t *testing.T) {
	if Key("ab", "c") == Key("a", "bc") {
		t.Error("two lists have one key")
	}
}

func TestNothingIsRemovedWhileARunUsesTheCache(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	c := Cache{Dir: t.TempDir(), Report: func(progress.Event) { giveUp() }}
	first, second := c.Use(t.Context()), c.Use(t.Context())
	first()
	if _, err := c.Exclude(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("with one user left, got %v", err)
	}
	second()
	release, err := c.Exclude(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	release()
}
