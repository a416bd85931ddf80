package protocol

import (
	"net/netip"
	"time"
)

// PortCheck is the argument of check-ports: one host's part in checking the ports between hosts.
type PortCheck struct {
	// Token tells this check's datagrams from any others.
	Token string `json:"token"`
	// Sends and Receives have the same paths, on the hosts at their two ends.
	Sends    []PortPath    `json:"sends"`
	Receives []PortPath    `json:"receives"`
	Timeout  time.Duration `json:"timeout"`
}

// PortPath leads from one host to a port of another.
type PortPath struct {
	ID       int            `json:"id"`
	Protocol string         `json:"protocol"`
	To       netip.AddrPort `json:"to"`
	// Listen is set if nothing has the TCP port yet. Without it, a refusal may only mean that a service is down.
	Listen bool `json:"listen"`
}

// ProbeRequest lists what to try from a pod's network namespace. A target that is not set is skipped.
type ProbeRequest struct {
	Service netip.AddrPort `json:"service"`
	DNS     netip.AddrPort `json:"dns"`
	Name    string         `json:"name"`
	// Peers are the pod ranges of other nodes.
	Peers   []netip.Prefix `json:"peers"`
	Timeout time.Duration  `json:"timeout"`
}

// ProbeFailures answers a [ProbeRequest] with a reason for each target that failed.
type ProbeFailures struct {
	Service string                  `json:"service,omitempty"`
	DNS     string                  `json:"dns,omitempty"`
	Peers   map[netip.Prefix]string `json:"peers,omitempty"`
}

// HostClaim is the input of claim-host: what the client is about to install on a host.
type HostClaim struct {
	// Paths are files and directories to be made. Those that exist are the host's, and stay.
	Paths []string `json:"paths"`
	// Contents are directories that may exist, such as a disk of its own for etcd. What is put in them is ours.
	Contents []string `json:"contents"`
	// Links has the target of each of the Paths that is to be a link.
	Links map[string]string `json:"links"`
	// Units are stopped on reset, in this order. The first is the kubelet's.
	Units []string `json:"units"`
	// SharedRuntime is set if containerd is the host's own.
	SharedRuntime bool `json:"sharedRuntime"`
	// Mounting has the prefixes of further paths at which things will be mounted.
	Mounting []string `json:"mounting"`
	// Distro and ForwardsIPv6 say which kernel settings will change.
	Distro       string `json:"distro"`
	ForwardsIPv6 bool   `json:"forwardsIPv6"`
}

// InstallManifest records how a host was before the install, as far as a reset needs to know.
type InstallManifest struct {
	FormatVersion int `json:"formatVersion"`
	// Made and Parents did not exist. Parents are removed only if empty, since others may have come to use them.
	Made    []string `json:"made"`
	Parents []string `json:"parents"`
	// Links are ours only for as long as they have these targets.
	Links map[string]string `json:"links"`
	// Before lists the entries that directories had.
	Before   map[string][]string `json:"before"`
	Units    []string            `json:"units"`
	Mounting []string            `json:"mounting"`

	Mounts  []string          `json:"mounts"`
	Sysctls map[string]string `json:"sysctls"`
	// Chains are like "iptables nat DOCKER".
	Chains        []string `json:"chains"`
	Nftables      []string `json:"nftables"`
	SharedRuntime bool     `json:"sharedRuntime"`
	// Images are those that a shared containerd had.
	Images []string `json:"images"`
}
