//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
)

// uplink is the node's way out.
type uplink struct {
	Device  string     `json:"dev"`
	Gateway netip.Addr `json:"gateway"`
}

func findUplink() (uplink, error) {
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
	link, err := findUplink()
	if err != nil {
		return err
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
