//go:build linux

package imagecache

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// The store's directories. Files in the first two are named by a digest.
const (
	contentDir = "content"
	grantsDir  = "grants"
	namesDir   = "names"
	partialDir = "partial"
)

// store keeps content within a limit, by evicting what was used longest ago. A file's time is that of its last use.
type store struct {
	dir  string
	salt []byte

	mu    sync.Mutex
	usage protocol.ImageCacheUsage
	// reserved is the room that downloads hold.
	reserved int64
}

func openStore(dir string, limit int64) (*store, error) {
	s := &store{dir: dir}
	// One that a crash has damaged is written again below.
	_ = readJSON(filepath.Join(dir, protocol.ImageCacheUsageName), &s.usage)
	if err := checkFormat(s.usage.FormatVersion); err != nil {
		return nil, err
	}
	err := os.RemoveAll(filepath.Join(dir, partialDir))
	for _, each := range []string{contentDir, grantsDir, namesDir, partialDir} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(dir, each), 0o700))
	}
	if err != nil {
		return nil, err
	}
	s.usage.FormatVersion, s.usage.Limit = protocol.ImageCacheFormatVersion, limit
	if s.usage.LastUsed.IsZero() {
		s.usage.LastUsed = time.Now()
	}
	return s, errors.Join(s.evictDownTo(limit), s.sweepNames(), s.loadSalt())
}

func (s *store) loadSalt() error {
	path := filepath.Join(s.dir, "salt")
	if s.salt = []byte(system.ReadOrEmpty(path)); len(s.salt) > 0 {
		return nil
	}
	s.salt = []byte(rand.Text())
	return system.ReplaceFileWithMode(path, s.salt, 0o600)
}

// readJSON leaves the value as it is if there is no file.
func readJSON[T any](path string, value *T) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = json.Unmarshal(data, value)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

func (s *store) path(dir, digest string) string {
	return filepath.Join(s.dir, dir, strings.TrimPrefix(digest, "sha256:"))
}

// open counts as a use. The file can be read to its end even if it is evicted.
func (s *store) open(digest string) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	path, now := s.path(contentDir, digest), time.Now()
	if err := os.Chtimes(path, now, now); err != nil {
		return nil, err
	}
	if now.Sub(s.usage.LastUsed) > time.Hour {
		s.usage.LastUsed = now
		s.saveUsage()
	}
	return os.Open(path)
}

// saveUsage needs the lock. Pulls do not depend on the file.
func (s *store) saveUsage() {
	if err := system.WriteJSON(filepath.Join(s.dir, protocol.ImageCacheUsageName), s.usage); err != nil {
		log.Print(err)
	}
}

// reserve makes room for a download. It evicts nothing for one that cannot fit.
func (s *store) reserve(size int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	room := s.usage.Limit - s.reserved - size
	if room < 0 {
		return declined("the content does not fit in its %d MiB", s.usage.Limit>>20)
	}
	if s.usage.Size > room {
		if err := s.evictDownTo(room); err != nil {
			return err
		}
	}
	s.reserved += size
	return nil
}

// evictDownTo needs the lock. It measures the content afresh.
func (s *store) evictDownTo(most int64) error {
	entries, err := os.ReadDir(filepath.Join(s.dir, contentDir))
	if err != nil {
		return err
	}
	var files []fs.FileInfo
	var size int64
	for _, entry := range entries {
		file, err := entry.Info()
		if err != nil {
			return err
		}
		files = append(files, file)
		size += file.Size()
	}
	s.usage.Size = size
	defer s.saveUsage()
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, file := range files {
		if s.usage.Size <= most {
			break
		}
		err := errors.Join(os.RemoveAll(s.path(grantsDir, file.Name())), os.Remove(s.path(contentDir, file.Name())))
		if err != nil {
			return err
		}
		s.usage.Size -= file.Size()
	}
	return nil
}
