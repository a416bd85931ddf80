//go:build linux

package cni

import (
	"encoding/json"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/system"
)

// ResultsDir is where the runtime notes each pod's network, before it starts the pod's first container.
// The kubelet reports the address about a second later.
const ResultsDir = "/var/lib/cni/results"

// Sandbox is a pod's network on this node.
type Sandbox struct {
	PodUID, Namespace string
	// Link is the node's end of it.
	Link      string
	Addresses []netip.Addr
}

// cachedResult is a part of the CNI library's cniCacheV1.
type cachedResult struct {
	Args   [][2]string `json:"cniArgs"`
	Result struct {
		Interfaces []struct {
			Name string `json:"name"`
		} `json:"interfaces"`
		IPs []struct {
			Address netip.Prefix `json:"address"`
		} `json:"ips"`
	} `json:"result"`
}

// ReadSandboxes returns those that have one of the links. The files of others stay after a node has lost power.
func ReadSandboxes(dir string, links []string, subnets []netip.Prefix) (sandboxes []Sandbox) {
	for _, name := range system.Entries(dir) {
		var result cachedResult
		// A file that is being written or deleted brings another event.
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil || json.Unmarshal(data, &result) != nil {
			continue
		}
		if s := result.sandbox(links, subnets); s.Link != "" && len(s.Addresses) > 0 {
			sandboxes = append(sandboxes, s)
		}
	}
	return sandboxes
}

func (r cachedResult) sandbox(links []string, subnets []netip.Prefix) (s Sandbox) {
	for _, arg := range r.Args {
		switch arg[0] {
		case "K8S_POD_UID":
			s.PodUID = arg[1]
		case "K8S_POD_NAMESPACE":
			s.Namespace = arg[1]
		}
	}
	for _, device := range r.Result.Interfaces {
		if slices.Contains(links, device.Name) {
			s.Link = device.Name
		}
	}
	for _, ip := range r.Result.IPs {
		address := ip.Address.Addr()
		if system.InSubnets(subnets, address) {
			s.Addresses = append(s.Addresses, address)
		}
	}
	return s
}

// VethLinks lists the links whose names begin like those of pods' links.
func VethLinks() (names []string, err error) {
	devices, err := net.Interfaces()
	for _, device := range devices {
		if strings.HasPrefix(device.Name, LinkPrefix) {
			names = append(names, device.Name)
		}
	}
	slices.Sort(names)
	return names, err
}
