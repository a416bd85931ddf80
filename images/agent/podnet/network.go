//go:build linux

// Package podnet is the pod network: routes, tunnels, firewall rules and the CNI config of one node.
package podnet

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

	"github.com/kindlike/kindlike/images/agent/cni"
	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/podnet/policy"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
	"github.com/kindlike/kindlike/images/agent/uplink"
)

// networkFile keeps the last known network, so that a restarted node has it before the API answers.
const networkFile = protocol.ConfigDir + "/network.json"

const networkFormat = 2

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
	// WireGuard is set if the tunnel is not VXLAN. PublicKeys has the key of each pod range's node.
	WireGuard  bool                    `json:"wireGuard,omitempty"`
	PublicKeys map[netip.Prefix]string `json:"publicKeys,omitempty"`
	// OnHost is set if the node has neighbours to be guarded from. UnroutedLinks, by family, forward only to pods.
	OnHost        bool                `json:"onHost,omitempty"`
	UnroutedLinks map[string][]string `json:"unroutedLinks,omitempty"`
	// HoldPods is set if a network pod will come that admits the pods which are held back for NetworkPolicy.
	HoldPods bool `json:"holdPods,omitempty"`
}

func newPodNetwork() podNetwork {
	return podNetwork{FormatVersion: networkFormat, Routes: map[netip.Prefix]netip.Addr{}}
}

// Setup sets the network up from flags, before there is a cluster to ask.
func Setup(args []string) error {
	network := newPodNetwork()
	flags := flag.NewFlagSet("setup-network", flag.ContinueOnError)
	flags.Func("pod-subnet", "a subnet of all pods", system.AppendPrefixes(&network.PodSubnets))
	flags.Func("service-subnet", "a subnet of all Services", system.AppendPrefixes(&network.ServiceSubnets))
	flags.TextVar(&network.API, "api", netip.AddrPort{}, "the control plane's endpoint")
	flags.BoolVar(&network.HoldPods, "hold-pods", false, "hold pods back until the network pod knows the policies")
	flags.BoolVar(&network.WireGuard, "wireguard", false, "tunnel with WireGuard, and not VXLAN")
	flags.BoolFunc("on-host", "keep the host's neighbours from reaching pods",
		func(string) error { return network.guard() })
	flags.Func("own-range", "a pod range of this node", system.AppendPrefixes(&network.OwnRanges))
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
	if network.WireGuard {
		// The network pod makes the tunnel, once the Nodes have their keys.
		clear(network.Routes)
		if _, err := privateKey(privateKeyFile); err != nil {
			return err
		}
	}
	return errors.Join(network.apply(), InstallUnits(nil))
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
	if err := json.Unmarshal(data, &network); err != nil {
		return network, fmt.Errorf("reading %s: %w", networkFile, err)
	}
	if network.FormatVersion == 1 {
		err = network.migrate(system.ReadOrEmpty(protocol.ClaimFile))
	}
	return network, err
}

// Restore sets the last known network up again, when a node container boots.
func Restore() error {
	network, err := loadNetwork()
	if err != nil || len(network.PodSubnets) == 0 {
		return err
	}
	return errors.Join(network.holdPods(), network.apply())
}

// families are those that the cluster uses.
func (n podNetwork) families() (used []netfilter.Family) {
	for _, f := range []netfilter.Family{netfilter.IPv4, netfilter.IPv6} {
		if len(f.Only(n.PodSubnets))+len(f.Only(n.ServiceSubnets)) > 0 {
			used = append(used, f)
		}
	}
	return used
}

// podDevice is a link that only the network pod can keep.
type podDevice interface {
	install(n podNetwork, mtu int) error
}

// apply brings firewall, routes and CNI config in line with n. The firewall comes first, so that nothing is reachable
// unguarded. The CNI config comes last, because the kubelet reports the node Ready as soon as it is there.
func (n podNetwork) apply(devices ...podDevice) error {
	mtu, err := n.mtu()
	if err != nil {
		return err
	}
	if err := n.applyFirewall(); err != nil {
		return err
	}
	// One node that cannot be routed to must not keep this one from running pods.
	linkErr := n.applyLinks(devices...)
	if len(n.OwnRanges) > 0 {
		if err := system.WriteJSON(cni.ConfigFile, cni.ConfigFor(n.OwnRanges, mtu)); err != nil {
			return err
		}
	}
	return errors.Join(linkErr, system.WriteJSON(networkFile, n))
}

// mtu is what is left for pods of the link that their packets leave by.
func (n podNetwork) mtu() (int, error) {
	if len(n.TunnelFrom) > 0 {
		device, err := deviceOf(n.TunnelFrom)
		if err != nil {
			return 0, err
		}
		return device.MTU - n.tunnelOverhead(), nil
	}
	link, err := uplink.Find()
	if err != nil {
		return 0, err
	}
	device, err := net.InterfaceByName(link.Device)
	if err != nil {
		return 0, err
	}
	return device.MTU, nil
}

func (n podNetwork) applyLinks(devices ...podDevice) error {
	mtu, err := n.mtu()
	if err != nil {
		return err
	}
	for _, device := range devices {
		err = errors.Join(err, device.install(n, mtu))
	}
	for _, f := range n.families() {
		err = errors.Join(err, n.installVXLAN(f, mtu), n.installRoutes(f))
	}
	return err
}

func (n podNetwork) applyFirewall() error {
	links, err := uplink.OutboundLinks()
	if err != nil {
		return err
	}
	for _, f := range n.firewallFamilies() {
		err = errors.Join(err, f.InstallChains(n.chains(f, links)...))
	}
	return err
}

func (n podNetwork) firewallIntact() (bool, error) {
	for _, f := range n.firewallFamilies() {
		// Which link the rules name makes no difference to their number.
		if has, err := f.HasChains(n.chains(f, "")...); err != nil || !has {
			return false, err
		}
	}
	return true, nil
}

// holdPods holds new pods back until the network pod has asked the API. A policy may have come while the node was down.
func (n podNetwork) holdPods() error {
	if !n.HoldPods {
		return nil
	}
	return policy.HoldNewPods(n.PodSubnets)
}

// FollowUplink is for a running node. If that was reconnected, its routes went with the old link.
func FollowUplink([]string) error {
	replaced, err := uplink.Replaced()
	if err != nil || !replaced {
		return err
	}
	network, err := loadNetwork()
	if err != nil || len(network.PodSubnets) == 0 {
		return err
	}
	if err := network.apply(); err != nil {
		return err
	}
	return uplink.Record()
}
