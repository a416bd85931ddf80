//go:build linux

package servicelb

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"github.com/kindlike/kindlike/images/agent/proxy"
)

// Forward passes a port of its container on to a Service's port, or with no Service, to a port of the nodes.
// It looks the Service up for each client, so it outlasts one that is made anew.
func Forward(args []string) error {
	if len(args) != 4 {
		return errors.New("usage: forward tcp|udp LISTEN-ADDRESS [NAMESPACE/SERVICE] PORT")
	}
	network, name := args[0], args[2]
	parsed, err := strconv.ParseUint(args[3], 10, 16)
	if err != nil {
		return err
	}
	number := uint16(parsed)
	g := &gateway{}
	var endpointSlices mirror[endpointSlice]
	listener, err := proxy.Listen(network, args[1], func(netip.Addr) (net.Conn, error) {
		if service, isHeadless := g.findHeadless(name); isHeadless {
			none := fmt.Errorf("the Service %s has no ready endpoint for the port %d/%s", name, number, network)
			return g.dialAny(network, headlessEndpoints(service, endpointSlices.items(), network, number), none)
		}
		service, port, found := g.find(func(s apiService, p servicePort) bool {
			return p.network() == network && ((s.name() == name && p.Port == number) || (name == "" && p.NodePort == number))
		})
		switch {
		case found:
			return g.dialService(service, port)
		case name != "":
			return nil, fmt.Errorf("there is no Service %s with the port %d/%s", name, number, network)
		}
		// A pod's host port, perhaps.
		hostPort := func(node netip.Addr) (netip.AddrPort, error) { return netip.AddrPortFrom(node, number), nil }
		return g.throughNode(network, hostPort)
	})
	if err != nil {
		return err
	}
	defer listener.Close()
	watchers := []watcher{g.watchServices(func([]apiService) error { return nil })}
	if name != "" {
		watchers = append(watchers, endpointSlices.watch(slicesPath(name)))
	}
	return runGateway(g, watchers...)
}
