package cluster

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// RecoverOptions say what a cluster is recovered from. Every field may be empty.
type RecoverOptions struct {
	// Snapshot is the name, or the path, of one of this cluster. Its objects take the place of etcd's data, and the
	// volumes keep the data that they have. The default is the surviving etcd member with the newest data.
	Snapshot string
	// Confirm, if set, is called before etcd's data is touched. Its error ends the call.
	Confirm func(Recovery) error
	// Timeout defaults to [DefaultTimeout].
	Timeout time.Duration
}

// Recovery says what a recovery does.
type Recovery struct {
	// From is the control plane from which etcd starts again. The Rejoining ones get its data in place of theirs.
	From      string
	Rejoining []string
	// Lost are the control planes that leave the cluster. Unreachable are those of them that may still be running.
	Lost, Unreachable []string
	// SnapshotTaken is when the snapshot was, and is zero without one.
	SnapshotTaken time.Time
	// Copy is the directory in which each surviving control plane keeps the data that it had.
	Copy string
}

// Recover brings back a cluster whose etcd has lost its quorum for good, and returns when it is usable.
// It refuses while there is a quorum. A recovery that was cut off is finished by the next.
func (m *Manager) Recover(ctx context.Context, name string, options RecoverOptions) (done Recovery, err error) {
	var request lifecycle.RecoverOptions
	if options.Confirm != nil {
		request.Confirm = func(r lifecycle.Recovery) error { return options.Confirm(Recovery(r)) }
	}
	if options.Snapshot != "" {
		request.Snapshot, err = m.openSnapshot(ctx, options.Snapshot)
		if err != nil {
			return done, err
		}
		defer request.Snapshot.Close()
		request.SnapshotGiven = fromAnywhere(options.Snapshot)
	}
	c := call{command: "recover cluster", name: name, timeout: options.Timeout, options: provider.Options{Forget: true}}
	err = m.with(ctx, c, func(cluster *lifecycle.Cluster) error {
		recovered, err := cluster.Recover(ctx, request)
		done = Recovery(recovered)
		return err
	})
	return done, err
}

// fromAnywhere makes a snapshot's path absolute, and leaves a snapshot's name as it is.
func fromAnywhere(nameOrPath string) string {
	path, err := filepath.Abs(nameOrPath)
	if info, noFile := os.Stat(path); err != nil || noFile != nil || info.IsDir() {
		return nameOrPath
	}
	return path
}
