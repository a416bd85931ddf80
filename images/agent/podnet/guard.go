//go:build linux

package podnet

import (
	"encoding/json"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/cni"
	"github.com/kindlike/kindlike/images/agent/host"
	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// portCheckLength is the most that a packet of check-ports has. A tunnelled packet is longer.
const portCheckLength = 63

// guardChain makes a chain that drops what a host's neighbours, which are in no cluster, could otherwise send to pods.
// Such chains come first in the mangle table, so that they hold whatever the host's filter rules accept.
func guardChain(name, hook string) netfilter.Chain {
	return netfilter.Chain{Table: "mangle", Name: name, Hooks: []string{hook}, First: true}
}

// guardPods sees packets before NAT, when those for node ports and host ports, and replies, have the host's address.
func (n podNetwork) guardPods(f netfilter.Family) netfilter.Chain {
	c := guardChain(protocol.GuardPodsChain, "PREROUTING")
	c.Add("-i %s -j ACCEPT", probeLink)
	for _, inside := range []string{"lo", podLinks, tunnelLinks} {
		c.Add("-i %s -j RETURN", inside)
	}
	for _, subnet := range f.Only(slices.Concat(n.PodSubnets, n.ServiceSubnets)) {
		c.Add("-s %s -j DROP", subnet)
		c.Add("-d %s -j DROP", subnet)
	}
	return c
}

// guardRouting keeps a host that forwards only for its pods from becoming a router between its networks.
func (n podNetwork) guardRouting(f netfilter.Family) netfilter.Chain {
	c := guardChain(protocol.GuardRoutingChain, "FORWARD")
	// A pod's packet would reach another host's tunnel with this host's address.
	for _, peer := range n.vxlanPeers(f) {
		c.Add("-d %s -i %s -p udp --dport %d -j DROP", peer, podLinks, protocol.TunnelPort)
	}
	c.Add("-m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j RETURN")
	for _, link := range n.UnroutedLinks[f.Name] {
		c.Add("-i %s ! -o %[1]s -j DROP", link)
	}
	return c
}

// guardTunnel takes VXLAN from members only. WireGuard checks its peers by itself.
func (n podNetwork) guardTunnel(f netfilter.Family) netfilter.Chain {
	c := guardChain(protocol.GuardTunnelChain, "INPUT")
	if n.WireGuard {
		return c
	}
	tunnelled := string(netfilter.Rulef("-p udp --dport %d", protocol.TunnelPort))
	c.Add("%s -i %s -j DROP", tunnelled, podLinks)
	c.Add("%s -m length --length 0:%d -j RETURN", tunnelled, portCheckLength)
	for _, peer := range n.vxlanPeers(f) {
		c.Add("%s -s %s -j RETURN", tunnelled, peer)
	}
	c.Add("%s -j DROP", tunnelled)
	return c
}

func (n podNetwork) vxlanPeers(f netfilter.Family) (peers []netip.Addr) {
	if n.WireGuard {
		return nil
	}
	for _, podRange := range f.Only(n.peerRanges()) {
		peers = append(peers, n.Routes[podRange])
	}
	return peers
}

// unroutedLinks lists the host's links, for each family that it did not forward before the install.
// Links that come later, such as Docker's, may need forwarding.
func unroutedLinks(sysctlsBefore map[string]string) (map[string][]string, error) {
	devices, err := net.Interfaces()
	unrouted := map[string][]string{}
	for _, f := range []netfilter.Family{netfilter.IPv4, netfilter.IPv6} {
		if sysctlsBefore[f.Forwarding] != "0" {
			continue
		}
		for _, device := range devices {
			if !isClusterLink(device.Name) && hasGlobalAddress(device) {
				unrouted[f.Name] = append(unrouted[f.Name], device.Name)
			}
		}
	}
	return unrouted, err
}

func isClusterLink(name string) bool {
	return name == "lo" || name == "kube-ipvs0" ||
		strings.HasPrefix(name, cni.LinkPrefix) || strings.HasPrefix(name, protocol.TunnelPrefix)
}

func hasGlobalAddress(device net.Interface) bool {
	return slices.ContainsFunc(system.LinkAddresses(device), netip.Addr.IsGlobalUnicast)
}

// guard turns on the chains that a host needs against its neighbours.
func (n *podNetwork) guard() error {
	manifest, err := host.LoadInstallManifest()
	if err != nil {
		return err
	}
	n.OnHost = true
	n.UnroutedLinks, err = unroutedLinks(manifest.Sysctls)
	return err
}

// migrate brings a network of format 1 up to date. That had no guard, and with k0s and k3s no tunnel.
func (n *podNetwork) migrate(claim string) error {
	n.FormatVersion = networkFormat
	if claim == "" {
		return nil
	}
	var host struct {
		Addresses struct {
			V4 netip.Addr `json:"ipv4"`
			V6 netip.Addr `json:"ipv6"`
		} `json:"addresses"`
	}
	if err := json.Unmarshal([]byte(claim), &host); err != nil {
		return err
	}
	n.TunnelFrom = nil
	for _, address := range []netip.Addr{host.Addresses.V4, host.Addresses.V6} {
		if address.IsValid() {
			n.TunnelFrom = append(n.TunnelFrom, address)
		}
	}
	// Which links the host had before the install is not known, and those of a later Docker must go on working.
	n.OnHost = true
	return nil
}
