package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeconfig"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/inventory"
)

// listHosted describes the clusters on hosts, without connecting to any.
func listHosted() (clusters []Info, err error) {
	all, err := inventory.All()
	for _, known := range all {
		info := Info{Name: known.Cluster, Provider: config.SSHProvider}
		for _, role := range []config.Role{config.ControlPlane, config.Worker} {
			for _, host := range known.Hosts {
				if host.Role == role {
					info.Nodes = append(info.Nodes, Node{Name: host.Node, Cluster: known.Cluster, Role: string(role), Address: host.SSH.Host, State: "unknown"})
				}
			}
		}
		clusters = append(clusters, info)
	}
	return clusters, err
}

// hostedAdmin returns the administrator's kubeconfig as a control plane has it, and the control planes: those whose API works first.
func hostedAdmin(ctx context.Context, j job) (admin []byte, seen *observe.Cluster, controlPlanes []*observe.Node, err error) {
	if seen, err = j.Observe(ctx); err != nil {
		return nil, nil, nil, err
	}
	controlPlanes = slices.Concat(seen.Select((*observe.Node).Serving),
		seen.Select(func(n *observe.Node) bool { return n.ControlPlane() && n.Joined() && !n.Serving() && n.Problem == nil }))
	err = errors.Join(errors.New("no control plane can be reached"), seen.APIProblem)
	for _, n := range controlPlanes {
		if admin, err = n.ReadFile(ctx, distro.AdminKubeconfig); err == nil {
			return admin, seen, controlPlanes, nil
		}
	}
	return nil, nil, nil, fmt.Errorf("cluster %q has no kubeconfig to give: %w", j.Cluster, err)
}

// hostedKubeconfig points at the user's own balancer, or else at a control plane that works: by the first of its names that answers from here.
func hostedKubeconfig(ctx context.Context, j job, internal bool) (entries []byte, reachable bool, err error) {
	admin, seen, controlPlanes, err := hostedAdmin(ctx, j)
	if err != nil {
		return nil, false, err
	}
	port, first := strconv.Itoa(j.APIPort()), controlPlanes[0]
	server := net.JoinHostPort(first.Addresses.Primary().String(), port)
	if own := seen.Record.Config.ControlPlaneEndpoint; own != "" {
		server = own
	}
	if entries, err = kubeconfig.FromAdmin(admin, j.Cluster, "https://"+server); err != nil || internal {
		return entries, true, err
	}
	if _, reachable = kubeconfig.Reachable(ctx, entries); reachable {
		return entries, true, nil
	}
	host, err := j.hosts.Host(first.Name())
	if err != nil {
		return nil, false, err
	}
	if name := host.DirectName(ctx); name != "" && name != first.Addresses.Primary().String() {
		other, err := kubeconfigVia(admin, j.Cluster, net.JoinHostPort(name, port))
		if _, reachable = kubeconfig.Reachable(ctx, other); reachable {
			return other, true, err
		}
	}
	return entries, false, nil
}

// kubeconfigVia is for an address that the API's certificate does not have.
func kubeconfigVia(admin []byte, cluster, server string) ([]byte, error) {
	entries, err := kubeconfig.FromAdmin(admin, cluster, "https://"+server)
	if err != nil {
		return nil, err
	}
	return kubeconfig.WithAnyServerName(entries)
}

func (m *Manager) noteUnreachable(cluster string) {
	m.reporter().Notef("Warning: the API cannot be reached from here. Run 'kindlike tunnel --name %s' while you use it.", cluster)
}

// reachableHosts returns the named nodes of a cluster on hosts, or with no names, all of them.
func reachableHosts(ctx context.Context, j job, names []string) (hosts []*ssh.Host, err error) {
	infra, err := j.hosts.Discover(ctx)
	for _, name := range names {
		if _, unknown := j.hosts.Host(name); unknown != nil {
			err = errors.Join(err, errNoSuchNode(name, j.Cluster))
		}
	}
	for _, machine := range infra.Machines {
		if len(names) == 0 || slices.Contains(names, machine.Name()) {
			host, unknown := j.hosts.Host(machine.Name())
			hosts, err = append(hosts, host), errors.Join(err, unknown, machine.Problem)
		}
	}
	return hosts, err
}
