package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeconfig"
	"github.com/kindlike/kindlike/pkg/internal/provider/container"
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
	err = m.operate(ctx, "get kubeconfig", name, 0, func(j job) error {
		if j.hosts != nil {
			var reachable bool
			if entries, reachable, err = hostedKubeconfig(ctx, j, options.Internal); err == nil && !reachable {
				m.noteUnreachable(j.Cluster)
			}
			return err
		}
		containers, err := open(ctx, j.containers.Provider, name)
		if err == nil {
			entries, err = kubeconfigOf(ctx, containers, options.Internal)
		}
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

func kubeconfigOf(ctx context.Context, containers []*container.Container, internal bool) ([]byte, error) {
	name, controlPlanes := containers[0].Cluster, withRole(containers, string(config.ControlPlane))
	var admin []byte
	err := errors.New("it has no control plane")
	for _, c := range controlPlanes {
		if admin, err = c.ReadFile(ctx, distro.AdminKubeconfig); err == nil {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cluster %q has no kubeconfig: %w; if it is not still being created, delete it and create it again", name, err)
	}

	// kind's clusters have a load balancer only with several control planes.
	entrance := append(withRole(containers, container.LoadBalancerRole), controlPlanes...)[0]
	server := net.JoinHostPort(entrance.InternalHost(), strconv.Itoa(container.APIPort))
	if !internal {
		if server, err = entrance.PublishedAPI(ctx); err != nil {
			return nil, err
		}
	}
	entries, err := kubeconfig.FromAdmin(admin, name, "https://"+server)
	if err != nil {
		return nil, fmt.Errorf("%s of cluster %q is damaged: %w", distro.AdminKubeconfig, name, err)
	}
	return entries, nil
}
