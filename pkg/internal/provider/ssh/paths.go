package ssh

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

const kubeletPort = 10250

// port is one that a host serves other hosts on.
type port struct {
	protocol string
	number   int
	purpose  string
	// controlPlanesOnly is set if workers do not use it.
	controlPlanesOnly bool
	// anySource is set if the rule to add names no address, so that it holds for later hosts too.
	// That is for the API, which clients and pods use as well, and for WireGuard, which answers only its peers.
	anySource bool
}

func (p port) String() string {
	return fmt.Sprintf("%s %d (%s)", strings.ToUpper(p.protocol), p.number, p.purpose)
}

func apiPort(requirements node.HostRequirements) port {
	return port{protocol: "tcp", number: requirements.APIPort, purpose: "the API", anySource: true}
}

// servedPorts are all that the cluster uses between its hosts, and no other.
func servedPorts(role config.Role, requirements node.HostRequirements, network node.Network) (ports []port) {
	if role == config.ControlPlane {
		ports = append(ports, apiPort(requirements))
		if !network.ExternalEtcd {
			ports = append(ports, port{protocol: "tcp", number: etcd.PeerPort, purpose: "etcd", controlPlanesOnly: true})
		}
		for _, number := range requirements.Ports {
			ports = append(ports, port{protocol: "tcp", number: number, purpose: "joining control planes", controlPlanesOnly: true})
		}
	}
	if !requirements.TunnelsToKubelets {
		ports = append(ports, port{protocol: "tcp", number: kubeletPort, purpose: "the kubelet", controlPlanesOnly: true})
	}
	if network.Tunnel != "" {
		purpose := "the pod network's " + string(network.Tunnel)
		ports = append(ports, port{protocol: "udp", number: node.TunnelPort, purpose: purpose, anySource: network.Tunnel == node.WireGuard})
	}
	return ports
}

// hostPath leads from one host to a port of another, in one family.
type hostPath struct {
	from, to            *member
	source, destination netip.Addr
	port
}

func (m *member) isNew() bool { return m.setup.wanted != nil }

func (m *member) setupRole() config.Role {
	if m.isNew() {
		return m.setup.wanted.Role
	}
	return m.role
}

// pathsAmong leaves out those between two members, unless all is set.
func pathsAmong(members []*member, requirements node.HostRequirements, network node.Network, all bool) (paths []hostPath) {
	for _, to := range members {
		for _, served := range servedPorts(to.setupRole(), requirements, network) {
			for _, from := range members {
				unused := from == to || (served.controlPlanesOnly && from.setupRole() != config.ControlPlane)
				if unused || (!all && !from.isNew() && !to.isNew()) {
					continue
				}
				for _, destination := range served.addressesOn(to.setup.addresses, requirements, network) {
					source := from.setup.addresses.For(netip.PrefixFrom(destination, 0))
					if source.IsValid() && destination.IsValid() && source != destination {
						paths = append(paths, hostPath{from, to, source, destination, served})
					}
				}
			}
		}
	}
	return paths
}

// addressesOn returns those of a host at which the port is used.
func (p port) addressesOn(host node.Addresses, requirements node.HostRequirements, network node.Network) []netip.Addr {
	advertised := host.Primary()
	if len(network.ServiceSubnets) > 0 {
		advertised = host.For(network.ServiceSubnets[0])
	}
	switch {
	case p.protocol == "udp" && network.Tunnel == node.VXLAN:
		return []netip.Addr{host.V4, host.V6}
	case p.protocol == "udp":
		return []netip.Addr{host.Primary()}
	case p.number == requirements.APIPort:
		// The hosts' balancers use the first.
		return slices.Compact([]netip.Addr{host.Primary(), advertised})
	}
	return []netip.Addr{advertised}
}
