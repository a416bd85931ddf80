package cluster

import (
	"context"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeconfig"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
)

// KubeconfigOptions say which kubeconfig is wanted.
type KubeconfigOptions struct {
	// Internal gives the API's address on the container network, instead of the published one.
	Internal bool
}

// ExportOptions say which kubeconfig to export, and where to.
type ExportOptions struct {
	// Kubeconfig is the file to add the cluster to. The default follows kubectl's rules.
	Kubeconfig string
	// Internal is as in [KubeconfigOptions].
	Internal bool
}

// Kubeconfig returns an administrator's kubeconfig for a cluster. Its context is "kind-<name>".
// On hosts, it points at the cluster's controlPlaneEndpoint, or else at a control plane that works now.
func (m *Manager) Kubeconfig(ctx context.Context, name string, options KubeconfigOptions) (entries []byte, err error) {
	err = m.with(ctx, call{name: name}, func(cluster *lifecycle.Cluster) (err error) {
		entries, err = cluster.Kubeconfig(ctx, options.Internal)
		return err
	})
	return entries, err
}

// ExportKubeconfig adds a cluster to a kubeconfig file, and makes it the current context.
func (m *Manager) ExportKubeconfig(ctx context.Context, name string, options ExportOptions) error {
	path, err := kubeconfig.Target(options.Kubeconfig)
	if err != nil {
		return err
	}
	entries, err := m.Kubeconfig(ctx, name, KubeconfigOptions{Internal: options.Internal})
	if err != nil {
		return err
	}
	return kubeconfig.Merge(ctx, path, entries)
}

// TunnelOptions say where to serve the API. Every field may be empty.
type TunnelOptions struct {
	// Port is on 127.0.0.1. The default is a free one.
	Port int
	// Kubeconfig is the file to point at the tunnel. The default follows kubectl's rules.
	Kubeconfig string
	// Ready, if set, is called with the tunnel's URL once it serves.
	Ready func(url string)
}

// Tunnel serves the API of a cluster on hosts on loopback, over SSH, and points the kubeconfig there.
// When a control plane fails, new connections go to the next. When ctx ends, it puts the kubeconfig back
// if that still points at the tunnel, and returns nil.
func (m *Manager) Tunnel(ctx context.Context, name string, options TunnelOptions) error {
	path, err := kubeconfig.Target(options.Kubeconfig)
	if err != nil {
		return err
	}
	if options.Ready == nil {
		options.Ready = func(string) {}
	}
	return m.with(ctx, call{name: name}, func(cluster *lifecycle.Cluster) error {
		return cluster.Tunnel(ctx, options.Port, path, options.Ready)
	})
}
