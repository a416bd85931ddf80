//go:build linux

// Package cni writes the CNI config, and reads the results that the container runtime has cached.
package cni

import (
	"net/netip"

	"github.com/kindlike/kindlike/images/agent/netfilter"
)

// ConfigFile has kind's name, which scripts that chain other plugins look for.
const ConfigFile = "/etc/cni/net.d/10-kindnet.conflist"

// LinkPrefix begins the name of the node's end of every pod's link.
const LinkPrefix = "veth"

const specVersion, networkName = "0.4.0", "kindnet"

// IPAMDir has the leases. It is in /run so that they end with the pods, when the node stops.
const IPAMDir = "/run/cni-ipam"

// Config is a CNI network configuration list.
type Config struct {
	Version string         `json:"cniVersion"`
	Name    string         `json:"name"`
	Plugins []pluginConfig `json:"plugins"`
}

type pluginConfig struct {
	Type         string          `json:"type"`
	MTU          int             `json:"mtu,omitempty"`
	IPAM         *ipamConfig     `json:"ipam,omitempty"`
	Capabilities map[string]bool `json:"capabilities,omitempty"`
}

type ipamConfig struct {
	Type    string        `json:"type"`
	DataDir string        `json:"dataDir"`
	Ranges  [][]ipamRange `json:"ranges"`
	Routes  []ipamRoute   `json:"routes"`
}

type ipamRange struct {
	Subnet netip.Prefix `json:"subnet"`
}

type ipamRoute struct {
	Destination netip.Prefix `json:"dst"`
}

// ConfigFor returns the config of a node with these pod ranges.
func ConfigFor(ranges []netip.Prefix, mtu int) Config {
	ipam := &ipamConfig{Type: "host-local", DataDir: IPAMDir}
	for _, podRange := range ranges {
		f := netfilter.IPv6
		if podRange.Addr().Is4() {
			f = netfilter.IPv4
		}
		ipam.Ranges = append(ipam.Ranges, []ipamRange{{Subnet: podRange}})
		ipam.Routes = append(ipam.Routes, ipamRoute{Destination: f.Everywhere})
	}
	return Config{Version: specVersion, Name: networkName, Plugins: []pluginConfig{
		{Type: "ptp", MTU: mtu, IPAM: ipam},
		{Type: "portmap", Capabilities: map[string]bool{"portMappings": true}},
	}}
}
