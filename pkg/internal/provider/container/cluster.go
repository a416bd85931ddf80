package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// Cluster supplies one cluster's machines.
type Cluster struct {
	provider.Options
	// Provider is nil until Connect.
	Provider *Provider

	engines       engine.Set
	engineChecked bool
	// images are by the name that was asked for.
	images        map[string]nodeimage.Image
	registryFiles []tarstream.File
	// unstarted is the lock that was last seen not running.
	unstarted struct {
		id    string
		since time.Time
	}
}

var (
	_ provider.EngineProvider       = (*Cluster)(nil)
	_ provider.RegistryProvider     = (*Cluster)(nil)
	_ provider.ServiceProxyProvider = (*Cluster)(nil)
)

// Node returns a container, be it running or not.
func (c *Cluster) Node(ctx context.Context, name string) (node.Node, error) {
	containers, err := c.Provider.List(ctx, c.Cluster)
	if i := slices.IndexFunc(containers, func(each *Container) bool { return each.name == name }); i >= 0 {
		return containers[i], nil
	}
	return nil, cmp.Or(err, fmt.Errorf("cluster %q has no node %s", c.Cluster, name))
}

// Discover returns the cluster's containers.
func (c *Cluster) Discover(ctx context.Context) (infra provider.Infrastructure, err error) {
	containers, err := c.Provider.labelled(ctx, clusterLabel+"="+c.Cluster)
	if err != nil {
		return infra, err
	}
	containers = slices.DeleteFunc(containers, (*Container).isUnfinishedFront)
	var problems error
	for _, container := range containers {
		fault, err := container.examine(ctx, containers)
		problems = errors.Join(problems, err)
		machine := container.machine()
		machine.Fault = fault
		switch {
		case container.Role == LoadBalancerRole:
			infra.LoadBalancer, infra.Endpoint = &machine, container.endpoint()
			infra.ServiceAddresses = strings.Fields(container.labels[poolLabel])
		case container.isHelper():
			infra.ServiceProxies = append(infra.ServiceProxies, machine)
		default:
			infra.Machines = append(infra.Machines, machine)
		}
	}
	infra.Locker = c
	if infra.LoadBalancer == nil {
		infra.RestoreLoadBalancer = c.RestoreLoadBalancer
		infra.Endpoint, err = c.lostEndpoint(ctx, containers)
	}
	return infra, errors.Join(problems, err)
}

func (c *Container) machine() provider.Machine {
	return provider.Machine{
		Node: c, Power: c, Role: config.Role(c.Role), Addresses: node.Addresses{V4: c.Address, V6: c.IPv6Address},
		Running: c.Running(), State: c.State, Image: c.image, Hostname: c.name, KindImage: !nodeimage.IsOurs(c.labels),
		// One that has never run may be another command's, which is about to start it.
		Stopped: !c.Running() && c.State != container.StateCreated, Created: c.created, Ports: c.ports,
	}
}

func (c *Container) endpoint() provider.Endpoint {
	return provider.Endpoint{Addresses: c.machine().Addresses, Names: []string{"localhost", "127.0.0.1", c.InternalHost()}}
}

// SetAPIBackends rewrites the front container's list, which it reads again by itself.
func (c *Cluster) SetAPIBackends(ctx context.Context, controlPlanes []node.Addresses, port int) error {
	front, wanted := LoadBalancerName(c.Cluster), backendsList(ipv4Of(controlPlanes), port)
	if old, err := c.Provider.Engine.ReadFile(ctx, front, backendsFile); err == nil && string(old) == string(wanted.Data) {
		return nil
	}
	if err := c.Provider.Engine.CopyIn(ctx, front, wanted); err != nil {
		return fmt.Errorf("updating %s: %w", front, err)
	}
	return nil
}

func ipv4Of(machines []node.Addresses) (addresses []netip.Addr) {
	for _, machine := range machines {
		addresses = append(addresses, machine.V4)
	}
	return addresses
}

// Delete removes the cluster's containers and their volumes.
func (c *Cluster) Delete(ctx context.Context) ([]string, error) {
	// They go first, because they keep the nodes' volumes in use.
	if err := removeTools(ctx, c.Provider.Engine, toolClusterLabel+"="+c.Cluster); err != nil {
		return nil, err
	}
	return c.Provider.removeLabelled(ctx, clusterLabel+"="+c.Cluster)
}
