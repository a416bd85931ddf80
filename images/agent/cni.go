//go:build linux

package main

import "net/netip"

// cniConfigFile has kind's name, which scripts that chain other plugins look for.
const cniConfigFile = "/etc/cni/net.d/10-kindnet.conflist"

const cniVersion, cniNetworkName = "0.4.0", "kindnet"

// ipamDir has the leases. It is in /run so that they end with the pods, when the node stops.
const ipamDir = "/run/cni-ipam"

type cniConfig struct {
	Version string      `json:"cniVersion"`
	Name    string      `json:"name"`
	Plugins []cniPlugin `json:"plugins"`
}

type cniPlugin struct {
	Type         string          `json:"type"`
	MTU          int             `json:"mtu,omitempty"`
	IPAM         *cniIPAM        `json:"ipam,omitempty"`
	Capabilities map[string]bool `json:"capabilities,omitempty"`
}

type cniIPAM struct {
	Type    string       `json:"type"`
	DataDir string       `json:"dataDir"`
	Ranges  [][]cniRange `json:"ranges"`
	Routes  []cniRoute   `json:"routes"`
}

type cniRange struct {
	Subnet netip.Prefix `json:"subnet"`
}

type cniRoute struct {
	Destination netip.Prefix `json:"dst"`
}

func cniConfigFor(ranges []netip.Prefix, mtu int) cniConfig {
	ipam := &cniIPAM{Type: "host-local", DataDir: ipamDir}
	for _, podRange := range ranges {
		f := ipv6
		if podRange.Addr().Is4() {
			f = ipv4
		}
		ipam.Ranges = append(ipam.Ranges, []cniRange{{Subnet: podRange}})
		ipam.Routes = append(ipam.Routes, cniRoute{Destination: f.everywhere})
	}
	return cniConfig{Version: cniVersion, Name: cniNetworkName, Plugins: []cniPlugin{
		{Type: "ptp", MTU: mtu, IPAM: ipam},
		{Type: "portmap", Capabilities: map[string]bool{"portMappings": true}},
	}}
}
