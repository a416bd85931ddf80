// Package container is the provider whose machines are Docker or Podman containers.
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
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

const (
	clusterLabel = "io.x-k8s.kind.cluster"
	roleLabel    = "io.x-k8s.kind.role"
	// addressLabel is a container's claim to its fixed address, which holds while it is stopped.
	addressLabel = "kindlike.address"
	// ipv6Label has its IPv6 address, or is empty. The engine forgets that when the container is disconnected.
	ipv6Label = "kindlike.ipv6-address"
	// poolLabel is a load balancer's claim to the cluster's Service addresses: IPv4, and after a space IPv6.
	poolLabel = "kindlike.service-pool"
	// runLabel tells what one run made from what another of the same name did.
	runLabel = "kindlike.run"

	apiLBRole        = string(provider.LoadBalancerRole)
	controlPlaneRole = "control-plane"
	workerRole       = "worker"
	// Service proxies run the agent beside a cluster, and pass traffic to its Services. They have the
	// cluster's label, so that kind deletes them with it, but kindlike does not count them as nodes.
	serviceLBRole = "service-load-balancer"
	forwardRole   = "forward"
)

// engineClient makes, finds and removes the containers and networks of any cluster on one engine.
type engineClient struct{ *engine.Engine }

// inspection is what the engine knows about a container.
type inspection = container.InspectResponse

// machine is one container: a node, a load balancer, a port forward or a registry.
type machine struct {
	engine  *engine.Engine
	id      string
	name    string
	image   string
	labels  map[string]string
	created time.Time
	ports   []config.PortMapping
	// endpoints are by network, as they were when the container was listed.
	endpoints map[string]*network.EndpointSettings

	cluster, role string
	// address is invalid for a stopped node that kind made.
	address netip.Addr
	// ipv6Address is set in a cluster of ours that uses IPv6.
	ipv6Address netip.Addr
	// state is the engine's word, such as "running" or "exited".
	state string
}

// Name is the container's name, which is also its host name and its name in Kubernetes.
func (m *machine) Name() string { return m.name }

func (m *machine) running() bool { return m.state == container.StateRunning }

func (m *machine) isNode() bool { return isNodeRole(m.role) }

func isNodeRole(role string) bool { return role == controlPlaneRole || role == workerRole }

func (m *machine) isServiceProxy() bool { return m.role == serviceLBRole || m.role == forwardRole }

func (m *machine) addresses() node.Addresses { return node.Addresses{V4: m.address, V6: m.ipv6Address} }

// passingAddresses are the engine's own choice, such as the IPv6 address of a node in an IPv4 cluster.
func (m *machine) passingAddresses() (addresses []netip.Addr) {
	for _, endpoint := range m.endpoints {
		if isAddress(endpoint.IPAddress, m.address) || endpoint.MacAddress == insideMAC(m.address) {
			addresses = parseAddresses(endpoint.IPAddress, endpoint.GlobalIPv6Address)
		}
	}
	return slices.DeleteFunc(addresses, func(a netip.Addr) bool { return a == m.address || a == m.ipv6Address })
}

func (m *machine) inspect(ctx context.Context) (inspection, error) {
	return m.engine.ContainerInspect(ctx, m.id)
}

func (m *machine) describe() provider.Machine {
	return provider.Machine{
		Node: m, Power: m, Role: config.Role(m.role), Addresses: m.addresses(), Ports: m.ports, Hostname: m.name,
		Image: m.image, KindImage: !nodeimage.IsOurs(m.labels), Created: m.created,
		Running: m.running(), State: m.state, PassingAddresses: m.passingAddresses(),
		// A container that has never run may belong to another command, which is about to start it.
		Stopped: !m.running() && m.state != container.StateCreated,
	}
}

// list returns a cluster's nodes and its API load balancer. With no name, it returns those of all clusters.
func (e engineClient) list(ctx context.Context, cluster string) ([]*machine, error) {
	containers, err := e.labelled(ctx, strings.TrimSuffix(clusterLabel+"="+cluster, "="))
	return slices.DeleteFunc(containers, (*machine).isServiceProxy), err
}

// labelled returns containers in the order of their clusters, roles and names. The label is "key" or "key=value".
func (e engineClient) labelled(ctx context.Context, label string) (found []*machine, err error) {
	summaries, err := e.ContainerList(ctx, container.ListOptions{All: true, Filters: labelFilter(label)})
	if err != nil {
		return nil, fmt.Errorf("listing containers: %w", err)
	}
	for _, s := range summaries {
		found = append(found, &machine{
			engine: e.Engine, id: s.ID, name: ownName(s), image: s.Image, labels: s.Labels, state: s.State,
			cluster: s.Labels[clusterLabel], role: s.Labels[roleLabel], created: time.Unix(s.Created, 0),
			address: cmp.Or(addressesOf(s)...), ipv6Address: fixedIPv6Address(s), ports: publishedPorts(s),
			endpoints: endpointsOf(s),
		})
	}
	slices.SortFunc(found, func(a, b *machine) int {
		// Shorter first within a role, so that worker10 follows worker9.
		byName := cmp.Or(len(a.name)-len(b.name), cmp.Compare(a.name, b.name))
		return cmp.Or(cmp.Compare(a.cluster, b.cluster), cmp.Compare(a.role, b.role), byName)
	})
	return found, nil
}

func labelFilter(label string) filters.Args { return filters.NewArgs(filters.Arg("label", label)) }

func endpointsOf(summary container.Summary) map[string]*network.EndpointSettings {
	return cmp.Or(summary.NetworkSettings, &container.NetworkSettingsSummary{}).Networks
}

// ownName passes over the names that links from other containers add.
func ownName(summary container.Summary) string {
	for _, name := range summary.Names {
		if own := strings.TrimPrefix(name, "/"); !strings.Contains(own, "/") {
			return own
		}
	}
	return summary.ID
}

// removeLabelled returns the names of what it removed, without the Service proxies.
func (e engineClient) removeLabelled(ctx context.Context, label string) (removed []string, err error) {
	// It looks again afterwards, because the engine finishes the requests of a client that was killed.
	for {
		containers, err := e.labelled(ctx, label)
		if err != nil || len(containers) == 0 {
			return removed, err
		}
		err = parallel.Each(containers, func(c *machine) error {
			if err := c.remove(ctx); err != nil {
				return fmt.Errorf("removing %s: %w", c.name, err)
			}
			return nil
		})
		if err != nil {
			return removed, err
		}
		for _, c := range containers {
			if !c.isServiceProxy() {
				removed = append(removed, c.name)
			}
		}
	}
}
