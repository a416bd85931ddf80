package cluster

import (
	"context"
	"io"
	"os"

	"github.com/kindlike/kindlike/pkg/internal/node/logexport"
	"github.com/kindlike/kindlike/pkg/internal/provider/container"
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
	err = m.operate(ctx, "export logs", name, 0, func(j job) error {
		nodes, engineInfo, err := logSources(ctx, j)
		if dir = options.Dir; dir == "" && err == nil {
			dir, err = os.MkdirTemp("", "kindlike-logs-")
		}
		if err != nil {
			return err
		}
		return logexport.Export(ctx, dir, nodes, engineInfo, m.reporter())
	})
	return dir, err
}

func logSources(ctx context.Context, j job) (nodes []logexport.Node, engineInfo func(context.Context, io.Writer) error, err error) {
	if j.hosts != nil {
		hosts, err := reachableHosts(ctx, j, nil)
		for _, host := range hosts {
			nodes = append(nodes, logexport.Host(host))
		}
		// One that cannot be reached says so in each of its files.
		if len(nodes) > 0 {
			err = nil
		}
		return nodes, nil, err
	}
	containers, err := open(ctx, j.containers.Provider, j.Cluster)
	for _, c := range containers {
		if c.Role != container.LoadBalancerRole {
			nodes = append(nodes, c)
		}
	}
	return nodes, j.containers.Provider.WriteInfo, err
}
