package container

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// The API load balancer owns the published port and the address that nodes know the API by. Docker cannot
// move a port, so without it a cluster could not gain or lose a control plane and keep its kubeconfig.

// apiLBPort is where the API load balancer listens.
const apiLBPort = 6443

func apiLBName(cluster string) string { return cluster + "-" + apiLBRole }

// defineAPILB leaves it to the caller to publish the API's port.
func (b *batch) defineAPILB(address netip.Addr, pool netip.Prefix, image nodeimage.Image) definition {
	d := b.define(config.Node{Name: apiLBName(b.Config.Name), Role: provider.LoadBalancerRole}, image, address)
	d.Entrypoint = []string{node.AgentPath, "balance", ":" + strconv.Itoa(apiLBPort), protocol.BackendsFile}
	d.StopSignal = "SIGTERM"
	d.Env = append(d.Env, protocol.HostVariable+"="+strings.Join(b.hostNames, " "))
	if pool.IsValid() {
		d.Labels[poolLabel] = b.shared.poolsOf(pool, d.link.ipv6Address.IsValid())
	}
	if b.Config.RegistryPort != 0 {
		d.Labels[usesRegistryLabel] = fmt.Sprint(b.Config.RegistryPort)
	}
	if b.addressInside {
		d.host.CapAdd = []string{"NET_ADMIN"}
	}
	return d
}

func apiMapping(desired *config.Cluster) config.PortMapping {
	return config.PortMapping{
		ContainerPort: apiLBPort, Protocol: config.TCP,
		HostPort: desired.Networking.APIServerPort, ListenAddress: desired.Networking.APIServerAddress,
	}
}

func backendsList(controlPlanes []node.Addresses, port int) tarstream.File {
	list := tarstream.File{Path: protocol.BackendsFile, Mode: 0o644}
	for _, controlPlane := range controlPlanes {
		list.Data = fmt.Appendln(list.Data, netip.AddrPortFrom(controlPlane.V4, uint16(port)))
	}
	return list
}

// SetAPIBackends rewrites the API load balancer's list, which the load balancer reads again by itself.
func (c *clusterProvider) SetAPIBackends(ctx context.Context, controlPlanes []node.Addresses, port int) error {
	name, desired := apiLBName(c.Cluster), backendsList(controlPlanes, port)
	if old, err := c.client.ReadFile(ctx, name, desired.Path); err == nil && bytes.Equal(old, desired.Data) {
		return nil
	}
	if err := c.client.CopyIn(ctx, name, desired); err != nil {
		return fmt.Errorf("updating %s: %w", name, err)
	}
	return nil
}

// apiLB returns the cluster's API load balancer, and the name of its network.
func (c *clusterProvider) apiLB(ctx context.Context) (*machine, string, error) {
	found, err := c.withRole(ctx, apiLBRole)
	if err != nil {
		return nil, "", err
	}
	if len(found) == 0 || found[0].isUnfinishedAPILB() {
		return nil, "", fmt.Errorf("cluster %q has lost its container %s; "+
			"restore it with 'kindlike start cluster --name %[1]s'", c.Cluster, apiLBName(c.Cluster))
	}
	details, err := found[0].inspect(ctx)
	if err != nil {
		return nil, "", err
	}
	return found[0], networkOf(details), nil
}

// endpoint is that of an API load balancer with these addresses.
func (c *clusterProvider) endpoint(addresses node.Addresses) provider.Endpoint {
	host := internalHost(apiLBName(c.Cluster), addresses.V4)
	return provider.Endpoint{Addresses: addresses, Names: []string{"localhost", "127.0.0.1", host}}
}

// internalHost is how other containers on the network reach one: by name, if DNS can carry the name.
func internalHost(name string, address netip.Addr) string {
	if len(name) > 63 {
		return address.String()
	}
	return name
}
