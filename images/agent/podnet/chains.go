//go:build linux

package podnet

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/kindlike/kindlike/images/agent/cni"
	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// These match the links of pods, and of either kind of tunnel.
const (
	podLinks    = cni.LinkPrefix + "+"
	tunnelLinks = protocol.TunnelPrefix + "+"
)

// firewallFamilies has IPv6 in an IPv4 cluster too if that turns its forwarding on, as k0s does.
func (n podNetwork) firewallFamilies() []netfilter.Family {
	used := n.families()
	guardsIPv6 := len(n.UnroutedLinks[netfilter.IPv6.Name]) > 0
	if guardsIPv6 && !slices.Contains(used, netfilter.IPv6) && system.HasCommand("ip6tables-save") {
		return append(used, netfilter.IPv6)
	}
	return used
}

// chains are all of one family's, but for those of NetworkPolicy.
func (n podNetwork) chains(f netfilter.Family, uplinkDevice string) []netfilter.Chain {
	if !slices.Contains(n.families(), f) {
		return []netfilter.Chain{n.guardRouting(f)}
	}
	chains := []netfilter.Chain{n.masquerade(f), n.earlyAPI(f), n.untranslated(f, uplinkDevice)}
	if len(n.TunnelFrom) > 0 {
		chains = append(chains, n.forward(f))
	}
	if n.OnHost {
		chains = append(chains, n.guardPods(f), n.guardRouting(f), n.guardTunnel(f), n.exemptProbes(f))
	}
	return chains
}

func (n podNetwork) masquerade(f netfilter.Family) netfilter.Chain {
	c := netfilter.Chain{Table: "nat", Name: protocol.MasqueradeChain, Hooks: []string{"POSTROUTING"}}
	for _, subnet := range f.Only(n.PodSubnets) {
		c.Add("-s %s ! -d %[1]s -m addrtype ! --dst-type LOCAL -j MASQUERADE", subnet)
		if n.OnHost {
			// The other end takes only pods' addresses from the tunnel.
			c.Add("! -s %s -o %s -j MASQUERADE", subnet, tunnelLinks)
		}
	}
	for _, podRange := range f.Only(n.OwnRanges) {
		if n.OnHost {
			// This node's pods take the probe's address for their broadcast address.
			c.Add("-s %s -o %s -j MASQUERADE", probeAddress(podRange), podLinks)
		}
	}
	return c
}

// earlyAPI is for pods that start before kube-proxy. They would fail to reach the API, and back off.
func (n podNetwork) earlyAPI(f netfilter.Family) netfilter.Chain {
	c := netfilter.Chain{Table: "nat", Name: protocol.EarlyAPIChain, Hooks: []string{"PREROUTING"}}
	if len(n.ServiceSubnets) > 0 && f.Has(n.ServiceSubnets[0].Addr()) && f.Has(n.API.Addr()) {
		c.Add("-d %s -p tcp --dport 443 -j DNAT --to-destination %s", n.ServiceSubnets[0].Addr().Next(), n.API)
	}
	return c
}

// untranslated refuses a packet that leaves with a Service address. Refused, its sender
// tries again at once; let out, it waits for a time-out on the user's network.
func (n podNetwork) untranslated(f netfilter.Family, uplinkDevice string) netfilter.Chain {
	c := netfilter.Chain{Table: "filter", Name: protocol.UntranslatedChain, Hooks: []string{"FORWARD", "OUTPUT"}}
	for _, subnet := range f.Only(n.ServiceSubnets) {
		c.Add("-d %s -o %s -p tcp -j REJECT --reject-with tcp-reset", subnet, uplinkDevice)
		c.Add("-d %s -o %s -j REJECT", subnet, uplinkDevice)
	}
	return c
}

// forward is for a chain whose policy is to drop, as with Docker or ufw. It comes after the host's own rules.
func (n podNetwork) forward(f netfilter.Family) netfilter.Chain {
	c := netfilter.Chain{Table: "filter", Name: protocol.ForwardChain, Hooks: []string{"FORWARD"}}
	c.Add("-i %s -j ACCEPT", tunnelLinks)
	for _, subnet := range f.Only(n.PodSubnets) {
		c.Add("-s %s -i %s -j ACCEPT", subnet, podLinks)
		c.Add("-d %s -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT", subnet)
	}
	return c
}

// exemptProbes keeps NetworkPolicy from failing the probes, which are not pods and so cannot be allowed by one.
func (n podNetwork) exemptProbes(f netfilter.Family) netfilter.Chain {
	c := guardChain(protocol.GuardProbeChain, "POSTROUTING")
	c.Add("-m conntrack ! --ctstate NEW -j RETURN")
	c.Add("-o %s -j ACCEPT", probeLink)
	for _, podRange := range f.Only(slices.Concat(n.OwnRanges, n.peerRanges())) {
		c.Add("-s %s -p udp --dport 53 -j ACCEPT", probeAddress(podRange))
	}
	return c
}

func (n podNetwork) peerRanges() []netip.Prefix {
	return slices.SortedFunc(maps.Keys(n.Routes), netip.Prefix.Compare)
}
