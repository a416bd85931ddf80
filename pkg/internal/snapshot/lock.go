package snapshot

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

const (
	lockFile     = "kindlike.lock"
	lockInterval = 10 * time.Millisecond
	// releaseTimeout bounds the wait to clean up. The next run removes what is left.
	releaseTimeout = 10 * time.Second
)

func lockIn(dir string) *flock.Flock {
	// NFS gives an exclusive lock only on a file that is open for writing.
	return flock.New(filepath.Join(dir, lockFile), flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o600))
}

// locked calls do while nobody else takes hold of, renames or removes a directory of the store.
// It first removes the temporary directories that nobody holds, such as those of killed runs.
func (s Store) locked(ctx context.Context, do func() error) error {
	const unwritable = "cannot write to the snapshots' directory: %w; set %s to a writable directory"
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return fmt.Errorf(unwritable, err, DirVariable)
	}
	lock := lockIn(s.Dir)
	if _, err := lock.TryLockContext(ctx, lockInterval); err != nil {
		if ctx.Err() != nil {
			return fmt.Errorf("locking %s: %w", s.Dir, err)
		}
		return fmt.Errorf(unwritable, err, DirVariable)
	}
	defer lock.Close()
	// What cannot be removed now is tried again by the next run.
	stems, _ := s.stems(temporarySuffix)
	for _, stem := range stems {
		_ = removeUnused(filepath.Join(s.Dir, stem+temporarySuffix))
	}
	return do()
}

// removeUnused removes a directory unless somebody holds it. The store must be locked.
func removeUnused(dir string) error {
	lock := lockIn(dir)
	unused, err := lock.TryLock()
	if !unused {
		return err
	}
	if err := lock.Close(); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

func (s Store) temporaryPath() string { return filepath.Join(s.Dir, rand.Text()+temporarySuffix) }

// heldDir is a directory of blobs that nobody removes. Its root and its lock follow it when it is renamed.
type heldDir struct {
	store Store
	root  *os.Root
	lock  *flock.Flock
}

// hold needs the store to be locked.
func (s Store) hold(dir string) (*heldDir, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	lock := lockIn(dir)
	if err := lock.RLock(); err != nil {
		_ = root.Close()
		return nil, fmt.Errorf("locking %s: %w", dir, err)
	}
	return &heldDir{store: s, root: root, lock: lock}, nil
}

func (s Store) holdTemporary(ctx context.Context) (held *heldDir, err error) {
	err = s.locked(ctx, func() error {
		dir := s.temporaryPath()
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
		held, err = s.hold(dir)
		return err
	})
	return held, err
}

// release removes the directory too, if it is temporary or deleted and nobody else holds it.
func (d *heldDir) release() {
	_ = d.root.Close()
	_ = d.lock.Close()
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	_ = d.store.locked(ctx, func() error { return nil })
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
