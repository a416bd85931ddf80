//go:build linux

// Package uplink finds the link by which a node reaches the cluster's network.
package uplink

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"

	"github.com/kindlike/kindlike/images/agent/system"
)

// Link is a link of the node's, and the router on it.
type Link struct {
	Device  string     `json:"dev"`
	Gateway netip.Addr `json:"gateway"`
}

func defaultRoute() (Link, error) {
	for _, family := range []string{"-4", "-6"} {
		output, err := system.Run("ip", family, "-json", "route", "show", "default")
		if err != nil {
			return Link{}, err
		}
		var routes []Link
		if err := json.Unmarshal(output, &routes); err != nil {
			return Link{}, fmt.Errorf("reading the default route: %w", err)
		}
		if len(routes) > 0 {
			return routes[0], nil
		}
	}
	return Link{}, errors.New("the node has no default route; use a container network that is not internal")
}

// clusterNetworkFile describes the one network that a node container had at its first boot. The engine
// may give the default route, and the name eth0, to any network that is connected later.
const clusterNetworkFile = protocol.ConfigDir + "/uplink.json"

type clusterNetwork struct {
	FormatVersion int `json:"formatVersion"`
	// Node tells the node's own file from one in an image that was committed from another node.
	Node    string         `json:"node"`
	Subnets []netip.Prefix `json:"subnets"`
	Gateway netip.Addr     `json:"gateway"`
}

func hostname() string { return system.ReadOrEmpty("/proc/sys/kernel/hostname") }

func loadClusterNetwork() (recorded clusterNetwork, found bool) {
	err := json.Unmarshal([]byte(system.ReadOrEmpty(clusterNetworkFile)), &recorded)
	return recorded, err == nil && recorded.Node == hostname()
}

// RecordClusterNetwork records the network that a container has at its first boot.
func RecordClusterNetwork() error {
	if _, found := loadClusterNetwork(); found {
		return nil
	}
	link, err := defaultRoute()
	if err != nil {
		return err
	}
	device, err := net.InterfaceByName(link.Device)
	if err != nil {
		return err
	}
	recorded := clusterNetwork{FormatVersion: 1, Node: hostname(), Gateway: link.Gateway}
	assigned, err := device.Addrs()
	if err != nil {
		return err
	}
	for _, each := range assigned {
		if prefix, err := netip.ParsePrefix(each.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			recorded.Subnets = append(recorded.Subnets, prefix.Masked())
		}
	}
	return system.WriteJSON(clusterNetworkFile, recorded)
}

// Find returns the link to the cluster's network. On a host, or a node that was disconnected
// from that network, it is the default route's.
func Find() (Link, error) {
	if recorded, found := loadClusterNetwork(); found {
		if device := deviceOn(recorded.Subnets...); device != "" {
			return Link{Device: device, Gateway: recorded.Gateway}, nil
		}
	}
	return defaultRoute()
}

// deviceOn returns the first link with an address in one of the subnets, or "".
func deviceOn(subnets ...netip.Prefix) string {
	device, _ := system.FindLink(func(address netip.Addr) bool { return system.InSubnets(subnets, address) })
	if device == nil {
		return ""
	}
	return device.Name
}

// OutboundLinks matches, for iptables, the links by which a packet with no route of its own may leave. In a
// container that is any of the engine's, since connecting a network can move the default route at any time.
func OutboundLinks() (string, error) {
	link, err := defaultRoute()
	if _, inContainer := loadClusterNetwork(); inContainer && strings.HasPrefix(link.Device, "eth") {
		return "eth+", nil
	}
	return link.Device, err
}

// uplinkFile has the index of the link that the pod network was last set up on.
const uplinkFile = "/run/kindlike-uplink"

func uplinkIndex() (string, error) {
	link, err := Find()
	return system.ReadOrEmpty("/sys/class/net/" + link.Device + "/ifindex"), err
}

// Record records the link that the pod network has been set up on.
func Record() error {
	index, err := uplinkIndex()
	if err != nil {
		return err
	}
	return os.WriteFile(uplinkFile, []byte(index), 0o644)
}

// AddFixedAddress adds the node's fixed address where the engine would not assign it.
func AddFixedAddress() error {
	wanted := os.Getenv(protocol.ExtraAddressVariable)
	if wanted == "" {
		return nil
	}
	address, err := netip.ParsePrefix(wanted)
	if err != nil {
		return err
	}
	device := deviceOn(address.Masked())
	if device == "" {
		link, err := defaultRoute()
		if err != nil {
			return err
		}
		device = link.Device
	}
	// etcd checks a peer's source address against its certificate, so it must be the source too.
	return system.IPBatch([]string{
		fmt.Sprintf("address replace %s dev %s", address, device),
		fmt.Sprintf("route replace %s dev %s src %s", address.Masked(), device, address.Addr()),
	})
}

// Replaced reports whether the node has been reconnected since [Record]. One of kind's images has no record.
func Replaced() (bool, error) {
	index, err := uplinkIndex()
	return system.Exists(uplinkFile) && index != system.ReadOrEmpty(uplinkFile), err
}
