//go:build linux

package main

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Between real hosts and on Podman, pods' packets travel in a tunnel: routers, clouds and Podman's firewall
// drop those with addresses that they do not know. The tunnel is WireGuard or VXLAN, on the same port.
const (
	tunnelPort   = 4789
	tunnelPrefix = "kindlike"
)

func (f family) tunnelDevice() string { return tunnelPrefix + strings.TrimPrefix(f.ipFlag, "-") }

// tunnelMAC follows from a node's address, so nodes need tell each other nothing more.
func tunnelMAC(node netip.Addr) net.HardwareAddr {
	hash := sha256.Sum256(node.AsSlice())
	return append(net.HardwareAddr{0x02}, hash[:5]...)
}

// tunnelOverhead is what the outer headers take from the MTU.
func (n podNetwork) tunnelOverhead() int {
	switch {
	case n.WireGuard && slices.ContainsFunc(n.TunnelFrom, ipv4.has):
		return 60
	case n.WireGuard:
		return 80
	case slices.ContainsFunc(n.TunnelFrom, ipv6.has):
		return 70
	case len(n.TunnelFrom) > 0:
		return 50
	}
	return 0
}

// linkUp has the commands that bring a link up. On a tunnel, the node's own packets come from the first address
// of its pod range, so that the answers take the tunnel too.
func linkUp(device string, mtu int, ownRanges []netip.Prefix) []string {
	commands := []string{fmt.Sprintf("link set %s mtu %d up", device, mtu)}
	for _, podRange := range ownRanges {
		commands = append(commands, fmt.Sprintf("address replace %s dev %s", podRange.Addr(), device))
	}
	return commands
}

// installVXLAN makes the family's device, and tells it where each other node is.
func (n podNetwork) installVXLAN(f family, mtu int) error {
	i := slices.IndexFunc(n.TunnelFrom, f.has)
	if i < 0 || n.WireGuard {
		return nil
	}
	own, device := n.TunnelFrom[i], f.tunnelDevice()
	var links, bridges []string
	if _, err := net.InterfaceByName(device); err != nil {
		links = append(links, fmt.Sprintf("link add %s address %s type vxlan id 107%s local %s dstport %d nolearning",
			device, tunnelMAC(own), strings.TrimPrefix(f.ipFlag, "-"), own, tunnelPort))
	}
	links = append(links, linkUp(device, mtu, f.only(n.OwnRanges))...)
	for _, podRange := range f.only(n.peerRanges()) {
		peer := n.Routes[podRange]
		links = append(links, fmt.Sprintf("neighbour replace %s lladdr %s dev %s nud permanent", podRange.Addr(), tunnelMAC(peer), device))
		bridges = append(bridges, fmt.Sprintf("fdb replace %s dev %s dst %s self permanent", tunnelMAC(peer), device, peer))
	}
	if err := ipBatch(links); err != nil {
		return err
	}
	_, err := run(strings.Join(bridges, "\n")+"\n", "bridge", "-batch", "-")
	return err
}

// deviceOf returns the link that has one of the addresses.
func deviceOf(addresses []netip.Addr) (*net.Interface, error) {
	devices, err := net.Interfaces()
	for _, device := range devices {
		if slices.ContainsFunc(linkAddresses(device), func(address netip.Addr) bool { return slices.Contains(addresses, address) }) {
			return &device, nil
		}
	}
	if err == nil {
		err = fmt.Errorf("no link has the node's address %v any more", addresses)
	}
	return nil, err
}

func linkAddresses(device net.Interface) (addresses []netip.Addr) {
	assigned, _ := device.Addrs() // A pod's link may be gone by now.
	for _, each := range assigned {
		if prefix, err := netip.ParsePrefix(each.String()); err == nil {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses
}
