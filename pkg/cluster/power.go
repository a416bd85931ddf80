package cluster

import (
	"context"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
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

// Stop stops a cluster or some of its nodes, which keep their addresses and data. Pods run their preStop hooks,
// and have their grace periods as far as the timeout allows. A note names any that had to be killed.
// On hosts, Stop stops the kubelet and the pods. Nodes stay stopped when the engine restarts.
// Stopping what is stopped is no error.
func (m *Manager) Stop(ctx context.Context, name string, options StopOptions) error {
	c := call{command: "stop", name: name, timeout: options.Timeout}
	return m.with(ctx, c, func(cluster *lifecycle.Cluster) error { return cluster.Stop(ctx, options.Nodes, options.Kill) })
}

// StartOptions say what to start. Every field may be empty.
type StartOptions struct {
	// Nodes are the names of the nodes to start. Empty means the whole cluster.
	Nodes []string
	// Timeout defaults to [DefaultTimeout].
	Timeout time.Duration
}

// Start starts a cluster or some of its nodes, and returns when they are usable again. It also waits for nodes that
// run already, as after a restart of the engine, and repairs what keeps them from working. If Nodes leaves too few
// control planes running for the API to work, Start returns once they have booted, with a note.
func (m *Manager) Start(ctx context.Context, name string, options StartOptions) error {
	c := call{command: "start", name: name, timeout: options.Timeout, awaitBoot: true}
	return m.with(ctx, c, func(cluster *lifecycle.Cluster) error { return cluster.Start(ctx, options.Nodes) })
}
