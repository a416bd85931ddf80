package render

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
)

// network works out the cluster's network from the patched settings.
func (r *renderer) network(initNode Node, settings clusterConfiguration) (*podnetwork.Network, error) {
	manager := settings.ControllerManager.ExtraArgs
	network := &podnetwork.Network{
		Cluster: r.Cluster, API: r.endpoint(),
		Installed: !r.Config.Networking.DisableDefaultCNI, Proxied: !initNode.Skips("addon/kube-proxy"),
	}
	var podErr, serviceErr error
	network.Services, serviceErr = podnetwork.ParseSubnets(cmp.Or(settings.Networking.ServiceSubnet, "10.96.0.0/12"))
	if pods := cmp.Or(manager.get("cluster-cidr"), settings.Networking.PodSubnet); pods != "" || network.Installed {
		network.Pods, podErr = podnetwork.ParseSubnets(pods)
	}
	if err := errors.Join(podErr, serviceErr); err != nil {
		return nil, fmt.Errorf("a %s patch leaves a subnet invalid: %w", clusterKind, err)
	}
	if !network.Installed {
		return network, nil
	}
	for _, subnet := range network.Pods {
		if !r.first.Addresses.For(subnet).IsValid() {
			return nil, fmt.Errorf("a %s patch sets the pod subnet %s; set networking.ipFamily to suit it", clusterKind, subnet)
		}
	}
	// kind's images get their ranges from Kubernetes.
	if !slices.ContainsFunc(r.Members, func(m distro.Member) bool { return m.IsNew && !m.KindImage }) {
		return network, nil
	}
	return network, network.Allocate(func(subnet netip.Prefix) int { return rangeBits(manager, subnet) })
}

// whyNoDNS is "" if the cluster's DNS can be expected to answer.
func (r *renderer) whyNoDNS(initNode Node, nodes []Node) string {
	takesDNS := func(n Node) bool { return !slices.ContainsFunc(n.Registration.Taints, r.RepelsDNS) }
	switch {
	case initNode.Skips("addon/coredns"):
		return "CoreDNS is not installed"
	case initNode.Skips("addon/kube-proxy"):
		return "it needs something to take kube-proxy's place"
	case slices.ContainsFunc(nodes, func(n Node) bool { return n.externalCloud }):
		return "it needs the external cloud provider to initialise the nodes"
	case !slices.ContainsFunc(nodes, takesDNS):
		return "taints keep CoreDNS off every node"
	}
	return ""
}

// rangeBits is the size of the ranges that the controller manager hands out.
func rangeBits(manager extraArgs, subnet netip.Prefix) int {
	family, usual := "-ipv6", "64"
	if subnet.Addr().Is4() {
		family, usual = "-ipv4", "24"
	}
	size := cmp.Or(manager.get("node-cidr-mask-size"+family), manager.get("node-cidr-mask-size"), usual)
	bits, _ := strconv.Atoi(size) // Zero fits no subnet.
	return bits
}
