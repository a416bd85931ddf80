package ssh

import (
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// describeFootprint is for a dry run.
func (in *install) describeFootprint() (*provider.Footprint, error) {
	claimed, err := in.footprint()
	files := slices.Concat([]string{protocol.ConfigDir, softwareDir, node.AgentPath}, claimed.Paths, claimed.Contents)
	f := &provider.Footprint{Units: in.units(), Packages: commandLine(in.setup.installs, "")}
	check := networkCheck{requirements: in.Requirements, network: in.Network}
	for _, served := range check.servedPorts(in.setupRole()) {
		f.Ports = append(f.Ports, served.String())
	}
	if in.Network.Tunnel != "" {
		files = append(files, protocol.FirewallUnitFile, protocol.FirewallUnitLink, protocol.KubeletDropInFile(f.Units[0]))
		f.Units = append(f.Units, protocol.FirewallUnit)
		f.Rules = podNetworkRules(in.Network)
	}
	f.Rules = append(f.Rules, "KUBE-*, CNI-*: those of kube-proxy for Services, and of host ports")
	if claimed.ForwardsIPv6 {
		files = append(files, protocol.AcceptRAFile)
	}
	f.Files = outermost(files)
	return f, err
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
		tunnel = fmt.Sprintf("drops UDP %d that is not from a member", protocol.TunnelPort)
	}
	return []string{
		protocol.GuardPodsChain + ": drops packets from other machines that have an address in " + pods + " or " + services,
		protocol.GuardRoutingChain + ": keeps a host that did not forward from routing between its networks",
		protocol.GuardTunnelChain + ": " + tunnel,
		protocol.GuardProbeChain + ": exempts the health probes from NetworkPolicy",
		protocol.ForwardChain + ": after the host's own rules, accepts packets from pods and the tunnel, " +
			"their replies, and published ports",
		protocol.MasqueradeChain + ": gives the host's address to packets that leave " + pods,
		protocol.UntranslatedChain + ": refuses packets for " + services + " that no Service has taken",
		protocol.EarlyAPIChain + ": leads pods to the API until kube-proxy does",
		protocol.PolicyChain + " and the chains that it calls: only while there are NetworkPolicies",
	}
}

func joinPrefixes(prefixes []netip.Prefix) string {
	var texts []string
	for _, prefix := range prefixes {
		texts = append(texts, prefix.String())
	}
	return strings.Join(texts, " or ")
}
