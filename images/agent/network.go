//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"
)

// networkFile keeps the last known network, so that a restarted node has it before the API answers.
const networkFile = "/etc/kindlike/network.json"

// podNetwork is what one node must know of the cluster's network.
type podNetwork struct {
	FormatVersion  int            `json:"formatVersion"`
	PodSubnets     []netip.Prefix `json:"podSubnets"`
	ServiceSubnets []netip.Prefix `json:"serviceSubnets"`
	// API is the control plane's endpoint, for as long as it stands in for the kubernetes Service.
	API netip.AddrPort `json:"api,omitzero"`
	// OwnRanges are where this node's pods get their addresses.
	OwnRanges []netip.Prefix `json:"ownRanges"`
	// Routes maps each other node's pod range to that node's address.
	Routes map[netip.Prefix]netip.Addr `json:"routes"`
	// TunnelFrom has the node's own addresses if the routes go through a tunnel.
	TunnelFrom []netip.Addr `json:"tunnelFrom,omitempty"`
	// HoldPods is set if a network pod will come that admits the pods which are held back for NetworkPolicy.
	HoldPods bool `json:"holdPods,omitempty"`
}

func newPodNetwork() podNetwork {
	return podNetwork{FormatVersion: 1, Routes: map[netip.Prefix]netip.Addr{}}
}

// setupNetwork sets the network up from flags, before there is a cluster to ask.
func setupNetwork(args []string) error {
	network := newPodNetwork()
	flags := flag.NewFlagSet("setup-network", flag.ContinueOnError)
	flags.Func("pod-subnet", "a subnet of all pods", appendPrefixes(&network.PodSubnets))
	flags.Func("service-subnet", "a subnet of all Services", appendPrefixes(&network.ServiceSubnets))
	flags.TextVar(&network.API, "api", netip.AddrPort{}, "the control plane's endpoint")
	flags.BoolVar(&network.HoldPods, "hold-pods", false, "hold pods back until the network pod knows the policies")
	flags.Func("own-range", "a pod range of this node", appendPrefixes(&network.OwnRanges))
	flags.Func("tunnel-from", "an address of this node, to tunnel pods' packets from", func(value string) error {
		address, err := netip.ParseAddr(value)
		network.TunnelFrom = append(network.TunnelFrom, address)
		return err
	})
	flags.Func("route", "RANGE=ADDRESS: another node's pod range, and its address", func(value string) error {
		rangeText, viaText, _ := strings.Cut(value, "=")
		podRange, rangeErr := netip.ParsePrefix(rangeText)
		via, viaErr := netip.ParseAddr(viaText)
		network.Routes[podRange] = via
		return errors.Join(rangeErr, viaErr)
	})
	if err := flags.Parse(args); err != nil {
		return err
	}
	if err := network.holdPods(); err != nil {
		return err
	}
	return errors.Join(network.apply(), holdBeforeKubelet())
}

func appendPrefixes(to *[]netip.Prefix) func(string) error {
	return func(list string) error {
		for text := range strings.SplitSeq(list, ",") {
			prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
			if err != nil {
				return err
			}
			*to = append(*to, prefix.Masked())
		}
		return nil
	}
}

func loadNetwork() (podNetwork, error) {
	network := newPodNetwork()
	data, err := os.ReadFile(networkFile)
	if errors.Is(err, fs.ErrNotExist) {
		return network, nil
	}
	if err != nil {
		return network, err
	}
	return network, json.Unmarshal(data, &network)
}

func restoreNetwork() error {
	network, err := loadNetwork()
	if err != nil || len(network.PodSubnets) == 0 {
		return err
	}
	return errors.Join(network.holdPods(), network.apply())
}

// apply brings routes, firewall and CNI config in line with n. The CNI config comes
// last, because the kubelet reports the node Ready as soon as it is there.
func (n podNetwork) apply() error {
	link, err := findUplink()
	if err != nil {
		return err
	}
	device, err := net.InterfaceByName(link.Device)
	if len(n.TunnelFrom) > 0 {
		device, err = deviceOf(n.TunnelFrom)
	}
	if err != nil {
		return err
	}
	mtu := device.MTU - n.tunnelOverhead()
	var routeErr error
	for _, f := range []family{ipv4, ipv6} {
		if len(f.only(n.PodSubnets))+len(f.only(n.ServiceSubnets)) == 0 {
			continue
		}
		// One node that cannot be routed to must not keep this one from running pods.
		routeErr = errors.Join(routeErr, n.installTunnel(f, mtu), n.installRoutes(f))
		if err := f.installChains(n.chains(f, link.Device)...); err != nil {
			return err
		}
	}
	if len(n.OwnRanges) > 0 {
		if err := writeJSON(cniConfigFile, cniConfigFor(n.OwnRanges, mtu)); err != nil {
			return err
		}
	}
	return errors.Join(routeErr, writeJSON(networkFile, n))
}

func (n podNetwork) chains(f family, uplinkDevice string) []chain {
	masquerade := chain{table: "nat", name: "KINDLIKE-MASQUERADE", hooks: []string{"POSTROUTING"}}
	for _, subnet := range f.only(n.PodSubnets) {
		masquerade.rules = append(masquerade.rules, rulef("-s %s ! -d %[1]s -m addrtype ! --dst-type LOCAL -j MASQUERADE", subnet))
	}
	// A packet that leaves with a Service address was not translated yet. Refused, its
	// sender tries again at once; let out, it waits for a time-out on the user's network.
	untranslated := chain{table: "filter", name: "KINDLIKE-UNTRANSLATED", hooks: []string{"FORWARD", "OUTPUT"}}
	for _, subnet := range f.only(n.ServiceSubnets) {
		untranslated.rules = append(untranslated.rules,
			rulef("-d %s -o %s -p tcp -j REJECT --reject-with tcp-reset", subnet, uplinkDevice),
			rulef("-d %s -o %s -j REJECT", subnet, uplinkDevice))
	}
	// Pods that start before kube-proxy would fail to reach the API, and back off.
	earlyAPI := chain{table: "nat", name: "KINDLIKE-EARLY-API", hooks: []string{"PREROUTING"}}
	if len(n.ServiceSubnets) > 0 && f.has(n.ServiceSubnets[0].Addr()) && f.has(n.API.Addr()) {
		earlyAPI.rules = []rule{rulef("-d %s -p tcp --dport 443 -j DNAT --to-destination %s", n.ServiceSubnets[0].Addr().Next(), n.API)}
	}
	chains := []chain{masquerade, untranslated, earlyAPI}
	if len(n.TunnelFrom) == 0 {
		return chains
	}
	// A host with Docker on it drops what no rule accepts. NetworkPolicy is enforced in another table.
	forward := chain{table: "filter", name: "KINDLIKE-FORWARD", hooks: []string{"FORWARD"}}
	for _, subnet := range f.only(n.PodSubnets) {
		forward.rules = append(forward.rules, rulef("-s %s -j ACCEPT", subnet), rulef("-d %s -j ACCEPT", subnet))
	}
	return append(chains, forward)
}

func writeJSON[T any](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return fmt.Errorf("encoding %s: %w", path, err)
	}
	return replaceFile(path, append(data, '\n'))
}
