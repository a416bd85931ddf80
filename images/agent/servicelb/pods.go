//go:build linux

package servicelb

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/kindlike/kindlike/images/agent/kubeapi"
	"github.com/kindlike/kindlike/images/agent/proxy"
)

// endpoint is a port of a pod, and the name of the pod's node if that is known.
type endpoint struct {
	address netip.AddrPort
	node    string
}

type apiPod struct {
	Metadata struct {
		UID     string `json:"uid"`
		Deleted string `json:"deletionTimestamp"`
	} `json:"metadata"`
	Spec struct {
		Node string `json:"nodeName"`
	} `json:"spec"`
	Status struct {
		Phase      string                  `json:"phase"`
		Address    netip.Addr              `json:"podIP"`
		Conditions []kubeapi.NodeCondition `json:"conditions"`
	} `json:"status"`
}

func (p apiPod) UID() string { return p.Metadata.UID }

// podEndpoints leaves out the pods that do not run, whose addresses may be another's by now.
func podEndpoints(pods []apiPod, port uint16, onlyReady bool) (endpoints []endpoint) {
	for _, p := range pods {
		ready := p.Metadata.Deleted == "" && slices.Contains(p.Status.Conditions, readyCondition)
		if p.Status.Phase == "Running" && p.Status.Address.IsValid() && (ready || !onlyReady) {
			endpoints = append(endpoints, endpoint{netip.AddrPortFrom(p.Status.Address, port), p.Spec.Node})
		}
	}
	return endpoints
}

// mirror has the latest state of a collection.
type mirror[T kubeapi.Resource] struct{ latest atomic.Pointer[[]T] }

// watch returns a watcher that keeps the items in a steady order.
func (m *mirror[T]) watch(path string) watcher {
	byUID := func(a, b T) int { return cmp.Compare(a.UID(), b.UID()) }
	return func(api *kubeapi.Client, synced func()) {
		kubeapi.RunInformer(api, path, func(items map[string]T) error {
			m.latest.Store(new(slices.SortedFunc(maps.Values(items), byUID)))
			synced()
			return nil
		})
	}
}

func (m *mirror[T]) items() []T { return *cmp.Or(m.latest.Load(), new([]T)) }

// ForwardToPods passes a port of its container on to the pod with a name, or to the Ready pods that a selector matches.
func ForwardToPods(args []string) error {
	if len(args) != 6 {
		return errors.New("usage: forward-to-pods tcp|udp LISTEN-ADDRESS NAMESPACE NAME [LABEL-SELECTOR] PORT")
	}
	network, namespace, name, selector := args[0], args[2], args[3], args[4]
	port, err := strconv.ParseUint(args[5], 10, 16)
	if err != nil {
		return err
	}
	query := url.Values{"labelSelector": {selector}}
	none := fmt.Errorf("%s/%s has no pod that is Ready", namespace, name)
	if selector == "" {
		query = url.Values{"fieldSelector": {"metadata.name=" + name}}
		none = fmt.Errorf("the pod %s/%s is not running", namespace, name)
	}
	g := &gateway{}
	var pods mirror[apiPod]
	listener, err := proxy.Listen(network, args[1], func(netip.Addr) (net.Conn, error) {
		return g.dialAny(network, podEndpoints(pods.items(), uint16(port), selector != ""), none)
	})
	if err != nil {
		return err
	}
	defer listener.Close()
	return runGateway(g, pods.watch("/api/v1/namespaces/"+namespace+"/pods?"+query.Encode()))
}

// dialAny has the endpoints take turns, and tries each once. none is the error if there are none.
func (g *gateway) dialAny(network string, endpoints []endpoint, none error) (server net.Conn, err error) {
	err = none
	first := g.turn.Add(1)
	for i := range endpoints {
		e := endpoints[(first+uint64(i))%uint64(len(endpoints))]
		server, err = g.dialEndpoint(network, e)
		if err == nil {
			break
		}
	}
	return server, err
}

func (g *gateway) dialEndpoint(network string, e endpoint) (net.Conn, error) {
	node, err := g.nextHop(e)
	if err == nil && node != e.address.Addr() {
		err = g.route(e.address.Addr(), node)
	}
	if err != nil {
		return nil, err
	}
	return net.DialTimeout(network, e.address.String(), nodeDialTimeout)
}

// nextHop is the endpoint's own node. Through another, the answers would not come back the same way.
func (g *gateway) nextHop(e endpoint) (netip.Addr, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	address := e.address.Addr()
	family := netip.PrefixFrom(address, 0)
	var own netip.Addr
	for _, node := range g.nodeObjects {
		// A pod with hostNetwork has its node's address.
		if nodeAddress, _ := node.AddressFor(family); nodeAddress == address {
			return address, nil
		} else if node.Metadata.Name == e.node {
			own = nodeAddress
		}
	}
	if own.IsValid() {
		return own, nil
	}
	// An endpoint that was written by hand need not name a node.
	if i := slices.IndexFunc(g.nodes, family.Contains); i >= 0 && e.node == "" {
		return g.nodes[i], nil
	}
	return own, fmt.Errorf("no node leads to %s", address)
}
