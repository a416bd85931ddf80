// Package cache is the directory of downloads and bundles. Several runs may use it at once.
package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// DirVariable moves the cache.
const DirVariable = "KINDLIKE_CACHE_DIR"

// Cache is a directory of entries, each of which is either complete or absent.
type Cache struct {
	Dir    string
	Report progress.Reporter
}

// Default returns the user's cache. It creates nothing.
func Default(report progress.Reporter) (Cache, error) {
	dir := os.Getenv(DirVariable)
	if dir == "" {
		home, err := os.UserCacheDir()
		if err != nil {
			return Cache{}, fmt.Errorf("no cache directory: %w; set %s", err, DirVariable)
		}
		dir = filepath.Join(home, "kindlike")
	}
	dir, err := filepath.Abs(dir)
	return Cache{Dir: dir, Report: report}, err
}

// Path is where the entry with this slash-separated name is, or would be.
func (c Cache) Path(name string) string { return filepath.Join(c.Dir, filepath.FromSlash(name)) }

// Has reports whether the entry is complete.
func (c Cache) Has(name string) bool {
	_, err := os.Stat(c.Path(name))
	return err == nil
}

// Lock waits until no other run works on the entry. The lock ends with the process that holds it.
func (c Cache) Lock(ctx context.Context, name string) (unlock func(), err error) {
	leave, err := takeTurn(ctx, c.Path(name))
	if err != nil {
		return nil, err
	}
	release, err := c.lock(ctx, name, "Waiting for another kindlike that is working on "+name)
	if err != nil {
		leave()
		return nil, err
	}
	return sync.OnceFunc(func() {
		release()
		leave()
	}), nil
}

// turns maps each path that this process works on to a channel that is closed afterwards.
var turns sync.Map

// takeTurn queues the goroutines of one process, which a file lock would report as other processes.
func takeTurn(ctx context.Context, path string) (leave func(), err error) {
	for ours := make(chan struct{}); ; {
		theirs, taken := turns.LoadOrStore(path, ours)
		if !taken {
			return func() {
				turns.Delete(path)
				close(ours)
			}, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return nil, fmt.Errorf("locking %s: %w", path, ctx.Err())
		}
	}
}

func (c Cache) lock(ctx context.Context, name, waiting string) (unlock func(), err error) {
	path := c.Path(name) + ".lock"
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("cannot write to the cache: %w; set %s to a writable directory", err, DirVariable)
	}
	lock := flock.New(path)
	locked, err := lock.TryLock()
	if err == nil && !locked {
		c.Report.Notef("%s", waiting)
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil {
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return func() { _ = lock.Unlock() }, nil
}

// Resume returns the entry's path, calling complete first if the entry is absent.
// complete works on a partial path, which holds whatever an interrupted run left there.
func (c Cache) Resume(ctx context.Context, name string, complete func(partial string) error) (string, error) {
	path := c.Path(name)
	if c.Has(name) {
		// Pruning goes by the last use. A cache that cannot be written is not pruned.
		_ = os.Chtimes(path, time.Time{}, time.Now())
		return path, nil
	}
	unlock, err := c.Lock(ctx, name)
	if err != nil {
		return "", err
	}
	defer unlock()
	if c.Has(name) {
		return path, nil
	}
	if err := complete(path + ".partial"); err != nil {
		return "", err
	}
	return path, os.Rename(path+".partial", path)
}

// Fill is Resume for an entry that is a directory, and is made from nothing each time.
func (c Cache) Fill(ctx context.Context, name string, fill func(dir string) error) (string, error) {
	return c.Resume(ctx, name, func(dir string) error {
		if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
			return err
		}
		if err := fill(dir); err != nil {
			return errors.Join(err, os.RemoveAll(dir))
		}
		return nil
	})
}

// EachAbandoned calls do for each entry of dir that has a lock which no process holds.
func (c Cache) EachAbandoned(dir string, do func(name string) error) (err error) {
	files, _ := os.ReadDir(c.Path(dir)) // A directory that is not there has no entries.
	for _, file := range files {
		name, isLock := strings.CutSuffix(file.Name(), ".lock")
		if !isLock {
			continue
		}
		lock := flock.New(c.Path(dir+"/"+file.Name()), flock.SetFlag(os.O_RDONLY))
		if locked, _ := lock.TryLock(); locked {
			err = errors.Join(err, do(name), lock.Unlock())
		}
	}
	return err
}

// Forget removes an entry and its lock. No other run may be about to lock it.
func (c Cache) Forget(name string) error {
	if err := os.RemoveAll(c.Path(name)); err != nil {
		return err
	}
	_ = os.Remove(c.Path(name) + ".lock") // Windows refuses while it is held, and a stray lock is harmless.
	return nil
}

// Mark notes that something happened now. A mark only saves time, so failing to make one is no error.
func (c Cache) Mark(name string) {
	if os.MkdirAll(filepath.Dir(c.Path(name)), 0o755) == nil {
		_ = os.WriteFile(c.Path(name), []byte("\n"), 0o644)
	}
}

// Marked returns when an entry was last marked or used, or the zero time.
func (c Cache) Marked(name string) time.Time {
	info, err := os.Stat(c.Path(name))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
