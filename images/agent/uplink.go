//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// uplink is a link of the node's, and the router on it.
type uplink struct {
	Device  string     `json:"dev"`
	Gateway netip.Addr `json:"gateway"`
}

func defaultRoute() (uplink, error) {
	for _, family := range []string{"-4", "-6"} {
		output, err := run("", "ip", family, "-json", "route", "show", "default")
		if err != nil {
			return uplink{}, err
		}
		var routes []uplink
		if err := json.Unmarshal(output, &routes); err != nil {
			return uplink{}, fmt.Errorf("reading the default route: %w", err)
		}
		if len(routes) > 0 {
			return routes[0], nil
		}
	}
	return uplink{}, errors.New("the node has no default route; use a container network that is not internal")
}

// clusterNetworkFile describes the one network that a node container had at its first boot. The engine
// may give the default route, and the name eth0, to any network that is connected later.
const clusterNetworkFile = "/etc/kindlike/uplink.json"

type clusterNetwork struct {
	FormatVersion int `json:"formatVersion"`
	// Node tells the node's own file from one in an image that was committed from another node.
	Node    string         `json:"node"`
	Subnets []netip.Prefix `json:"subnets"`
	Gateway netip.Addr     `json:"gateway"`
}

func loadClusterNetwork() (noted clusterNetwork, found bool) {
	err := json.Unmarshal([]byte(readOrEmpty(clusterNetworkFile)), &noted)
	return noted, err == nil && noted.Node == readOrEmpty("/proc/sys/kernel/hostname")
}

func noteClusterNetwork() error {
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
	noted := clusterNetwork{FormatVersion: 1, Node: readOrEmpty("/proc/sys/kernel/hostname"), Gateway: link.Gateway}
	assigned, err := device.Addrs()
	if err != nil {
		return err
	}
	for _, each := range assigned {
		if prefix, err := netip.ParsePrefix(each.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			noted.Subnets = append(noted.Subnets, prefix.Masked())
		}
	}
	return writeJSON(clusterNetworkFile, noted)
}

// findUplink returns the link to the cluster's network. On a host, or a node that was disconnected
// from that network, it is the default route's.
func findUplink() (uplink, error) {
	if noted, found := loadClusterNetwork(); found {
		if device := deviceOn(noted.Subnets...); device != "" {
			return uplink{Device: device, Gateway: noted.Gateway}, nil
		}
	}
	return defaultRoute()
}

// deviceOn returns the first link with an address in one of the subnets, or "".
func deviceOn(subnets ...netip.Prefix) string {
	devices, _ := net.Interfaces() // The caller falls back on the default route.
	for _, device := range devices {
		for _, address := range linkAddresses(device) {
			if slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool { return subnet.Contains(address) }) {
				return device.Name
			}
		}
	}
	return ""
}

// outboundLinks matches, for iptables, the links by which a packet with no route of its own may leave. In a
// container that is any of the engine's, since connecting a network can move the default route at any time.
func outboundLinks() (string, error) {
	link, err := defaultRoute()
	if _, inContainer := loadClusterNetwork(); inContainer && strings.HasPrefix(link.Device, "eth") {
		return "eth+", nil
	}
	return link.Device, err
}

// uplinkFile has the index of the link that the pod network was last set up on.
const uplinkFile = "/run/kindlike-uplink"

func uplinkIndex() (string, error) {
	link, err := findUplink()
	return readOrEmpty("/sys/class/net/" + link.Device + "/ifindex"), err
}

func noteUplink() error {
	index, err := uplinkIndex()
	if err != nil {
		return err
	}
	return os.WriteFile(uplinkFile, []byte(index), 0o644)
}

// followUplink is for a running node. If that was reconnected, its routes went with the old link.
func followUplink([]string) error {
	index, err := uplinkIndex()
	// A node with one of kind's images has no note, and its pod network is not ours.
	if err != nil || index == readOrEmpty(uplinkFile) || !exists(uplinkFile) {
		return err
	}
	network, err := loadNetwork()
	if err != nil || len(network.PodSubnets) == 0 {
		return err
	}
	if err := network.apply(); err != nil {
		return err
	}
	return noteUplink()
}

// addFixedAddress adds the node's fixed address where the engine would not assign it.
func addFixedAddress() error {
	wanted := os.Getenv("KINDLIKE_EXTRA_ADDRESS")
	if wanted == "" {
		return nil
	}
	address, err := netip.ParsePrefix(wanted)
	if err != nil {
		return err
	}
	link := uplink{Device: deviceOn(address.Masked())}
	if link.Device == "" {
		if link, err = defaultRoute(); err != nil {
			return err
		}
	}
	// etcd checks a peer's source address against its certificate, so it must be the source too.
	_, err = run(fmt.Sprintf("address replace %s dev %s\nroute replace %s dev %[2]s src %[4]s\n",
		address, link.Device, address.Masked(), address.Addr()), "ip", "-batch", "-")
	return err
}

// chooseIptables follows the engine, whose DNS rules are already in one of the two back ends.
func chooseIptables() error {
	backend := "nft"
	if strings.Contains(readOrEmpty("/proc/net/ip_tables_names"), "nat") {
		backend = "legacy"
	}
	for _, program := range []string{"iptables", "ip6tables"} {
		wanted := "/usr/sbin/" + program + "-" + backend
		if current, _ := os.Readlink("/etc/alternatives/" + program); current == wanted {
			continue
		}
		if _, err := run("", "update-alternatives", "--set", program, wanted); err != nil {
			return err
		}
	}
	return nil
}
