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

const hostPath = "/opt/kindlike/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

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

	if network.OnHost {
		// A host's programs may be in either place, and no file may say where its containerd is.
		err = errors.Join(os.Setenv("PATH", hostPath), os.Setenv("CONTAINER_RUNTIME_ENDPOINT", "unix:///run/containerd/containerd.sock"))
		if err != nil {
			return err
		}
	}
	verify, safe := make(chan struct{}, 1), make(chan struct{})
	pod := &networkPod{network: network, verifyPolicies: func() { notify(verify) }, restoreOthers: restoreOthersRules}
	if err := pod.addDevices(); err != nil {
		return err
	}
	watcher, err := newChangeWatcher()
	if err != nil {
		return err
	}
	self := os.Getenv("NODE_NAME")
	go enforcePolicies(api, self, network.PodSubnets, verify, sync.OnceFunc(func() { close(safe) }))
	go func() {
		if len(network.OwnRanges) > 0 && exists(cniConfigFile) {
			// A userspace tunnel has ended with the last pod, and must not wait for an API that may be down.
			pod.changeOrLog(func(n podNetwork) podNetwork { return n })
		}
		mirror(api, "/api/v1/nodes", func(nodes map[string]apiNode) error {
			if !exists(cniConfigFile) {
				// Pods start as soon as it is written.
				<-safe
			}
			return pod.change(func(n podNetwork) podNetwork { return n.following(nodes, self) })
		})
	}()
	go pod.repairForever(watcher)
	time.AfterFunc(earlyAPILife, func() {
		pod.changeOrLog(func(n podNetwork) podNetwork { n.API = netip.AddrPort{}; return n })
	})
	awaitStopSignal()
	return nil
}

// networkPod is the one writer of a running node's network.
type networkPod struct {
	devices        []podDevice
	verifyPolicies func()
	// restoreOthers has other programs write their rules again.
	restoreOthers func() error

	mu      sync.Mutex
	network podNetwork
	// begun is set once the network has been applied, and applied if that was last done in full.
	begun, applied bool
	rulesLost      bool
}

func (p *networkPod) addDevices() error {
	if p.network.WireGuard {
		p.devices = append(p.devices, &wireGuard{name: wireGuardDevice, keyFile: privateKeyFile})
	}
	if !p.network.OnHost {
		return nil
	}
	probe, err := newProber()
	if err != nil {
		return err
	}
	p.devices = append(p.devices, probe)
	return probe.serve(probeSocket)
}

func (p *networkPod) change(to func(podNetwork) podNetwork) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	next := to(p.network)
	if p.applied && reflect.DeepEqual(next, p.network) {
		return nil
	}
	if err := p.noteLostRules(); err != nil {
		return err
	}
	p.network = next
	err := next.apply(p.devices...)
	p.begun, p.applied = true, err == nil
	if p.applied {
		log.Printf("pod ranges %v here, routes %v", next.OwnRanges, next.Routes)
	}
	return err
}

func (p *networkPod) changeOrLog(to func(podNetwork) podNetwork) {
	if err := p.change(to); err != nil {
		log.Print(err)
	}
}

// following returns n with the ranges and routes that the Node objects call for.
func (n podNetwork) following(nodes map[string]apiNode, self string) podNetwork {
	known := n.Routes
	n.Routes, n.PublicKeys = map[netip.Prefix]netip.Addr{}, map[netip.Prefix]string{}
	for _, node := range nodes {
		if node.Metadata.Name == self {
			n.OwnRanges = node.Spec.PodCIDRs
			continue
		}
		for _, podRange := range node.Spec.PodCIDRs {
			if key := node.Metadata.Annotations[publicKeyAnnotation]; key != "" {
				n.PublicKeys[podRange] = key
			}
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
