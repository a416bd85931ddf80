package cluster

import (
	"context"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
)

// LogsOptions say where logs go.
type LogsOptions struct {
	// Dir is made if need be. The default is a new temporary directory.
	Dir string
}

// ExportLogs saves a cluster's logs in kind's layout, with keys, tokens, passwords and env values taken out,
// and returns the directory. What a broken node cannot give is left out, with a note.
// Hosts give only the cluster's part of their logs, in files that only the user can read.
func (m *Manager) ExportLogs(ctx context.Context, name string, options LogsOptions) (dir string, err error) {
	err = m.with(ctx, call{name: name}, func(cluster *lifecycle.Cluster) (err error) {
		dir, err = cluster.ExportLogs(ctx, options.Dir)
		return err
	})
	return dir, err
}
