//go:build linux

package main

import (
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"
	"reflect"
	"sync"
	"syscall"
	"time"
)

// hostMount is where the network pod has the node's files.
const hostMount = "/host"

// earlyAPILife is when the stand-in for the kubernetes Service goes. In some modes it would overrule kube-proxy.
const earlyAPILife = time.Minute

type apiNode struct {
	object
	Spec struct {
		PodCIDRs []netip.Prefix `json:"podCIDRs"`
	} `json:"spec"`
	Status struct {
		Addresses  []nodeAddress   `json:"addresses"`
		Conditions []nodeCondition `json:"conditions"`
	} `json:"status"`
}

type nodeCondition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

type nodeAddress struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

// followNetwork is the network pod. It keeps the node in step with the cluster's Node objects.
func followNetwork([]string) error {
	api, err := newAPIClient(podCredentials)
	if err != nil {
		return err
	}
	// With the node's own programs, the pod uses the same iptables back end as the node.
	if err := errors.Join(syscall.Chroot(hostMount), os.Chdir("/")); err != nil {
		return fmt.Errorf("entering %s: %w", hostMount, err)
	}
	network, err := loadNetwork()
	if err != nil {
		return err
	}
	network.PodSubnets, network.HoldPods = nil, true
	if err := appendPrefixes(&network.PodSubnets)(os.Getenv("POD_SUBNET")); err != nil {
		return fmt.Errorf("POD_SUBNET: %w", err)
	}

	var (
		mu      sync.Mutex
		applied bool
	)
	change := func(to func(podNetwork) podNetwork) error {
		mu.Lock()
		defer mu.Unlock()
		next := to(network)
		if applied && reflect.DeepEqual(next, network) {
			return nil
		}
		network = next
		err := network.apply()
		if applied = err == nil; applied {
			log.Printf("pod ranges %v here, routes %v", network.OwnRanges, network.Routes)
		}
		return err
	}
	self := os.Getenv("NODE_NAME")
	safe := make(chan struct{})
	go enforcePolicies(api, self, network.PodSubnets, sync.OnceFunc(func() { close(safe) }))
	go mirror(api, "/api/v1/nodes", func(nodes map[string]apiNode) error {
		if !exists(cniConfigFile) {
			// Pods start as soon as it is written.
			<-safe
		}
		return change(func(n podNetwork) podNetwork { return n.following(nodes, self) })
	})
	time.AfterFunc(earlyAPILife, func() {
		if err := change(func(n podNetwork) podNetwork { n.API = netip.AddrPort{}; return n }); err != nil {
			log.Print(err)
		}
	})
	awaitStopSignal()
	return nil
}

// following returns n with the ranges and routes that the Node objects call for.
func (n podNetwork) following(nodes map[string]apiNode, self string) podNetwork {
	known := n.Routes
	n.Routes = map[netip.Prefix]netip.Addr{}
	for _, node := range nodes {
		if node.Metadata.Name == self {
			n.OwnRanges = node.Spec.PodCIDRs
			continue
		}
		for _, podRange := range node.Spec.PodCIDRs {
			if via, ok := node.addressFor(podRange); ok {
				n.Routes[podRange] = via
			} else if via, ok := known[podRange]; ok {
				// The node was registered ahead of its kubelet, and has reported no address yet.
				n.Routes[podRange] = via
			}
		}
	}
	return n
}

func (n apiNode) addressFor(podRange netip.Prefix) (netip.Addr, bool) {
	for _, candidate := range n.Status.Addresses {
		address, err := netip.ParseAddr(candidate.Address)
		if err == nil && candidate.Type == "InternalIP" && address.Is4() == podRange.Addr().Is4() {
			return address, true
		}
	}
	return netip.Addr{}, false
}
