package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/software"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// clusterProvider is one cluster's [provider.Connector], and after Connect its [provider.Provider].
type clusterProvider struct {
	provider.Options
	// client is for the one of the engines that has the cluster, or that would get it.
	client engineClient

	engines       engine.Set
	engineChecked bool
	skew          clockSkew
	// images are by the name that was asked for.
	images        map[string]nodeimage.Image
	registryFiles []tarstream.File
	bundles       nodeimage.Bundles
	// upgrades are by the new node's name, for those whose image is older than the cluster.
	upgrades map[string]software.Upgrade
	// unstarted is the lock that was last seen not running.
	unstarted struct {
		id    string
		since time.Time
	}
}

var (
	_ provider.EngineProvider       = (*clusterProvider)(nil)
	_ provider.RegistryProvider     = (*clusterProvider)(nil)
	_ provider.ServiceProxyProvider = (*clusterProvider)(nil)
)

// containers returns all that have the cluster's label.
func (c *clusterProvider) containers(ctx context.Context) ([]*machine, error) {
	return c.client.labelled(ctx, clusterLabel+"="+c.Cluster)
}

func (c *clusterProvider) withRole(ctx context.Context, role string) ([]*machine, error) {
	containers, err := c.containers(ctx)
	return slices.DeleteFunc(containers, func(m *machine) bool { return m.role != role }), err
}

// Node returns a container, be it running or not.
func (c *clusterProvider) Node(ctx context.Context, name string) (node.Node, error) {
	containers, err := c.client.list(ctx, c.Cluster)
	if i := slices.IndexFunc(containers, func(each *machine) bool { return each.name == name }); i >= 0 {
		return containers[i], nil
	}
	return nil, cmp.Or(err, fmt.Errorf("cluster %q has no node %s", c.Cluster, name))
}

// Discover returns the cluster's containers.
func (c *clusterProvider) Discover(ctx context.Context) (infra provider.Infrastructure, err error) {
	containers, err := c.containers(ctx)
	if err != nil {
		return infra, err
	}
	containers = slices.DeleteFunc(containers, (*machine).isUnfinishedAPILB)
	var problems error
	for _, m := range containers {
		fault, err := m.examine(ctx, containers)
		problems = errors.Join(problems, err)
		found := m.describe()
		found.Fault = fault
		switch {
		case m.role == apiLBRole:
			infra.LoadBalancer = &found
			infra.Endpoint = c.endpoint(m.addresses())
		case m.isServiceProxy():
			infra.ServiceProxies = append(infra.ServiceProxies, found)
		default:
			found.Updater = updater{m, c}
			infra.Machines = append(infra.Machines, found)
		}
	}
	infra.Locker = c
	infra.ServiceAddresses = servedPools(containers)
	if infra.LoadBalancer == nil {
		infra.RestoreLoadBalancer = c.restore
		infra.Endpoint, err = c.lostEndpoint(ctx, containers)
	}
	return infra, errors.Join(problems, err)
}

// Delete removes the cluster's containers and their volumes.
func (c *clusterProvider) Delete(ctx context.Context) ([]string, error) {
	// One-off containers go first, because they keep the nodes' volumes in use.
	if _, err := c.client.removeLabelled(ctx, oneOffClusterLabel+"="+c.Cluster); err != nil {
		return nil, err
	}
	return c.client.removeLabelled(ctx, clusterLabel+"="+c.Cluster)
}

func errInTheWay(name, of string) error {
	return fmt.Errorf("a container named %s is in the way of %s; remove or rename it", name, of)
}
