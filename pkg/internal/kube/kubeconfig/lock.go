package kubeconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/apimachinery/pkg/util/wait"
)

// lockTimeout is far longer than any client holds the lock.
const lockTimeout = 10 * time.Second

// lockContent is the content of our lock files. kubectl's are empty.
const lockContent = "kindlike\n"

// lock takes kubectl's lock, which is the existence of "<path>.lock". We also hold a kernel
// lock on that file, so that one left by a killed kindlike can be told from a live one, and taken over.
func lock(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	path += ".lock"
	ctx, cancel := context.WithTimeoutCause(ctx, lockTimeout,
		fmt.Errorf("another process has held the lock for %v (if none is running, delete %s)", lockTimeout, path))
	defer cancel()
	var held *flock.Flock
	err = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (_ bool, err error) {
		held, err = tryLock(path)
		return held != nil, err
	})
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return func() { release(path, held) }, nil
}

// tryLock returns nil if someone else has the lock.
func tryLock(path string) (*flock.Flock, error) {
	held := flock.New(path, flock.SetFlag(os.O_RDWR))
	created, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return takeOver(path, held), nil
	}
	if err != nil {
		return nil, err
	}
	// The content promises a kernel lock, so on a filesystem that has none, the file stays empty.
	if held.Lock() == nil {
		_, _ = created.WriteString(lockContent)
	}
	return held, created.Close()
}

func takeOver(path string, held *flock.Flock) *flock.Flock {
	if content, err := os.ReadFile(path); err != nil || string(content) != lockContent {
		return nil
	}
	if locked, _ := held.TryLock(); !locked {
		return nil
	}
	// Its owner may have let go in the ordinary way meanwhile, and another file may be at the path.
	lockedFile, lockedErr := held.Stat()
	atPath, pathErr := os.Stat(path)
	if lockedErr == nil && pathErr == nil && os.SameFile(lockedFile, atPath) && lockedFile.Size() > 0 {
		return held
	}
	_ = held.Unlock()
	return nil
}

func release(path string, held *flock.Flock) {
	// Removing first keeps others from taking over a lock that is going. Windows cannot remove an open file.
	removeErr := os.Remove(path)
	_ = held.Unlock()
	if removeErr != nil {
		_ = os.Remove(path)
	}
}
