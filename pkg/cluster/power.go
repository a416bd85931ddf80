package cluster

import (
	"context"
	"errors"
	"time"
)

// StopOptions say what to stop, and how. Every field may be empty.
type StopOptions struct {
	// Nodes are the names of the nodes to stop. Empty means the whole cluster.
	Nodes []string
	// Kill cuts the power instead of shutting down.
	Kill bool
	// Timeout defaults to [DefaultTimeout].
	Timeout time.Duration
}

// Stop stops a cluster or some of its nodes, which keep their addresses and data.
// On hosts, it stops the kubelet and the pods. They stay stopped when the engine restarts. Stopping what is stopped is no error.
func (m *Manager) Stop(ctx context.Context, name string, options StopOptions) error {
	return m.operate(ctx, "stop", name, options.Timeout, func(j job) error { return j.Stop(ctx, options.Nodes, options.Kill) })
}

// StartOptions say what to start. Every field may be empty.
type StartOptions struct {
	// Nodes are the names of the nodes to start. Empty means the whole cluster.
	Nodes []string
	// Timeout defaults to [DefaultTimeout].
	Timeout time.Duration
}

// Start starts a cluster or some of its nodes, and returns when they are usable again. It waits for
// those that run already too, as they do after the engine has restarted. If Nodes leaves too few
// control planes running for the API to work, Start returns once they have booted, with a note.
func (m *Manager) Start(ctx context.Context, name string, options StartOptions) error {
	return m.operate(ctx, "start", name, options.Timeout, func(j job) error {
		j.awaitHosts()
		var registryErr error
		if j.hosts == nil {
			// It comes first, for the pods that pull from it. Its failure need not keep the nodes down.
			registryErr = j.containers.StartRegistry(ctx)
		}
		return errors.Join(j.Start(ctx, options.Nodes), registryErr)
	})
}
