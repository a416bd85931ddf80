package cluster

import (
	"context"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
)

// ResetOptions say what a cluster goes back to. Every field may be empty.
type ResetOptions struct {
	// Snapshot is a snapshot's name, or the path of an exported one. The default is the cluster's baseline:
	// the end of its create, with the config's manifests as [Manager.Apply] last set them.
	Snapshot string
	// KeepPods leaves users' pods running if their spec and volumes have not changed. By default they restart.
	KeepPods bool
	// Confirm, if set, is called before any change. Its error ends the call.
	Confirm func(Difference) error
	// Timeout defaults to [DefaultTimeout].
	Timeout time.Duration
}

// Difference is what a reset changes. Objects are named like "pods default/web", and volumes by their claims.
type Difference struct {
	// Discarded were made since, Restored were changed or deleted, and Restarted are pods that are made again.
	Discarded, Restored, Restarted []string
	// DiscardedVolumes lose their data, and that of RestoredVolumes is replaced.
	DiscardedVolumes, RestoredVolumes []string
}

// Reset puts a running cluster back to a snapshot. All that was made since is gone, volumes and their data included,
// and all that was changed or deleted is back. The kubeconfig, the nodes and the loaded images stay.
//
// It first clears all injected faults, even if it then fails or is not confirmed.
// It returns when the cluster is usable, and nothing that was removed still runs.
// A reset that was cut off is finished by the next.
func (m *Manager) Reset(ctx context.Context, name string, options ResetOptions) (Difference, error) {
	difference, _, err := m.reset(ctx, name, options, false)
	return difference, err
}

// PlanReset returns what Reset would change, and its steps. It changes nothing.
func (m *Manager) PlanReset(ctx context.Context, name string, options ResetOptions) (Difference, *Plan, error) {
	return m.reset(ctx, name, options, true)
}

func (m *Manager) reset(
	ctx context.Context, name string, options ResetOptions, dryRun bool,
) (difference Difference, plan *Plan, err error) {
	request := lifecycle.ResetOptions{KeepPods: options.KeepPods}
	if options.Confirm != nil {
		request.Confirm = func(d lifecycle.Difference) error { return options.Confirm(Difference(d)) }
	}
	if options.Snapshot != "" {
		request.Snapshot, err = m.openSnapshot(ctx, options.Snapshot)
		if err != nil {
			return difference, nil, err
		}
		defer request.Snapshot.Close()
	}
	c := call{command: "reset cluster", name: name, timeout: options.Timeout, dryRun: dryRun}
	err = m.with(ctx, c, func(cluster *lifecycle.Cluster) error {
		found, err := cluster.Reset(ctx, request)
		if err == nil {
			difference, plan = Difference(found), planOf(cluster)
		}
		return err
	})
	return difference, plan, err
}
