package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// writeOutput sends binary data to a file, or with "-", to standard output.
func (a *app) writeOutput(path string, write func(io.Writer) error) error {
	switch {
	case path != "-":
		return replaceFile(path, write)
	case isTerminal(a.stdout):
		return errors.New("standard output is a terminal, and the data is binary; name a file, or redirect the output")
	}
	return write(a.stdout)
}

// replaceFile makes a file that only its owner can read. After a failure, the path has what it had before.
func replaceFile(path string, write func(io.Writer) error) error {
	target, err := replaceable(path)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(target), ".kindlike-*")
	if err != nil {
		return unwritable(path, err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := write(file); err != nil {
		return err
	}
	if err := cmp.Or(file.Sync(), file.Close()); err != nil {
		return unwritable(path, err)
	}
	if err := os.Rename(file.Name(), target); err != nil {
		return unwritable(path, err)
	}
	return nil
}

// replaceable follows links, and refuses what a rename would fail on or must not replace, such as a device.
func replaceable(path string) (target string, err error) {
	info, err := os.Stat(path)
	switch {
	case path == "":
		return "", errors.New("the file's name is empty; name a file, or give - for standard output")
	case errors.Is(err, fs.ErrNotExist):
		return path, nil
	case err != nil:
		return "", unwritable(path, err)
	case info.IsDir():
		return "", fmt.Errorf("%s is a directory; name a file in it", path)
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file; name one, or give - for standard output", path)
	case info.Mode()&0o200 == 0:
		return "", fmt.Errorf("%s is read-only; remove it, or name another file", path)
	}
	return filepath.EvalSymlinks(path)
}

// unwritable leaves out the temporary file's name, which means nothing to the user.
func unwritable(path string, err error) error {
	cause := cmp.Or(errors.Unwrap(err), err)
	return fmt.Errorf("cannot write %s: %w; name a file in a directory that you can write to", path, cause)
}
