//go:build linux

package main

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Between real hosts and on Podman, pods' packets travel in VXLAN: routers, clouds and Podman's firewall drop those with addresses that they do not know.
const tunnelPort = 4789

func (f family) tunnelDevice() string { return "kindlike" + strings.TrimPrefix(f.ipFlag, "-") }

// tunnelMAC follows from a node's address, so nodes need tell each other nothing more.
func tunnelMAC(node netip.Addr) net.HardwareAddr {
	hash := sha256.Sum256(node.AsSlice())
	return append(net.HardwareAddr{0x02}, hash[:5]...)
}

// tunnelOverhead is what the outer headers take from the MTU.
func (n podNetwork) tunnelOverhead() int {
	switch {
	case slices.ContainsFunc(n.TunnelFrom, ipv6.has):
		return 70
	case len(n.TunnelFrom) > 0:
		return 50
	}
	return 0
}

// installTunnel makes the family's device, and tells it where each other node is.
func (n podNetwork) installTunnel(f family, mtu int) error {
	i := slices.IndexFunc(n.TunnelFrom, f.has)
	if i < 0 {
		return nil
	}
	own, device := n.TunnelFrom[i], f.tunnelDevice()
	var links, bridges []string
	if _, err := net.InterfaceByName(device); err != nil {
		links = append(links, fmt.Sprintf("link add %s address %s type vxlan id 107%s local %s dstport %d nolearning",
			device, tunnelMAC(own), strings.TrimPrefix(f.ipFlag, "-"), own, tunnelPort))
	}
	links = append(links, fmt.Sprintf("link set %s mtu %d up", device, mtu))
	// The node's own packets to other nodes' pods come from this address, so that the answers take the tunnel too.
	for _, podRange := range f.only(n.OwnRanges) {
		links = append(links, fmt.Sprintf("address replace %s dev %s", netip.PrefixFrom(podRange.Addr(), own.BitLen()), device))
	}
	for _, podRange := range f.only(slices.Collect(maps.Keys(n.Routes))) {
		peer := n.Routes[podRange]
		links = append(links, fmt.Sprintf("neighbour replace %s lladdr %s dev %s nud permanent", podRange.Addr(), tunnelMAC(peer), device))
		bridges = append(bridges, fmt.Sprintf("fdb replace %s dev %s dst %s self permanent", tunnelMAC(peer), device, peer))
	}
	if _, err := run(strings.Join(links, "\n")+"\n", "ip", "-batch", "-"); err != nil {
		return err
	}
	_, err := run(strings.Join(bridges, "\n")+"\n", "bridge", "-batch", "-")
	return err
}

// deviceOf returns the link that has one of the addresses.
func deviceOf(addresses []netip.Addr) (*net.Interface, error) {
	devices, err := net.Interfaces()
	for _, device := range devices {
		assigned, _ := device.Addrs() // A pod's link may be gone by now.
		for _, each := range assigned {
			if prefix, err := netip.ParsePrefix(each.String()); err == nil && slices.Contains(addresses, prefix.Addr()) {
				return &device, nil
			}
		}
	}
	if err == nil {
		err = fmt.Errorf("no link has the node's address %v any more", addresses)
	}
	return nil, err
}
