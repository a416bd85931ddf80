package snapshot

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Draft is a snapshot that is being taken. Close it when done.
type Draft struct {
	// ctx is Begin's. It ends the work of Has and Commit.
	ctx  context.Context
	name string
	dir  *heldDir
}

// Begin starts a snapshot, which exists from its Commit on.
func (s Store) Begin(ctx context.Context, name string) (*Draft, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	if s.has(name) {
		return nil, nameTaken(name)
	}
	dir, err := s.holdTemporary(ctx)
	if err != nil {
		return nil, err
	}
	return &Draft{ctx: ctx, name: name, dir: dir}, nil
}

func (d *Draft) path(file string) string { return filepath.Join(d.dir.root.Name(), file) }

// WriteBlob implements [Writer]. It is safe for concurrent use.
func (d *Draft) WriteBlob(ctx context.Context, fill func(io.Writer) error) (Blob, error) {
	return d.dir.write(ctx, fill)
}

// Has reports whether the draft can use a blob without writing it. The blob then stays until Close.
func (d *Draft) Has(blob Blob) bool {
	if blob.check() != nil {
		return false
	}
	if d.dir.has(blob) {
		return true
	}
	for _, stored := range d.dir.store.copies(blob) {
		if d.adopt(stored, blob) == nil {
			return true
		}
	}
	return false
}

// copies returns the paths at which snapshots have the blob.
func (s Store) copies(blob Blob) (paths []string) {
	names, _ := s.stems(snapshotSuffix) // Without them, the blob is only not shared.
	for _, name := range names {
		path := filepath.Join(s.path(name), blob.file())
		if _, err := os.Lstat(path); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

// adopt reads another snapshot's blob before it shares it, so that damage does not spread to a new snapshot.
func (d *Draft) adopt(stored string, blob Blob) error {
	link := d.path(rand.Text())
	if err := os.Link(stored, link); err != nil {
		return err
	}
	defer os.Remove(link)
	file, err := os.Open(link)
	if err != nil {
		return err
	}
	defer file.Close()
	read, err := copyHashed(d.ctx, io.Discard, copyOf(file))
	if err != nil {
		return err
	}
	if read != blob {
		return errChecksum
	}
	return os.Rename(link, d.path(blob.file()))
}

// Commit stores the snapshot under the draft's name, atomically and durably.
func (d *Draft) Commit(described Snapshot) error {
	described.FormatVersion = FormatVersion
	described.Name = d.name
	data, err := json.Marshal(described)
	if err != nil {
		return err
	}
	// Nothing is stored that could not be opened, here or from an exported file.
	taken := &Opened{Snapshot: described, dir: d.dir, what: fmt.Sprintf("snapshot %q", d.name), remedy: "take it again"}
	if _, err := decode(taken.what, data, taken.remedy); err != nil {
		return err
	}
	blobs := described.blobs()
	if err := d.complete(data, blobs); err != nil {
		return fmt.Errorf("storing snapshot %q: %w", d.name, err)
	}
	if err := taken.checkVolumes(d.ctx); err != nil {
		return err
	}
	store := d.dir.store
	return store.locked(d.ctx, func() error {
		if store.has(d.name) {
			return nameTaken(d.name)
		}
		for _, blob := range blobs {
			d.share(blob)
		}
		if err := os.Rename(d.path(""), store.path(d.name)); err != nil {
			return fmt.Errorf("storing snapshot %q: %w", d.name, err)
		}
		return syncPath(store.Dir)
	})
}

// complete leaves the directory with the description and exactly its blobs, all on the disk.
func (d *Draft) complete(description []byte, blobs []Blob) error {
	needed := map[string]bool{descriptionFile: true, lockFile: true}
	for _, blob := range blobs {
		if !d.Has(blob) {
			return fmt.Errorf("blob %s was not written", blob.Digest)
		}
		needed[blob.file()] = true
	}
	if err := d.dir.root.WriteFile(descriptionFile, description, 0o600); err != nil {
		return err
	}
	entries, err := os.ReadDir(d.path(""))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		finish := os.Remove
		if needed[entry.Name()] {
			finish = syncPath
		}
		if err := finish(d.path(entry.Name())); err != nil {
			return err
		}
	}
	return syncPath(d.path(""))
}

// share replaces other snapshots' copies of a blob with the draft's, which is the one known to be intact.
// Where that fails, as on a file system without hard links, each snapshot keeps its own.
func (d *Draft) share(blob Blob) {
	for _, stored := range d.dir.store.copies(blob) {
		link := d.path(rand.Text())
		if err := os.Link(d.path(blob.file()), link); err != nil {
			return
		}
		_ = os.Rename(link, stored)
		// A rename leaves both names where they are of one file already.
		_ = os.Remove(link)
	}
}

// Close ends the draft. Without a Commit, it removes the draft's blobs.
func (d *Draft) Close() { d.dir.release() }
