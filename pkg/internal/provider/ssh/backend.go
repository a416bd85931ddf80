package ssh

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/inventory"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/sshconn"
)

// Backend installs nodes on hosts that exist.
type Backend struct{}

// Names has only "ssh".
func (Backend) Names() []config.Provider { return []config.Provider{config.SSHProvider} }

// Capabilities are none, because the hosts are the user's.
func (Backend) Capabilities() node.Capabilities { return node.Capabilities{} }

// Knows reports whether the cluster has an inventory.
func (Backend) Knows(cluster string) (bool, error) {
	known, err := inventory.Load(cluster)
	return known != nil, err
}

// List reads the inventories, and connects to no host.
func (Backend) List(context.Context) (clusters []provider.Summary, err error) {
	all, err := inventory.All()
	for _, known := range all {
		summary := provider.Summary{Name: known.Cluster, Provider: config.SSHProvider}
		for _, host := range known.Hosts {
			summary.Machines = append(summary.Machines,
				provider.MachineSummary{Name: host.Node, Role: host.Role, Address: host.SSH.Host, State: "unknown"})
		}
		slices.SortStableFunc(summary.Machines, func(a, b provider.MachineSummary) int { return cmp.Compare(a.Role, b.Role) })
		clusters = append(clusters, summary)
	}
	return clusters, err
}

// Open connects to nothing.
func (Backend) Open(options provider.Options) provider.Connector {
	return &cluster{
		Options: options,
		dialer:  sshconn.NewDialer(options.AcceptNewHostKeys, options.Ask),
		uploads: map[string]*upload{},
		agents:  map[string][]byte{},
	}
}

// Name is "ssh".
func (*cluster) Name() config.Provider { return config.SSHProvider }

// Connect reads the inventory. Each host is dialled when it is first needed.
func (c *cluster) Connect(context.Context) (provider.Provider, error) {
	known, err := inventory.Load(c.Cluster)
	if known == nil {
		return c, err
	}
	c.defaults = known.Defaults
	for _, host := range known.Hosts {
		c.add(host.SSH, host.Node, host.Role)
	}
	return c, nil
}

// Node logs in, so that any question about a key or a password comes now.
func (c *cluster) Node(ctx context.Context, name string) (node.Node, error) {
	m := c.named(name)
	if m == nil {
		return nil, fmt.Errorf("cluster %q has no node %s", c.Cluster, name)
	}
	return m, m.await(ctx, 0)
}

// APIServers returns the user's own load balancer or else the host's address, and then the host's SSH name.
func (c *cluster) APIServers(
	ctx context.Context, controlPlane provider.Machine, port int, internal bool,
) ([]provider.APIServer, error) {
	address := controlPlane.Addresses.Primary().String()
	servers := []provider.APIServer{{Address: net.JoinHostPort(address, strconv.Itoa(port))}}
	if settings := c.record.Config; settings != nil && settings.ControlPlaneEndpoint != "" {
		servers[0].Address = settings.ControlPlaneEndpoint
	}
	client, _, err := c.named(controlPlane.Name()).connection(ctx)
	if err == nil && client.Direct && !internal && client.Hostname != address {
		byName := net.JoinHostPort(client.Hostname, strconv.Itoa(port))
		servers = append(servers, provider.APIServer{Address: byName, NotInCertificate: true})
	}
	return servers, nil
}

// CleanUp drops the inventory.
func (c *cluster) CleanUp(context.Context, []string) error {
	return inventory.Inventory{Cluster: c.Cluster}.Save()
}
