//go:build linux

package podnet

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"

	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

type installedRoute struct {
	Destination string `json:"dst"`
	// Type is empty for an ordinary route.
	Type string `json:"type"`
}

func (n podNetwork) installRoutes(f netfilter.Family) error {
	output, err := system.Run("ip", f.IPFlag, "-json", "route", "show", "protocol", protocol.RouteProtocol)
	if err != nil {
		return err
	}
	var installed []installedRoute
	if err := json.Unmarshal(output, &installed); err != nil {
		return fmt.Errorf("reading the routes: %w", err)
	}
	_, err = system.RunWithInput(n.routeScript(f, installed), "ip", f.IPFlag, "-force", "-batch", "-")
	return err
}

func (n podNetwork) routeScript(f netfilter.Family, installed []installedRoute) string {
	var lines []string
	for _, route := range installed {
		podRange, err := netip.ParsePrefix(route.Destination)
		if _, wanted := n.Routes[podRange]; err == nil && route.Type == "" && !wanted {
			lines = append(lines, fmt.Sprintf("route delete %s protocol %s", podRange, protocol.RouteProtocol))
		}
	}
	// Packets for a range that no node has must not leave the cluster.
	for _, subnet := range f.Only(n.PodSubnets) {
		lines = append(lines, fmt.Sprintf("route replace unreachable %s metric 65535 protocol %s",
			subnet, protocol.RouteProtocol))
	}
	for _, podRange := range f.Only(n.peerRanges()) {
		way := "via " + n.Routes[podRange].String()
		if n.WireGuard {
			way = "dev " + protocol.WireGuardDevice
		} else if len(n.TunnelFrom) > 0 {
			way = fmt.Sprintf("via %s dev %s onlink", podRange.Addr(), f.TunnelDevice())
		}
		lines = append(lines, fmt.Sprintf("route replace %s %s protocol %s", podRange, way, protocol.RouteProtocol))
	}
	return strings.Join(lines, "\n") + "\n"
}
