package cache

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/kindlike/kindlike/pkg/internal/artifact/unused"
)

// usersLock is shared by the runs that use entries or node images, and is held alone by one that removes any.
const usersLock = "in-use"

// Use keeps [Cache.Exclude] waiting until release is called. A read-only cache needs no lock: it cannot be pruned.
func (c Cache) Use(ctx context.Context) (release func()) {
	if os.MkdirAll(c.Dir, 0o755) != nil {
		return func() {}
	}
	lock := flock.New(c.Path(usersLock + ".lock"))
	_, _ = lock.TryRLockContext(ctx, 100*time.Millisecond)
	return func() { _ = lock.Unlock() }
}

// Exclude waits until no other run uses the cache, and keeps new ones waiting.
func (c Cache) Exclude(ctx context.Context) (release func(), err error) {
	return c.lock(ctx, usersLock, "Waiting for another kindlike that is building an image or creating nodes")
}

// Unused returns what interrupted runs left in a directory, and its entries that old accepts. Only with [Cache.Exclude]
// may they be removed. An entry is known by its lock, so files that someone else keeps there are safe.
func (c Cache) Unused(dir string, old func(name string, used time.Time) bool) (items []unused.Item, err error) {
	err = c.EachAbandoned(dir, func(name string) error {
		entry := dir + "/" + name
		found := entry
		if !c.Has(entry) {
			found += ".partial"
		} else if !old(name, c.Marked(entry)) {
			return nil
		}
		if path := c.Path(found); c.Has(found) {
			remove := func(context.Context) error { return c.remove(entry) }
			items = append(items, unused.Item{Kind: unused.Cached, Name: path, Size: sizeOf(path), Remove: remove})
		}
		return nil
	})
	return items, err
}

// remove renames an entry first, so that the entry is complete or absent even if the removal is interrupted.
func (c Cache) remove(entry string) error {
	partial := c.Path(entry) + ".partial"
	if c.Has(entry) {
		if err := errors.Join(os.RemoveAll(partial), os.Rename(c.Path(entry), partial)); err != nil {
			return err
		}
	}
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	return c.Forget(entry)
}

func sizeOf(path string) (size int64) {
	// What cannot be read shows when it is removed.
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return nil
	})
	return size
}
