//go:build linux

package main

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
	"time"
)

// gatewayCredentials is where a container beside the cluster has its service account's files.
const gatewayCredentials = "/etc/kindlike/api"

// nodePatience is how long a node has to take a connection before the next is tried.
const nodePatience = 2 * time.Second

type apiService struct {
	object
	Spec struct {
		Type           string        `json:"type"`
		ClusterIPs     []string      `json:"clusterIPs"`
		Ports          []servicePort `json:"ports"`
		ExternalPolicy string        `json:"externalTrafficPolicy"`
		Class          string        `json:"loadBalancerClass"`
		WantedAddress  string        `json:"loadBalancerIP"`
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
	Protocol string `json:"protocol"`
	Port     uint16 `json:"port"`
	NodePort uint16 `json:"nodePort"`
}

func (p servicePort) network() string { return strings.ToLower(p.Protocol) }

func (s apiService) name() string { return s.Metadata.Namespace + "/" + s.Metadata.Name }

func (s apiService) clusterAddresses() (addresses []netip.Addr) {
	for _, text := range s.Spec.ClusterIPs {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// gateway reaches a cluster's Services from a container on the nodes' network, by way of their kube-proxy.
type gateway struct {
	api *apiClient

	mu       sync.Mutex
	services []apiService
	// nodes are the addresses of those that are Ready. One that fails moves to the end.
	nodes []netip.Addr
	// routes has the node by which each cluster address was last reached.
	routes map[netip.Addr]netip.Addr
}

// runGateway follows the cluster until the container is stopped, and calls changed after each change to its Services.
func runGateway(g *gateway, changed func([]apiService) error) (err error) {
	if g.api, err = newAPIClient(gatewayCredentials); err != nil {
		return err
	}
	g.routes = map[netip.Addr]netip.Addr{}
	var known sync.WaitGroup
	known.Add(2)
	knowNodes, knowServices := sync.OnceFunc(known.Done), sync.OnceFunc(known.Done)
	go mirror(g.api, "/api/v1/nodes", func(nodes map[string]apiNode) error { //nolint:unparam // The signature is mirror's.
		g.setNodes(nodes)
		knowNodes()
		return nil
	})
	go mirror(g.api, "/api/v1/services", func(byID map[string]apiService) error {
		services := slices.SortedFunc(maps.Values(byID), func(a, b apiService) int { return strings.Compare(a.name(), b.name()) })
		g.mu.Lock()
		g.services = services
		g.mu.Unlock()
		defer knowServices()
		return changed(services)
	})
	go func() {
		known.Wait()
		// The client waits for this line.
		log.Print("serving")
	}()
	awaitStopSignal()
	return nil
}

func (g *gateway) setNodes(nodes map[string]apiNode) {
	var ready []netip.Addr
	for _, node := range nodes {
		for _, f := range []family{ipv4, ipv6} {
			if address, ok := node.addressFor(f.everywhere); ok && slices.Contains(node.Status.Conditions, nodeCondition{"Ready", "True"}) {
				ready = append(ready, address)
			}
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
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
		return nil, fmt.Errorf("the Service %s has no cluster address", service.name())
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
		if address, problem = target(node); problem != nil {
			continue
		}
		var server net.Conn
		if server, problem = net.DialTimeout(network, address.String(), nodePatience); problem != nil {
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
	_, err := run("", "ip", "route", "replace", address.String(), "via", node.String())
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
