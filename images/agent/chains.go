//go:build linux

package main

import (
	"maps"
	"net/netip"
	"slices"
)

// These match the links of pods, and of either kind of tunnel.
const (
	podLinks    = linkPrefix + "+"
	tunnelLinks = tunnelPrefix + "+"
)

// firewallFamilies has IPv6 in an IPv4 cluster too if that turns its forwarding on, as k0s does.
func (n podNetwork) firewallFamilies() []family {
	used := n.families()
	if len(n.UnroutedLinks[ipv6.name]) > 0 && !slices.Contains(used, ipv6) && have("ip6tables-save") {
		return append(used, ipv6)
	}
	return used
}

// chains are all of one family's, but for those of NetworkPolicy.
func (n podNetwork) chains(f family, uplinkDevice string) []chain {
	if !slices.Contains(n.families(), f) {
		return []chain{n.guardRouting(f)}
	}
	chains := []chain{n.masquerade(f), n.earlyAPI(f), n.untranslated(f, uplinkDevice)}
	if len(n.TunnelFrom) > 0 {
		chains = append(chains, n.forward(f))
	}
	if n.OnHost {
		chains = append(chains, n.guardPods(f), n.guardRouting(f), n.guardTunnel(f), n.exemptProbes(f))
	}
	return chains
}

func (n podNetwork) masquerade(f family) chain {
	c := chain{table: "nat", name: "KINDLIKE-MASQUERADE", hooks: []string{"POSTROUTING"}}
	for _, subnet := range f.only(n.PodSubnets) {
		c.add("-s %s ! -d %[1]s -m addrtype ! --dst-type LOCAL -j MASQUERADE", subnet)
		if n.OnHost {
			// The other end takes only pods' addresses from the tunnel.
			c.add("! -s %s -o %s -j MASQUERADE", subnet, tunnelLinks)
		}
	}
	for _, podRange := range f.only(n.OwnRanges) {
		if n.OnHost {
			// This node's pods take the probe's address for their broadcast address.
			c.add("-s %s -o %s -j MASQUERADE", probeAddress(podRange), podLinks)
		}
	}
	return c
}

// earlyAPI is for pods that start before kube-proxy. They would fail to reach the API, and back off.
func (n podNetwork) earlyAPI(f family) chain {
	c := chain{table: "nat", name: "KINDLIKE-EARLY-API", hooks: []string{"PREROUTING"}}
	if len(n.ServiceSubnets) > 0 && f.has(n.ServiceSubnets[0].Addr()) && f.has(n.API.Addr()) {
		c.add("-d %s -p tcp --dport 443 -j DNAT --to-destination %s", n.ServiceSubnets[0].Addr().Next(), n.API)
	}
	return c
}

// untranslated refuses a packet that leaves with a Service address. Refused, its sender
// tries again at once; let out, it waits for a time-out on the user's network.
func (n podNetwork) untranslated(f family, uplinkDevice string) chain {
	c := chain{table: "filter", name: "KINDLIKE-UNTRANSLATED", hooks: []string{"FORWARD", "OUTPUT"}}
	for _, subnet := range f.only(n.ServiceSubnets) {
		c.add("-d %s -o %s -p tcp -j REJECT --reject-with tcp-reset", subnet, uplinkDevice)
		c.add("-d %s -o %s -j REJECT", subnet, uplinkDevice)
	}
	return c
}

// forward is for a chain whose policy is to drop, as with Docker or ufw. It comes after the host's own rules.
func (n podNetwork) forward(f family) chain {
	c := chain{table: "filter", name: "KINDLIKE-FORWARD", hooks: []string{"FORWARD"}}
	c.add("-i %s -j ACCEPT", tunnelLinks)
	for _, subnet := range f.only(n.PodSubnets) {
		c.add("-s %s -i %s -j ACCEPT", subnet, podLinks)
		c.add("-d %s -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT", subnet)
	}
	return c
}

// exemptProbes keeps NetworkPolicy from failing the probes, which are not pods and so cannot be allowed by one.
func (n podNetwork) exemptProbes(f family) chain {
	c := guardChain("PROBE", "POSTROUTING")
	c.add("-m conntrack ! --ctstate NEW -j RETURN")
	c.add("-o %s -j ACCEPT", probeLink)
	for _, podRange := range f.only(slices.Concat(n.OwnRanges, n.peerRanges())) {
		c.add("-s %s -p udp --dport 53 -j ACCEPT", probeAddress(podRange))
	}
	return c
}

func (n podNetwork) peerRanges() []netip.Prefix {
	return slices.SortedFunc(maps.Keys(n.Routes), netip.Prefix.Compare)
}
