// Package protocol has the names and JSON types that the agent and its client must agree on.
// It builds on every system, and imports only the standard library.
package protocol

// Files on a node.
const (
	ConfigDir = "/etc/kindlike"
	// ClaimFile says which cluster a host belongs to. A container has none.
	ClaimFile = ConfigDir + "/host.json"
	// InstallManifestFile holds an [InstallManifest].
	InstallManifestFile = ConfigDir + "/ledger.json"
	// AcceptRAFile sorts before the file that turns forwarding on.
	AcceptRAFile = "/etc/sysctl.d/89-kindlike-accept-ra.conf"
	// ProbeSocket is where the network pod on a host takes a [ProbeRequest].
	ProbeSocket = "/run/cni-ipam/probe.sock"
)

const unitDir = "/etc/systemd/system/"

// The systemd unit that restores a host's firewall rules at boot, its file, and the link that enables it.
const (
	FirewallUnit     = "kindlike-firewall.service"
	FirewallUnitFile = unitDir + FirewallUnit
	FirewallUnitLink = unitDir + "multi-user.target.wants/" + FirewallUnit
)

// KubeletDropInFile is the file that restores the firewall rules before the kubelet's unit starts.
func KubeletDropInFile(kubeletUnit string) string {
	return unitDir + kubeletUnit + ".d/kindlike-network.conf"
}

// The agent's iptables chains.
const (
	ChainPrefix       = "KINDLIKE-"
	DNSChain          = ChainPrefix + "DNS"
	EarlyAPIChain     = ChainPrefix + "EARLY-API"
	ForwardChain      = ChainPrefix + "FORWARD"
	MasqueradeChain   = ChainPrefix + "MASQUERADE"
	PolicyChain       = ChainPrefix + "POLICY"
	UntranslatedChain = ChainPrefix + "UNTRANSLATED"

	GuardChainPrefix  = ChainPrefix + "GUARD-"
	GuardPodsChain    = GuardChainPrefix + "PODS"
	GuardProbeChain   = GuardChainPrefix + "PROBE"
	GuardRoutingChain = GuardChainPrefix + "ROUTING"
	GuardTunnelChain  = GuardChainPrefix + "TUNNEL"
)

// The pod network's tunnel and routes.
const (
	// TunnelPort is the UDP port of both WireGuard and VXLAN.
	TunnelPort = 4789
	// TunnelPrefix begins the name of every tunnel device.
	TunnelPrefix    = "kindlike"
	WireGuardDevice = TunnelPrefix + "0"
	// PublicKeyAnnotation makes a Node a peer. The client sets it, so a removed host that registers again is no peer.
	PublicKeyAnnotation = "kindlike/wireguard-public-key"
	// RouteProtocol marks the routes that the agent installed.
	RouteProtocol = "107"
)

// AgentRepository has the network pod's image, which is in no registry.
const AgentRepository = "kindlike.invalid/agent"

// RelayConnected is the first byte that the relay subcommand prints. It says that the dial worked.
const RelayConnected = "+"
