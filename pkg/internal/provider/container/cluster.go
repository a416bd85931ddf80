package container

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// Cluster supplies one cluster's machines.
type Cluster struct {
	// Provider and NewBuilder may be nil for a cluster that is only foreseen.
	Provider   *Provider
	NewBuilder func(*engine.Engine) (*nodeimage.Builder, error)

	ClusterName string
	// Request says which image to build for nodes that name none.
	Request nodeimage.Request
	// ImageFromFlag is set if the nodes' images are not the config file's, and so not its fault.
	ImageFromFlag bool
	// Check, if set, looks at the engine's machine once, before machines are made. Its error stops that.
	Check func(context.Context, provider.Request) error

	// images are by the name that was asked for.
	images        map[string]nodeimage.Image
	registryFiles []tarstream.File
	// unstarted is the lock that was last seen not running.
	unstarted struct {
		id    string
		since time.Time
	}
}

var _ provider.Provider = (*Cluster)(nil)

// Name is "docker" or "podman".
func (c *Cluster) Name() string {
	if c.Provider == nil {
		return string(config.DockerProvider)
	}
	return string(c.Provider.Name)
}

// Discover returns the cluster's containers.
func (c *Cluster) Discover(ctx context.Context) (infra provider.Infrastructure, err error) {
	containers, err := c.Provider.labelled(ctx, clusterLabel+"="+c.ClusterName)
	if err != nil {
		return infra, err
	}
	containers = slices.DeleteFunc(containers, (*Container).isUnfinishedFront)
	for _, container := range containers {
		fault, err := container.examine(ctx, containers)
		if err != nil {
			return infra, err
		}
		machine := container.machine()
		machine.Fault = fault
		switch {
		case container.Role == LoadBalancerRole:
			infra.LoadBalancer, infra.Endpoint = &machine, container.endpoint()
		case container.isHelper():
			infra.ServiceProxies = append(infra.ServiceProxies, machine)
		default:
			infra.Machines = append(infra.Machines, machine)
		}
	}
	infra.LoadBalancerLost = infra.LoadBalancer == nil
	if infra.LoadBalancerLost {
		infra.Endpoint, err = c.lostEndpoint(ctx, containers)
	}
	return infra, err
}

func (c *Container) machine() provider.Machine {
	return provider.Machine{
		Node: c, Power: c, Role: config.Role(c.Role), Addresses: node.Addresses{V4: c.Address, V6: c.IPv6Address},
		Running: c.Running(), State: c.State, Image: c.image, Hostname: c.name, KindImage: !nodeimage.IsOurs(c.labels),
	}
}

func (c *Container) endpoint() provider.Endpoint {
	return provider.Endpoint{Addresses: c.machine().Addresses, Names: []string{"localhost", "127.0.0.1", c.InternalHost()}}
}

// SetAPIBackends rewrites the front container's list, which it reads again by itself.
func (c *Cluster) SetAPIBackends(ctx context.Context, controlPlanes []node.Addresses, port int) error {
	front, wanted := LoadBalancerName(c.ClusterName), backendsList(ipv4Of(controlPlanes), port)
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
	if err := removeTools(ctx, c.Provider.Engine, toolClusterLabel+"="+c.ClusterName); err != nil {
		return nil, err
	}
	return c.Provider.removeLabelled(ctx, clusterLabel+"="+c.ClusterName)
}
