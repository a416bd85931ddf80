package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/internal/suggest"
)

const (
	// DirVariable names the environment variable that moves the store.
	DirVariable = "KINDLIKE_DATA_DIR"

	// The suffixes keep kindlike off anything else that is in the store's directory.
	snapshotSuffix  = ".snapshot"
	temporarySuffix = ".kindlike-tmp"
	descriptionFile = "snapshot.json"
)

// ErrNotFound and ErrExists are about a snapshot's name.
var (
	ErrNotFound = errors.New("does not exist")
	ErrExists   = errors.New("already exists")
)

// Store is the snapshots on the client. Several processes may use it at once.
//
// A snapshot is a directory with its description and all of its blobs. Snapshots share a blob through hard links,
// so the file system frees a blob with its last user, and no snapshot depends on another.
type Store struct {
	Dir string
}

// DefaultStore returns the user's store. It creates nothing.
func DefaultStore() (Store, error) {
	dir := os.Getenv(DirVariable)
	if dir == "" {
		data, err := userDataDir()
		if err != nil {
			return Store{}, fmt.Errorf("no directory for snapshots: %w; set %s", err, DirVariable)
		}
		dir = filepath.Join(data, "kindlike", "snapshots")
	}
	dir, err := filepath.Abs(dir)
	return Store{Dir: dir}, err
}

func userDataDir() (string, error) {
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	if runtime.GOOS == "darwin" {
		return filepath.Join(home, "Library", "Application Support"), err
	}
	return filepath.Join(home, ".local", "share"), err
}

func (s Store) path(name string) string { return filepath.Join(s.Dir, name+snapshotSuffix) }

func (s Store) has(name string) bool {
	_, err := os.Lstat(s.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// stems returns the sorted names of the directories that have a suffix, without the suffix.
func (s Store) stems(suffix string) (stems []string, err error) {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if stem, ok := strings.CutSuffix(entry.Name(), suffix); ok && entry.IsDir() {
			stems = append(stems, stem)
		}
	}
	slices.Sort(stems)
	return stems, err
}

func (s Store) notFound(name string) error {
	names, _ := s.stems(snapshotSuffix) // They are only for the hint.
	if hint := suggest.DidYouMean(name, names); hint != "" {
		return fmt.Errorf("snapshot %q %w; %s", name, ErrNotFound, hint)
	}
	return fmt.Errorf("snapshot %q %w; see 'kindlike get snapshots'", name, ErrNotFound)
}

func nameTaken(name string) error {
	const taken = "snapshot %[1]q %[2]w; choose another name, or run 'kindlike delete snapshot %[1]s' first"
	return fmt.Errorf(taken, name, ErrExists)
}

// withSnapshot calls do while the store is locked and has the snapshot.
func (s Store) withSnapshot(ctx context.Context, name string, do func() error) error {
	if err := CheckName(name); err != nil {
		return err
	}
	// The first look keeps a mistyped name from creating the store.
	if !s.has(name) {
		return s.notFound(name)
	}
	return s.locked(ctx, func() error {
		if !s.has(name) {
			return s.notFound(name)
		}
		return do()
	})
}

func (s Store) describe(name string) (Snapshot, error) {
	what := fmt.Sprintf("snapshot %q", name)
	file, err := os.Open(filepath.Join(s.path(name), descriptionFile))
	if err != nil {
		return Snapshot{}, fmt.Errorf("%s cannot be read: %w; %s", what, err, deleteRemedy(name))
	}
	defer file.Close()
	data, err := readDescription(file)
	if err != nil {
		return Snapshot{}, fmt.Errorf("%s cannot be read: %w; %s", what, err, deleteRemedy(name))
	}
	described, err := decode(what, data, deleteRemedy(name))
	described.Name = name
	return described, err
}

func deleteRemedy(name string) string {
	return fmt.Sprintf("run 'kindlike delete snapshot %s', and take the snapshot again", name)
}

// List returns the snapshots by name. The error is about those that cannot be read; the others are still returned.
func (s Store) List() (snapshots []Snapshot, problems error) {
	names, problems := s.stems(snapshotSuffix)
	for _, name := range names {
		described, err := s.describe(name)
		if err == nil {
			snapshots = append(snapshots, described)
		} else if s.has(name) {
			problems = errors.Join(problems, err)
		}
	}
	return snapshots, problems
}

// Delete removes a snapshot, even a damaged one. Where the snapshot is open, its blobs stay until it is closed.
func (s Store) Delete(ctx context.Context, name string) error {
	return s.withSnapshot(ctx, name, func() error {
		discarded := s.temporaryPath()
		if err := os.Rename(s.path(name), discarded); err != nil {
			return fmt.Errorf("deleting snapshot %q: %w", name, err)
		}
		if err := errors.Join(syncPath(s.Dir), removeUnused(discarded)); err != nil {
			return fmt.Errorf("deleting the data of snapshot %q: %w", name, err)
		}
		return nil
	})
}

// Opened is a snapshot whose blobs can be read. Close it when done.
type Opened struct {
	Snapshot
	dir *heldDir
	// what names the snapshot in errors, and remedy is for a damaged one.
	what, remedy string
}

// Open opens a stored snapshot.
func (s Store) Open(ctx context.Context, name string) (*Opened, error) {
	opened := &Opened{what: fmt.Sprintf("snapshot %q", name), remedy: deleteRemedy(name)}
	err := s.withSnapshot(ctx, name, func() (err error) {
		opened.Snapshot, err = s.describe(name)
		if err == nil {
			opened.dir, err = s.hold(s.path(name))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, blob := range opened.blobs() {
		if !opened.dir.has(blob) {
			opened.Close()
			return nil, opened.damaged(fmt.Errorf("blob %s is missing or has the wrong size", blob.Digest))
		}
	}
	return opened, nil
}

func (o *Opened) damaged(cause error) error {
	return fmt.Errorf("%s is damaged: %w; %s", o.what, cause, o.remedy)
}

// Close releases the snapshot and any temporary space.
func (o *Opened) Close() { o.dir.release() }
