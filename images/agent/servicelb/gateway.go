//go:build linux

package servicelb

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kindlike/kindlike/images/agent/kubeapi"
	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// nodeDialTimeout is how long a node has to take a connection before the next is tried.
const nodeDialTimeout = 2 * time.Second

type apiService struct {
	kubeapi.Object
	Spec struct {
		Type           string        `json:"type"`
		ClusterIPs     []string      `json:"clusterIPs"`
		Ports          []servicePort `json:"ports"`
		ExternalPolicy string        `json:"externalTrafficPolicy"`
		Class          string        `json:"loadBalancerClass"`
		RequestedIP    string        `json:"loadBalancerIP"`
		SourceRanges   []string      `json:"loadBalancerSourceRanges"`
	} `json:"spec"`
	Status serviceStatus `json:"status"`
}

type serviceStatus struct {
	LoadBalancer struct {
		Ingress []serviceIngress `json:"ingress"`
	} `json:"loadBalancer"`
}

type serviceIngress struct {
	IP   string `json:"ip,omitempty"`
	Mode string `json:"ipMode,omitempty"`
}

type servicePort struct {
	Name     string `json:"name"`
	Protocol string `json:"protocol"`
	Port     uint16 `json:"port"`
	NodePort uint16 `json:"nodePort"`
}

func (p servicePort) network() string { return strings.ToLower(p.Protocol) }

func (p servicePort) isSCTP() bool { return p.Protocol == "SCTP" }

func (s apiService) name() string { return s.Metadata.Namespace + "/" + s.Metadata.Name }

func (s apiService) clusterAddresses() (addresses []netip.Addr) {
	for _, text := range s.Spec.ClusterIPs {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// gateway reaches a cluster's Services and pods from a container on the nodes' network, by way of the nodes.
type gateway struct {
	api *kubeapi.Client
	// turn counts the connections to pods.
	turn atomic.Uint64

	mu       sync.Mutex
	services []apiService
	// nodes are the addresses of those that are Ready. One that fails moves to the end.
	nodes       []netip.Addr
	nodeObjects []kubeapi.Node
	// routes has the node by which each cluster address was last reached.
	routes map[netip.Addr]netip.Addr
}

// watcher follows a collection for ever, and calls synced each time that it is up to date.
type watcher func(api *kubeapi.Client, synced func())

// runGateway runs the watchers, and one of the Nodes, until the container is stopped.
func runGateway(g *gateway, watchers ...watcher) (err error) {
	g.api, err = kubeapi.NewClient(protocol.CredentialsDir)
	if err != nil {
		return err
	}
	g.routes = map[netip.Addr]netip.Addr{}
	var synced sync.WaitGroup
	for _, watch := range append(watchers, g.watchNodes) {
		synced.Add(1)
		go watch(g.api, sync.OnceFunc(synced.Done))
	}
	go func() {
		synced.Wait()
		// The client waits for this line.
		log.Print("serving")
	}()
	system.AwaitStopSignal()
	return nil
}

func (g *gateway) watchNodes(api *kubeapi.Client, synced func()) {
	kubeapi.RunInformer(api, "/api/v1/nodes", func(nodes map[string]kubeapi.Node) error {
		g.setNodes(nodes)
		synced()
		return nil
	})
}

// watchServices calls changed after each change to them.
func (g *gateway) watchServices(changed func([]apiService) error) watcher {
	byName := func(a, b apiService) int { return strings.Compare(a.name(), b.name()) }
	return func(api *kubeapi.Client, synced func()) {
		kubeapi.RunInformer(api, "/api/v1/services", func(byUID map[string]apiService) error {
			services := slices.SortedFunc(maps.Values(byUID), byName)
			g.mu.Lock()
			g.services = services
			g.mu.Unlock()
			defer synced()
			return changed(services)
		})
	}
}

var readyCondition = kubeapi.NodeCondition{Type: "Ready", Status: "True"}

func (g *gateway) setNodes(nodes map[string]kubeapi.Node) {
	var ready []netip.Addr
	for _, node := range nodes {
		for _, f := range []netfilter.Family{netfilter.IPv4, netfilter.IPv6} {
			if address, ok := node.AddressFor(f.Everywhere); ok && slices.Contains(node.Status.Conditions, readyCondition) {
				ready = append(ready, address)
			}
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.nodeObjects = slices.Collect(maps.Values(nodes))
	kept := slices.DeleteFunc(g.nodes, func(a netip.Addr) bool { return !slices.Contains(ready, a) })
	g.nodes = slices.Concat(kept, slices.DeleteFunc(ready, func(a netip.Addr) bool { return slices.Contains(kept, a) }))
}

// find returns the first port of any Service that match accepts.
func (g *gateway) find(match func(apiService, servicePort) bool) (apiService, servicePort, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, service := range g.services {
		for _, port := range service.Spec.Ports {
			if match(service, port) {
				return service, port, true
			}
		}
	}
	return apiService{}, servicePort{}, false
}

// dialService takes the node port where every node serves it, because some replacements
// for kube-proxy do not translate cluster addresses for clients outside.
func (g *gateway) dialService(service apiService, port servicePort) (net.Conn, error) {
	addresses := service.clusterAddresses()
	if len(addresses) == 0 {
		return nil, fmt.Errorf("the Service %s is headless (it has no ClusterIP)", service.name())
	}
	return g.throughNode(port.network(), func(node netip.Addr) (netip.AddrPort, error) {
		if node.Is4() != addresses[0].Is4() {
			return netip.AddrPort{}, fmt.Errorf("the node %s is of another IP family", node)
		}
		if port.NodePort != 0 && service.Spec.ExternalPolicy != "Local" {
			return netip.AddrPortFrom(node, port.NodePort), nil
		}
		return netip.AddrPortFrom(addresses[0], port.Port), g.route(addresses[0], node)
	})
}

// throughNode tries each node in turn.
func (g *gateway) throughNode(network string, target func(node netip.Addr) (netip.AddrPort, error)) (net.Conn, error) {
	g.mu.Lock()
	nodes := slices.Clone(g.nodes)
	g.mu.Unlock()
	problem := errors.New("no node is Ready")
	for _, node := range nodes {
		var address netip.AddrPort
		address, problem = target(node)
		if problem != nil {
			continue
		}
		var server net.Conn
		server, problem = net.DialTimeout(network, address.String(), nodeDialTimeout)
		if problem != nil {
			g.demote(node)
			continue
		}
		if network == "udp" {
			server = watchedConn{server, func() { g.demote(node) }}
		}
		return server, nil
	}
	return nil, problem
}

func (g *gateway) demote(node netip.Addr) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if i := slices.Index(g.nodes, node); i >= 0 {
		g.nodes = append(slices.Delete(g.nodes, i, i+1), node)
	}
}

func (g *gateway) route(address, node netip.Addr) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.routes[address] == node {
		return nil
	}
	_, err := system.Run("ip", "route", "replace", address.String(), "via", node.String())
	if err == nil {
		g.routes[address] = node
	}
	return err
}

// watchedConn tells of a failure that UDP shows only after the dial.
type watchedConn struct {
	net.Conn
	failed func()
}

func (c watchedConn) Read(p []byte) (int, error) {
	size, err := c.Conn.Read(p)
	if problem, ok := errors.AsType[net.Error](err); ok && !problem.Timeout() {
		c.failed()
	}
	return size, err
}
