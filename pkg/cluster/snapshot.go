package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/kindlike/kindlike/internal/interruptible"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
)

var (
	// ErrSnapshotExists is wrapped by the error for a snapshot name that is in use.
	ErrSnapshotExists = snapshot.ErrExists
	// ErrSnapshotNotFound is wrapped by the error for a snapshot that is not there.
	ErrSnapshotNotFound = snapshot.ErrNotFound
)

// Snapshot describes a snapshot. It is kept on this machine, and outlives its cluster.
type Snapshot struct {
	Name string `json:"name"`
	// Cluster is the one that it was taken of.
	Cluster           string        `json:"cluster"`
	Distro            config.Distro `json:"distro"`
	KubernetesVersion string        `json:"kubernetesVersion"`
	Created           time.Time     `json:"created"`
	Volumes           int           `json:"volumes"`
	Images            int           `json:"images"`
	// Size is in bytes, and counts what it shares with other snapshots.
	Size int64 `json:"size"`
}

func describeSnapshot(s snapshot.Snapshot) Snapshot {
	return Snapshot{
		Name: s.Name, Cluster: s.Config.Name, Distro: s.Config.WithDefaults().Distro, Created: s.Created,
		KubernetesVersion: s.KubernetesVersion, Volumes: len(s.Volumes), Images: len(s.Images), Size: s.Size(),
	}
}

// SnapshotOptions say how to take a snapshot.
type SnapshotOptions struct {
	// Timeout defaults to [DefaultTimeout].
	Timeout time.Duration
}

// CreateSnapshot saves a running cluster's config, objects, local volumes and loaded images, as they would be after
// a power cut. Pods that have volumes are paused while those are copied. The cluster goes on working.
func (m *Manager) CreateSnapshot(
	ctx context.Context, cluster, name string, options SnapshotOptions,
) (created Snapshot, err error) {
	store, err := snapshot.DefaultStore()
	if err != nil {
		return created, err
	}
	draft, err := store.Begin(ctx, name)
	if err != nil {
		return created, err
	}
	defer draft.Close()
	c := call{command: "create snapshot", name: cluster, timeout: options.Timeout}
	err = m.with(ctx, c, func(cluster *lifecycle.Cluster) error {
		taken, err := cluster.CreateSnapshot(ctx, draft)
		if err != nil {
			return err
		}
		taken.Name = name
		created = describeSnapshot(taken)
		return draft.Commit(taken)
	})
	return created, err
}

// Snapshots lists them by name. If one is damaged, it returns the others, and an error.
func (*Manager) Snapshots() ([]Snapshot, error) {
	store, err := snapshot.DefaultStore()
	if err != nil {
		return nil, err
	}
	all, err := store.List()
	described := []Snapshot{}
	for _, s := range all {
		described = append(described, describeSnapshot(s))
	}
	return described, err
}

// DeleteSnapshot removes a snapshot. Clusters that were created from it do not need it.
func (*Manager) DeleteSnapshot(ctx context.Context, name string) error {
	store, err := snapshot.DefaultStore()
	if err != nil {
		return err
	}
	return store.Delete(ctx, name)
}

// ExportSnapshot writes a snapshot as one compressed stream, which holds the cluster's Secrets.
func (m *Manager) ExportSnapshot(ctx context.Context, name string, w io.Writer) error {
	store, err := snapshot.DefaultStore()
	if err != nil {
		return err
	}
	opened, err := store.Open(ctx, name)
	if err != nil {
		return err
	}
	defer opened.Close()
	return m.reporter().Step("Exporting the snapshot", func() error { return opened.Export(ctx, w) })
}

// openSnapshot takes a name, or else a path. A file is checked whole before anything uses it.
func (m *Manager) openSnapshot(ctx context.Context, nameOrPath string) (opened *snapshot.Opened, err error) {
	store, err := snapshot.DefaultStore()
	if err != nil {
		return nil, err
	}
	info, noFile := os.Stat(nameOrPath)
	if snapshot.CheckName(nameOrPath) == nil {
		opened, err = store.Open(ctx, nameOrPath)
		if !errors.Is(err, snapshot.ErrNotFound) {
			return opened, err
		}
		if noFile != nil || info.IsDir() {
			return nil, fmt.Errorf("there is no file %s, and %w", nameOrPath, err)
		}
	}
	const remedy = "give the name of a snapshot, or the path of an exported one"
	if noFile == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a directory; %s", nameOrPath, remedy)
	}
	file, err := interruptible.Get(ctx, func() (*os.File, error) { return os.Open(nameOrPath) })
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, remedy)
	}
	defer file.Close()
	// This ends a read from a pipe that has nothing to say.
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	err = m.reporter().Step("Checking the snapshot", func() (err error) {
		opened, err = store.OpenFile(ctx, file, nameOrPath)
		return err
	})
	return opened, withCause(ctx, err)
}
