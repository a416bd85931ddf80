package ssh

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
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

func (c networkCheck) apiPort() port {
	return port{protocol: "tcp", number: c.requirements.APIPort, purpose: "the API", anySource: true}
}

// servedPorts are all that the cluster uses between its hosts, and no other.
func (c networkCheck) servedPorts(role config.Role) (ports []port) {
	ofControlPlanes := func(number int, purpose string) port {
		return port{protocol: "tcp", number: number, purpose: purpose, controlPlanesOnly: true}
	}
	if role == config.ControlPlane {
		ports = append(ports, c.apiPort())
		if !c.network.ExternalEtcd {
			ports = append(ports, ofControlPlanes(etcd.PeerPort, "etcd"))
		}
		for _, number := range c.requirements.Ports {
			ports = append(ports, ofControlPlanes(number, "joining control planes"))
		}
	}
	if c.requirements.KubeletsScraped {
		ports = append(ports, port{protocol: "tcp", number: kubeletPort, purpose: "the kubelet, for metrics-server too"})
	} else if !c.requirements.TunnelsToKubelets {
		ports = append(ports, ofControlPlanes(kubeletPort, "the kubelet"))
	}
	if tunnel := c.network.Tunnel; tunnel != "" {
		purpose := "the pod network's " + string(tunnel)
		ports = append(ports,
			port{protocol: "udp", number: protocol.TunnelPort, purpose: purpose, anySource: tunnel == node.WireGuard})
	}
	return ports
}

// hostPath leads from one host to a port of another, in one family.
type hostPath struct {
	from, to            *member
	source, destination netip.Addr
	port
}

func (m *member) isNew() bool { return m.setup.desired != nil }

func (m *member) setupRole() config.Role {
	if m.isNew() {
		return m.setup.desired.Role
	}
	return m.role
}

func (c networkCheck) paths() (paths []hostPath) {
	for _, to := range c.members {
		for _, served := range c.servedPorts(to.setupRole()) {
			for _, from := range c.members {
				if from != to && (c.ofMembers || from.isNew() || to.isNew()) {
					paths = append(paths, c.pathsBetween(from, to, served)...)
				}
			}
		}
	}
	return paths
}

func (c networkCheck) pathsBetween(from, to *member, served port) (paths []hostPath) {
	if served.controlPlanesOnly && from.setupRole() != config.ControlPlane {
		return nil
	}
	for _, destination := range c.addressesOn(to.setup.addresses, served) {
		source := from.setup.addresses.For(netip.PrefixFrom(destination, 0))
		if source.IsValid() && destination.IsValid() && source != destination {
			paths = append(paths, hostPath{from, to, source, destination, served})
		}
	}
	return paths
}

// addressesOn returns those of a host at which the port is used.
func (c networkCheck) addressesOn(host node.Addresses, p port) []netip.Addr {
	advertised := host.Primary()
	if len(c.network.ServiceSubnets) > 0 {
		advertised = host.For(c.network.ServiceSubnets[0])
	}
	switch {
	case p.protocol == "udp" && c.network.Tunnel == node.VXLAN:
		return []netip.Addr{host.V4, host.V6}
	case p.protocol == "udp":
		return []netip.Addr{host.Primary()}
	case p.number == c.requirements.APIPort:
		// The hosts' API load balancers use the first.
		return slices.Compact([]netip.Addr{host.Primary(), advertised})
	}
	return []netip.Addr{advertised}
}
