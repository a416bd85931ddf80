package cluster

import (
	"context"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// DeleteOptions say how to delete a cluster.
type DeleteOptions struct {
	// Kubeconfig is the file to take the cluster out of. The default is every file that kubectl reads.
	Kubeconfig string
	// Forget drops hosts that cannot be reached, and leaves them as they are.
	// Without it, they are an error, and stay listed for another try.
	Forget bool
}

// Delete removes a cluster's nodes, their volumes, and its kubeconfig entries.
// Hosts are put back as they were. A cluster that is not there is no error,
// unless it may be on an engine that does not answer.
func (m *Manager) Delete(ctx context.Context, name string, options DeleteOptions) error {
	c := call{command: "delete cluster", name: name, options: provider.Options{Forget: options.Forget}}
	return m.with(ctx, c, func(cluster *lifecycle.Cluster) error {
		removed, err := cluster.Delete(ctx, options.Kubeconfig)
		if len(removed) > 0 {
			m.reporter().Notef("Deleted nodes: %q", removed)
		} else if err == nil {
			if hint := similarClusters(ctx, cluster.Name); hint != "" {
				m.reporter().Notef("There is no cluster %q; %s", cluster.Name, hint)
			}
		}
		return err
	})
}
