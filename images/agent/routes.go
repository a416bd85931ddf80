//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
)

// routeProtocol marks the routes that are ours to remove.
const routeProtocol = "107"

type installedRoute struct {
	Destination string `json:"dst"`
	// Type is empty for an ordinary route.
	Type string `json:"type"`
}

func (n podNetwork) installRoutes(f family) error {
	output, err := run("", "ip", f.ipFlag, "-json", "route", "show", "protocol", routeProtocol)
	if err != nil {
		return err
	}
	var installed []installedRoute
	if err := json.Unmarshal(output, &installed); err != nil {
		return fmt.Errorf("reading the routes: %w", err)
	}
	_, err = run(n.routeScript(f, installed), "ip", f.ipFlag, "-force", "-batch", "-")
	return err
}

func (n podNetwork) routeScript(f family, installed []installedRoute) string {
	var lines []string
	for _, route := range installed {
		podRange, err := netip.ParsePrefix(route.Destination)
		if _, wanted := n.Routes[podRange]; err == nil && route.Type == "" && !wanted {
			lines = append(lines, fmt.Sprintf("route delete %s protocol %s", podRange, routeProtocol))
		}
	}
	// Packets for a range that no node has must not leave the cluster.
	for _, subnet := range f.only(n.PodSubnets) {
		lines = append(lines, fmt.Sprintf("route replace unreachable %s metric 65535 protocol %s", subnet, routeProtocol))
	}
	for _, podRange := range f.only(n.peerRanges()) {
		way := "via " + n.Routes[podRange].String()
		if n.WireGuard {
			way = "dev " + wireGuardDevice
		} else if len(n.TunnelFrom) > 0 {
			way = fmt.Sprintf("via %s dev %s onlink", podRange.Addr(), f.tunnelDevice())
		}
		lines = append(lines, fmt.Sprintf("route replace %s %s protocol %s", podRange, way, routeProtocol))
	}
	return strings.Join(lines, "\n") + "\n"
}
