//go:build linux

package system

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// ReplaceFile writes a file so that no reader sees half of it. It leaves an equal file alone.
func ReplaceFile(path string, data []byte) error { return ReplaceFileWithMode(path, data, 0o644) }

// ReplaceFileWithMode is [ReplaceFile] with other permissions.
func ReplaceFileWithMode(path string, data []byte, mode os.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, mode); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// ReadOrEmpty reads a file whose absence is an answer too.
func ReadOrEmpty(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

// Exists reports whether a path leads to a file.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Missing reports whether nothing is at a path, not even a dangling link.
func Missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// Entries returns the names in a directory.
func Entries(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // What is no directory has none.
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// WriteJSON replaces a file with the indented value.
func WriteJSON[T any](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return fmt.Errorf("encoding %s: %w", path, err)
	}
	return ReplaceFile(path, append(data, '\n'))
}
