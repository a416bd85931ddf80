package ssh

import (
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

const firewallUnit = "kindlike-firewall.service"

// additions is for a dry run.
func (m *member) additions(request provider.Request) (a provider.Footprint, err error) {
	in := &install{member: m, config: request.Config, requirements: request.Requirements}
	footprint, err := in.footprint()
	a.Files = slices.Concat([]string{ownDir, softwareDir, node.AgentPath}, footprint.Paths, footprint.Contents)
	a.Units = in.units()
	if m.setup.installs != nil {
		a.Packages = commandLine(m.setup.installs, "")
	}
	for _, served := range servedPorts(m.setupRole(), request.Requirements, request.Network) {
		a.Ports = append(a.Ports, served.String())
	}
	if request.Network.Tunnel != "" {
		a.Files = append(a.Files, path.Join(unitDir, firewallUnit), path.Join(unitDir, "multi-user.target.wants", firewallUnit),
			path.Join(unitDir, a.Units[0]+".d", "kindlike-network.conf"))
		a.Units, a.Rules = append(a.Units, firewallUnit), podNetworkRules(request.Network)
	}
	a.Rules = append(a.Rules, "KUBE-*, CNI-*: those of kube-proxy for Services, and of host ports")
	if footprint.ForwardsIPv6 {
		a.Files = append(a.Files, "/etc/sysctl.d/89-kindlike-accept-ra.conf")
	}
	a.Files = outermost(a.Files)
	return a, err
}

// outermost leaves out what is in a listed directory, and names that stand only for their parents or for an upload.
func outermost(paths []string) (kept []string) {
	for _, each := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		inside := slices.ContainsFunc(kept, func(dir string) bool { return strings.HasPrefix(each, dir+"/") })
		if !inside && path.Base(each) != ".kindlike" {
			kept = append(kept, each)
		}
	}
	return kept
}

// podNetworkRules describes the agent's chains.
func podNetworkRules(network node.Network) []string {
	pods, services := joinPrefixes(network.PodSubnets), joinPrefixes(network.ServiceSubnets)
	tunnel := "empty, since WireGuard checks its peers by itself"
	if network.Tunnel == node.VXLAN {
		tunnel = fmt.Sprintf("drops UDP %d that is not from a member", node.TunnelPort)
	}
	return []string{
		fmt.Sprintf("KINDLIKE-GUARD-PODS: drops packets from other machines that have an address in %s or %s", pods, services),
		"KINDLIKE-GUARD-ROUTING: keeps a host that did not forward from routing between its networks",
		"KINDLIKE-GUARD-TUNNEL: " + tunnel,
		"KINDLIKE-GUARD-PROBE: exempts the health probes from NetworkPolicy",
		"KINDLIKE-FORWARD: after the host's own rules, accepts packets from pods and the tunnel, their replies, and published ports",
		fmt.Sprintf("KINDLIKE-MASQUERADE: gives the host's address to packets that leave %s", pods),
		fmt.Sprintf("KINDLIKE-UNTRANSLATED: refuses packets for %s that no Service has taken", services),
		"KINDLIKE-EARLY-API: leads pods to the API until kube-proxy does",
		"KINDLIKE-POLICY and the chains that it calls: only while there are NetworkPolicies",
	}
}

func joinPrefixes(prefixes []netip.Prefix) string {
	var texts []string
	for _, prefix := range prefixes {
		texts = append(texts, prefix.String())
	}
	return strings.Join(texts, " or ")
}
