//go:build linux

package main

import (
	"encoding/json"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// A host has neighbours that are in no cluster. The guard's chains drop what those could otherwise send to pods.
// They come first in the mangle table, so that they hold whatever the host's filter rules accept.
const guardPrefix = chainPrefix + "GUARD-"

// portCheckLength is the most that a packet of check-ports has. A tunnelled packet is longer.
const portCheckLength = 63

func guardChain(name, hook string) chain {
	return chain{table: "mangle", name: guardPrefix + name, hooks: []string{hook}, first: true}
}

// guardPods sees packets before they are translated. So node ports, host ports and replies still have the host's address.
func (n podNetwork) guardPods(f family) chain {
	c := guardChain("PODS", "PREROUTING")
	c.add("-i %s -j ACCEPT", probeLink)
	for _, inside := range []string{"lo", podLinks, tunnelLinks} {
		c.add("-i %s -j RETURN", inside)
	}
	for _, subnet := range f.only(slices.Concat(n.PodSubnets, n.ServiceSubnets)) {
		c.add("-s %s -j DROP", subnet)
		c.add("-d %s -j DROP", subnet)
	}
	return c
}

// guardRouting keeps a host that forwards only for its pods from becoming a router between its networks.
func (n podNetwork) guardRouting(f family) chain {
	c := guardChain("ROUTING", "FORWARD")
	// A pod's packet would reach another host's tunnel with this host's address.
	for _, peer := range n.vxlanPeers(f) {
		c.add("-d %s -i %s -p udp --dport %d -j DROP", peer, podLinks, tunnelPort)
	}
	c.add("-m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j RETURN")
	for _, link := range n.UnroutedLinks[f.name] {
		c.add("-i %s ! -o %[1]s -j DROP", link)
	}
	return c
}

// guardTunnel takes VXLAN from members only. WireGuard checks its peers by itself.
func (n podNetwork) guardTunnel(f family) chain {
	c := guardChain("TUNNEL", "INPUT")
	if n.WireGuard {
		return c
	}
	tunnelled := string(rulef("-p udp --dport %d", tunnelPort))
	c.add("%s -i %s -j DROP", tunnelled, podLinks)
	c.add("%s -m length --length 0:%d -j RETURN", tunnelled, portCheckLength)
	for _, peer := range n.vxlanPeers(f) {
		c.add("%s -s %s -j RETURN", tunnelled, peer)
	}
	c.add("%s -j DROP", tunnelled)
	return c
}

func (n podNetwork) vxlanPeers(f family) (peers []netip.Addr) {
	if n.WireGuard {
		return nil
	}
	for _, podRange := range f.only(n.peerRanges()) {
		peers = append(peers, n.Routes[podRange])
	}
	return peers
}

// unroutedLinks lists the host's links, for each family that it did not forward before the install.
// Links that come later, such as Docker's, may need forwarding.
func unroutedLinks(sysctlsBefore map[string]string) (map[string][]string, error) {
	devices, err := net.Interfaces()
	unrouted := map[string][]string{}
	for _, f := range []family{ipv4, ipv6} {
		if sysctlsBefore[f.forwarding] != "0" {
			continue
		}
		for _, device := range devices {
			if !isClusterLink(device.Name) && hasGlobalAddress(device) {
				unrouted[f.name] = append(unrouted[f.name], device.Name)
			}
		}
	}
	return unrouted, err
}

func isClusterLink(name string) bool {
	return name == "lo" || name == "kube-ipvs0" || strings.HasPrefix(name, linkPrefix) || strings.HasPrefix(name, tunnelPrefix)
}

func hasGlobalAddress(device net.Interface) bool {
	return slices.ContainsFunc(linkAddresses(device), netip.Addr.IsGlobalUnicast)
}

// guard makes n a host's.
func (n *podNetwork) guard() error {
	l, err := loadLedger()
	if err != nil {
		return err
	}
	n.OnHost = true
	n.UnroutedLinks, err = unroutedLinks(l.Sysctls)
	return err
}

// claimFile is how a host knows its place in the cluster. A container has none.
const claimFile = ownDir + "/host.json"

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
