//go:build linux

package podnet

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

	"github.com/kindlike/kindlike/images/agent/cni"
	"github.com/kindlike/kindlike/images/agent/kubeapi"
	"github.com/kindlike/kindlike/images/agent/podnet/policy"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// hostMount is where the network pod has the node's files.
const hostMount = "/host"

const hostPath = "/opt/kindlike/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// earlyAPILifetime is when the stand-in for the kubernetes Service goes. In some modes it would overrule kube-proxy.
const earlyAPILifetime = time.Minute

// Run is the network pod. It keeps the node in step with the cluster's Node objects.
func Run([]string) error {
	api, err := kubeapi.NewClient(podCredentials)
	if err != nil {
		return err
	}
	// With the node's own binaries, the pod uses the same iptables back end as the node.
	if err := errors.Join(syscall.Chroot(hostMount), os.Chdir("/")); err != nil {
		return fmt.Errorf("entering %s: %w", hostMount, err)
	}
	network, err := loadNetwork()
	if err != nil {
		return err
	}
	network.PodSubnets = nil
	network.HoldPods = true
	if err := system.AppendPrefixes(&network.PodSubnets)(os.Getenv("POD_SUBNET")); err != nil {
		return fmt.Errorf("POD_SUBNET: %w", err)
	}

	if network.OnHost {
		// A host's binaries may be in either place, and no file may say where its containerd is.
		err = errors.Join(os.Setenv("PATH", hostPath),
			os.Setenv("CONTAINER_RUNTIME_ENDPOINT", "unix:///run/containerd/containerd.sock"))
		if err != nil {
			return err
		}
	}
	verify, safe := make(chan struct{}, 1), make(chan struct{})
	verifyPolicies := func() { system.Notify(verify) }
	pod := &networkPod{network: network, verifyPolicies: verifyPolicies, restoreOthers: restoreOthersRules}
	if err := pod.addDevices(); err != nil {
		return err
	}
	watcher, err := newChangeWatcher()
	if err != nil {
		return err
	}
	self := os.Getenv("NODE_NAME")
	go policy.Enforce(api, self, network.PodSubnets, verify, sync.OnceFunc(func() { close(safe) }))
	go func() {
		if len(network.OwnRanges) > 0 && system.Exists(cni.ConfigFile) {
			// A userspace tunnel has ended with the last pod, and must not wait for an API that may be down.
			pod.changeOrLog(func(n podNetwork) podNetwork { return n })
		}
		kubeapi.RunInformer(api, "/api/v1/nodes", func(nodes map[string]kubeapi.Node) error {
			if !system.Exists(cni.ConfigFile) {
				// Pods start as soon as it is written.
				<-safe
			}
			return pod.change(func(n podNetwork) podNetwork { return n.withNodes(nodes, self) })
		})
	}()
	go pod.repairForever(watcher)
	time.AfterFunc(earlyAPILifetime, func() {
		pod.changeOrLog(func(n podNetwork) podNetwork { n.API = netip.AddrPort{}; return n })
	})
	system.AwaitStopSignal()
	return nil
}

// networkPod is the one writer of a running node's network.
type networkPod struct {
	devices        []podDevice
	verifyPolicies func()
	// restoreOthers has kube-proxy and the portmap plugin write their rules again.
	restoreOthers func() error

	mu      sync.Mutex
	network podNetwork
	// begun is set once the network has been applied, and applied if that was last done in full.
	begun, applied bool
	rulesLost      bool
}

func (p *networkPod) addDevices() error {
	if p.network.WireGuard {
		p.devices = append(p.devices, &wireGuard{name: protocol.WireGuardDevice, keyFile: privateKeyFile})
	}
	if !p.network.OnHost {
		return nil
	}
	probe, err := newProbeServer()
	if err != nil {
		return err
	}
	p.devices = append(p.devices, probe)
	return probe.serve(protocol.ProbeSocket)
}

func (p *networkPod) change(to func(podNetwork) podNetwork) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	next := to(p.network)
	if p.applied && reflect.DeepEqual(next, p.network) {
		return nil
	}
	if err := p.detectLostRules(); err != nil {
		return err
	}
	p.network = next
	err := next.apply(p.devices...)
	p.begun = true
	p.applied = err == nil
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

// withNodes returns n with the ranges and routes that the Node objects call for.
func (n podNetwork) withNodes(nodes map[string]kubeapi.Node, self string) podNetwork {
	known := n.Routes
	n.Routes, n.PublicKeys = map[netip.Prefix]netip.Addr{}, map[netip.Prefix]string{}
	for _, node := range nodes {
		if node.Metadata.Name == self {
			n.OwnRanges = node.Spec.PodCIDRs
			continue
		}
		for _, podRange := range node.Spec.PodCIDRs {
			if key := node.Metadata.Annotations[protocol.PublicKeyAnnotation]; key != "" {
				n.PublicKeys[podRange] = key
			}
			if via, ok := node.AddressFor(podRange); ok {
				n.Routes[podRange] = via
			} else if via, ok := known[podRange]; ok {
				// The node was registered ahead of its kubelet, and has reported no address yet.
				n.Routes[podRange] = via
			}
		}
	}
	return n
}

// podCredentials is where a pod has its ServiceAccount's files.
const podCredentials = "/var/run/secrets/kubernetes.io/serviceaccount"
