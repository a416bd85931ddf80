//go:build linux

package podnet

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// tunnelMAC follows from a node's address, so nodes need tell each other nothing more.
func tunnelMAC(node netip.Addr) net.HardwareAddr {
	hash := sha256.Sum256(node.AsSlice())
	return append(net.HardwareAddr{0x02}, hash[:5]...)
}

// tunnelOverhead is what the outer headers take from the MTU.
func (n podNetwork) tunnelOverhead() int {
	switch {
	case n.WireGuard && slices.ContainsFunc(n.TunnelFrom, netfilter.IPv4.Has):
		return 60
	case n.WireGuard:
		return 80
	case slices.ContainsFunc(n.TunnelFrom, netfilter.IPv6.Has):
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

// installVXLAN makes the family's device, and tells it where each other node is. Hosts and Podman need a tunnel,
// because routers, clouds and Podman's firewall drop packets with addresses that they do not know.
func (n podNetwork) installVXLAN(f netfilter.Family, mtu int) error {
	i := slices.IndexFunc(n.TunnelFrom, f.Has)
	if i < 0 || n.WireGuard {
		return nil
	}
	own, device := n.TunnelFrom[i], f.TunnelDevice()
	var links, bridges []string
	if !system.HasLink(device) {
		links = append(links, fmt.Sprintf("link add %s address %s type vxlan id 107%s local %s dstport %d nolearning",
			device, tunnelMAC(own), strings.TrimPrefix(f.IPFlag, "-"), own, protocol.TunnelPort))
	}
	links = append(links, linkUp(device, mtu, f.Only(n.OwnRanges))...)
	for _, podRange := range f.Only(n.peerRanges()) {
		peer := n.Routes[podRange]
		links = append(links, fmt.Sprintf("neighbour replace %s lladdr %s dev %s nud permanent",
			podRange.Addr(), tunnelMAC(peer), device))
		bridges = append(bridges, fmt.Sprintf("fdb replace %s dev %s dst %s self permanent", tunnelMAC(peer), device, peer))
	}
	if err := system.IPBatch(links); err != nil {
		return err
	}
	_, err := system.RunWithInput(strings.Join(bridges, "\n")+"\n", "bridge", "-batch", "-")
	return err
}

// deviceOf returns the link that has one of the addresses.
func deviceOf(addresses []netip.Addr) (*net.Interface, error) {
	device, err := system.FindLink(func(address netip.Addr) bool { return slices.Contains(addresses, address) })
	if device == nil && err == nil {
		err = fmt.Errorf("no link has the node's address %v any more", addresses)
	}
	return device, err
}
