package node

import (
	"net/netip"
	"slices"
)

// Tunnel encapsulates pods' packets between machines. It is empty if they need none, or the pod network is not ours.
type Tunnel string

// The tunnels. Both use one UDP port.
const (
	VXLAN     Tunnel = "VXLAN"
	WireGuard Tunnel = "WireGuard"
)

// Network is what a provider must know of a cluster's traffic, once all patches are applied.
type Network struct {
	// The first Service subnet has the primary family.
	PodSubnets, ServiceSubnets []netip.Prefix
	Tunnel                     Tunnel
	ExternalEtcd               bool
	// IPVS is set if kube-proxy makes ClusterIPs addresses of each machine.
	IPVS bool
}

// Subnets are those of pods and Services.
func (n Network) Subnets() []netip.Prefix { return slices.Concat(n.PodSubnets, n.ServiceSubnets) }
