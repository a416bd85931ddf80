package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeconfig"
)

// DeleteOptions say how to delete a cluster.
type DeleteOptions struct {
	// Kubeconfig is the file to take the cluster out of. The default is every file that kubectl reads.
	Kubeconfig string
	// Forget drops hosts that cannot be reached, and leaves them as they are. Without it, they are an error, and stay listed for another try.
	Forget bool
}

// Delete removes a cluster's nodes, their volumes, and its kubeconfig entries.
// Hosts are put back as they were. A cluster that is not there is no error,
// unless it may be on an engine that does not answer.
func (m *Manager) Delete(ctx context.Context, name string, options DeleteOptions) error {
	return m.operate(ctx, "delete cluster", name, 0, func(j job) error {
		if j.hosts != nil {
			return m.deleteHosted(ctx, j, options)
		}
		on := j.containers.Provider
		_, err := open(ctx, on, name)
		switch absent := errors.Is(err, ErrNotFound); {
		case absent && on.Unasked != nil:
			return fmt.Errorf("cluster %q is not on %s, and may be on an engine that does not answer; "+
				"start that, or set %s=%[2]s if the cluster is not there\n%[4]w", j.Cluster, on.Name, providerVariable, on.Unasked)
		case err != nil && !absent:
			return err
		}
		m.reporter().Notef("Deleting cluster %q ...", j.Cluster)
		removed, err := j.Delete(ctx)
		if err != nil {
			return err
		}
		if len(removed) > 0 {
			m.reporter().Notef("Deleted nodes: %q", removed)
		} else {
			j.containers.ClearLock(ctx)
			if err := j.containers.DeleteStrayHelpers(ctx); err != nil {
				return err
			}
		}
		// A first create may have been killed while it built the node image. Without a cache, there was no build.
		if builder, noCache := m.builder(j.containers.Provider.Engine); noCache == nil {
			err = builder.Sweep(ctx)
		}
		return errors.Join(err, kubeconfig.Remove(ctx, options.Kubeconfig, j.Cluster))
	})
}

func (m *Manager) deleteHosted(ctx context.Context, j job, options DeleteOptions) error {
	m.reporter().Notef("Deleting cluster %q ...", j.Cluster)
	j.hosts.Forget = options.Forget
	var removed []string
	err := m.reporter().Step("Putting the hosts back as they were", func() (err error) {
		removed, err = j.Delete(ctx)
		return err
	})
	if len(removed) > 0 {
		m.reporter().Notef("Deleted nodes: %q", removed)
	}
	if err != nil {
		return err
	}
	return errors.Join(j.hosts.Unlist(), kubeconfig.Remove(ctx, options.Kubeconfig, j.Cluster))
}
