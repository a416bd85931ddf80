package kubeconfig

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// CheckWritable finds out whether Merge would work, and leaves nothing behind.
func CheckWritable(path string) (err error) {
	defer func() { err = explain(path, err) }()
	if isDevice(path) {
		return nil
	}
	if _, err := load(path); err != nil {
		return err
	}
	// The lock goes beside the path, and the new content beside the file that it leads to.
	for _, file := range []string{path, resolve(path)} {
		dir := filepath.Dir(file)
		for !exists(dir) && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
		trial, err := os.CreateTemp(dir, ".kindlike-*")
		if failed, ok := errors.AsType[*fs.PathError](err); ok {
			return &fs.PathError{Op: "writing in", Path: dir, Err: failed.Err}
		}
		if err := errors.Join(trial.Close(), os.Remove(trial.Name())); err != nil {
			return err
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// isDevice is true of /dev/null, which scripts use to say "no kubeconfig", and of /dev/stdout.
func isDevice(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

// mentions reports whether a file has entries with the name. Of one that cannot be parsed, it goes by the text.
func mentions(path, name string) bool {
	if isDevice(path) {
		return false
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return false
	}
	d, err := parseDocument(data)
	if err != nil {
		return bytes.Contains(data, []byte(name))
	}
	d.remove(name)
	return d.changed
}

// load reads a file that we mean to replace. Replacing it would work even if it were
// read-only, so it is opened for writing to respect that.
func load(path string) (*document, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return parseDocument(nil)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	return parseDocument(data)
}

func update(ctx context.Context, path string, change func(*document)) (err error) {
	defer func(given string) { err = explain(given, err) }(path)
	read, write := load, replace
	if isDevice(path) {
		read = func(string) (*document, error) { return parseDocument(nil) }
		write = overwrite
	} else {
		unlock, err := lock(ctx, path)
		if err != nil {
			return err
		}
		defer unlock()
		path = resolve(path)
	}
	d, err := read(path)
	if err != nil {
		return err
	}
	change(d)
	if !d.changed {
		return nil
	}
	data, err := d.encode()
	if err != nil {
		return err
	}
	return write(path, data)
}

// resolve follows symbolic links, even to a file that is yet to be made, so that they stay links.
func resolve(path string) string {
	for range 40 {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil && !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return path
}

func overwrite(path string, data []byte) error { return os.WriteFile(path, data, 0o600) }

// replace swaps the whole file at once, and keeps its mode and owner.
func replace(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	next, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(next.Name())
	_, err = next.Write(data)
	if old, statErr := os.Stat(path); statErr == nil {
		keepOwner(next, old)
		// The mode of an empty file, as from touch, was not chosen with keys in mind.
		if old.Size() > 0 {
			err = errors.Join(err, next.Chmod(old.Mode().Perm()))
		}
	}
	if err := errors.Join(err, next.Sync(), next.Close()); err != nil {
		return err
	}
	if err := os.Rename(next.Name(), path); !errors.Is(err, syscall.EBUSY) {
		return err
	}
	// A file that is mounted into a container cannot be replaced.
	return overwrite(path, data)
}
