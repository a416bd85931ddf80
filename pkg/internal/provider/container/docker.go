// Package container supplies nodes as containers, of Docker or of Podman. It knows nothing about Kubernetes.
//
// Names, labels and the network are kind's, so that each tool sees the other's clusters.
package container

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"golang.org/x/sync/errgroup"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

const (
	clusterLabel = "io.x-k8s.kind.cluster"
	roleLabel    = "io.x-k8s.kind.role"
	// addressLabel is a container's claim to its fixed address, which holds while it is stopped.
	addressLabel = "kindlike.address"
	// ipv6Label has its IPv6 address, or is empty. The engine forgets that when the container is disconnected.
	ipv6Label = "kindlike.ipv6-address"
	// poolLabel is a front container's claim to the addresses of its cluster's Services: IPv4, and after a space IPv6.
	poolLabel = "kindlike.service-pool"
	// runLabel tells what one run made from what another of the same name did.
	runLabel = "kindlike.run"

	LoadBalancerRole = string(provider.LoadBalancerRole)
	controlPlaneRole = "control-plane"
	workerRole       = "worker"
)

// Provider makes, finds and removes nodes on one engine.
type Provider struct {
	Engine *engine.Engine
}

// Container is a node, or a cluster's front container.
type Container struct {
	engine  *engine.Engine
	id      string
	name    string
	image   string
	labels  map[string]string
	created time.Time
	ports   []config.PortMapping
	// endpoints are by network, as they were when the container was listed.
	endpoints map[string]*network.EndpointSettings

	Cluster, Role string
	// Address is invalid for a stopped node that kind made.
	Address netip.Addr
	// IPv6Address is set in a cluster of ours that uses IPv6.
	IPv6Address netip.Addr
	// State is the engine's word, such as "running" or "exited".
	State string
}

// Name is the container's name, which is also its host name and its name in Kubernetes.
func (c *Container) Name() string { return c.name }

// Running reports whether the container is up.
func (c *Container) Running() bool { return c.State == container.StateRunning }

// List returns a cluster's nodes and its front container, in the order of their names. With no name, it returns those of all clusters.
func (p *Provider) List(ctx context.Context, cluster string) ([]*Container, error) {
	containers, err := p.labelled(ctx, strings.TrimSuffix(clusterLabel+"="+cluster, "="))
	return slices.DeleteFunc(containers, (*Container).isHelper), err
}

func (p *Provider) labelled(ctx context.Context, label string) ([]*Container, error) {
	summaries, err := listByLabel(ctx, p.Engine, label)
	if err != nil {
		return nil, err
	}
	var found []*Container
	for _, summary := range summaries {
		c := &Container{
			engine: p.Engine, id: summary.ID, name: ownName(summary), image: summary.Image, labels: summary.Labels, IPv6Address: fixedIPv6Address(summary),
			Cluster: summary.Labels[clusterLabel], Role: summary.Labels[roleLabel], State: summary.State,
		}
		c.created, c.ports = time.Unix(summary.Created, 0), publishedPorts(summary)
		if summary.NetworkSettings != nil {
			c.endpoints = summary.NetworkSettings.Networks
		}
		if addresses := addressesOf(summary); len(addresses) > 0 {
			c.Address = addresses[0]
		}
		found = append(found, c)
	}
	slices.SortFunc(found, func(a, b *Container) int {
		// Shorter first within a role, so that worker10 follows worker9.
		return cmp.Or(strings.Compare(a.Cluster, b.Cluster), strings.Compare(a.Role, b.Role), len(a.name)-len(b.name), strings.Compare(a.name, b.name))
	})
	return found, nil
}

// ownName passes over the names that links from other containers add.
func ownName(summary container.Summary) string {
	for _, name := range summary.Names {
		if name = strings.TrimPrefix(name, "/"); !strings.Contains(name, "/") {
			return name
		}
	}
	return summary.ID
}

func (p *Provider) removeLabelled(ctx context.Context, label string) (removed []string, err error) {
	// It looks again afterwards, because the engine finishes the requests of a client that was killed.
	for {
		containers, err := p.labelled(ctx, label)
		if err != nil || len(containers) == 0 {
			return removed, err
		}
		err = forEach(containers, func(c *Container) error {
			if err := c.remove(ctx); err != nil {
				return fmt.Errorf("removing %s: %w", c.name, err)
			}
			return nil
		})
		if err != nil {
			return removed, err
		}
		for _, c := range containers {
			if !c.isHelper() {
				removed = append(removed, c.name)
			}
		}
	}
}

// forEach calls do for all items at once, lets every call finish, and returns the first error.
func forEach[T any](items []T, do func(T) error) error {
	var calls errgroup.Group
	for _, item := range items {
		calls.Go(func() error { return do(item) })
	}
	return calls.Wait()
}
