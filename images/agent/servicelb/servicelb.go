//go:build linux

// Package servicelb is the Service load balancer and the port forward. Both run in containers beside the nodes.
package servicelb

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kindlike/kindlike/images/agent/kubeapi"
	"github.com/kindlike/kindlike/images/agent/proxy"
	"github.com/kindlike/kindlike/images/agent/system"
	"github.com/kindlike/kindlike/images/agent/uplink"
)

// loadBalancer gives each Service of the type LoadBalancer an address on its own container, and proxies its ports.
type loadBalancer struct {
	gateway
	allocator allocator
	device    string

	held      map[netip.Addr]bool
	listeners map[frontend]io.Closer
	// warned has each Service's last warning.
	warned map[string]string
}

type frontend struct {
	service, network string
	address          netip.AddrPort
}

// Run serves the Services of the type LoadBalancer from the address pools in args.
func Run(args []string) error {
	b := &loadBalancer{held: map[netip.Addr]bool{}, listeners: map[frontend]io.Closer{}}
	if err := system.AppendPrefixes(&b.allocator.pools)(strings.Join(args, ",")); err != nil {
		return fmt.Errorf("usage: load-balance POOL...: %w", err)
	}
	link, err := uplink.Find()
	if err != nil {
		return err
	}
	b.device = link.Device
	// With the same hardware address at each start, what the host remembers of the pool's addresses stays true.
	pool := b.allocator.pools[0].Addr().As16()
	mac := net.HardwareAddr(append([]byte{0x02, 0x6b}, pool[12:]...))
	if _, err := system.Run("ip", "link", "set", "dev", b.device, "address", mac.String()); err != nil {
		return err
	}
	return runGateway(&b.gateway, b.watchServices(b.reconcile))
}

func (b *loadBalancer) reconcile(services []apiService) error {
	assignments := b.allocator.allocate(services)
	// An address must answer by the time that the Service's status shows it.
	err := b.listen(assignments)
	warned := map[string]string{}
	for _, a := range assignments {
		if failure := b.updateStatus(a); failure != nil {
			b.allocator.markUnconfirmed(a.UID())
			// After a conflict, the newer Service is on its way.
			if !errors.Is(failure, kubeapi.ErrConflict) {
				err = errors.Join(err, failure)
			}
		}
		warning := a.refusal
		if len(a.addresses) > 0 && slices.ContainsFunc(a.Spec.Ports, servicePort.isSCTP) {
			warning = "SCTP ports are not served on the load balancer's address; use their node ports"
		}
		warned[a.UID()] = warning
		if warning != "" && b.warned[a.UID()] != warning {
			err = errors.Join(err, b.warn(a.apiService, warning))
		}
	}
	b.warned = warned
	return err
}

// listen brings the container's addresses and listeners in line with the assignments.
func (b *loadBalancer) listen(assignments []assignment) (err error) {
	addresses, frontends := map[netip.Addr]bool{}, map[frontend]bool{}
	for _, a := range assignments {
		for _, address := range a.addresses {
			addresses[address] = true
			for _, port := range slices.DeleteFunc(slices.Clone(a.Spec.Ports), servicePort.isSCTP) {
				frontends[frontend{a.UID(), port.network(), netip.AddrPortFrom(address, port.Port)}] = true
			}
		}
	}
	for old, listener := range b.listeners {
		if !frontends[old] {
			delete(b.listeners, old)
			err = errors.Join(err, listener.Close())
		}
	}
	err = errors.Join(err, b.setAddresses(addresses))
	for f := range frontends {
		err = errors.Join(err, b.openListener(f))
	}
	return err
}

func (b *loadBalancer) openListener(f frontend) error {
	if b.listeners[f] != nil {
		return nil
	}
	dial := func(client netip.Addr) (net.Conn, error) { return b.dial(f, client) }
	listener, err := proxy.Listen(f.network, f.address.String(), dial)
	if err == nil {
		b.listeners[f] = listener
	}
	return err
}

func (b *loadBalancer) setAddresses(desired map[netip.Addr]bool) (err error) {
	for address := range b.held {
		if !desired[address] {
			delete(b.held, address)
			_, failure := system.Run("ip", "address", "delete", hostPrefix(address), "dev", b.device)
			err = errors.Join(err, failure)
		}
	}
	for address := range desired {
		if !b.held[address] {
			err = errors.Join(err, b.addAddress(address))
		}
	}
	return err
}

func hostPrefix(address netip.Addr) string {
	return netip.PrefixFrom(address, address.BitLen()).String()
}

func (b *loadBalancer) addAddress(address netip.Addr) error {
	// An address that is not preferred is never the source of our own connections.
	args := []string{"address", "replace", hostPrefix(address), "dev", b.device, "preferred_lft", "0"}
	if address.Is6() {
		args = append(args, "nodad")
	}
	_, err := system.Run("ip", args...)
	if err == nil {
		b.held[address] = true
	}
	return err
}

func (b *loadBalancer) dial(f frontend, client netip.Addr) (net.Conn, error) {
	service, port, found := b.find(func(s apiService, p servicePort) bool {
		return s.UID() == f.service && p.network() == f.network && p.Port == f.address.Port()
	})
	if !found {
		return nil, errors.New("the Service no longer has the port")
	}
	if ranges := service.Spec.SourceRanges; len(ranges) > 0 && !slices.ContainsFunc(ranges, func(text string) bool {
		allowed, _ := netip.ParsePrefix(strings.TrimSpace(text)) // The API has checked it.
		return allowed.Contains(client)
	}) {
		return nil, fmt.Errorf("%s is not in the loadBalancerSourceRanges of %s", client, service.name())
	}
	return b.dialService(service, port)
}

// updateStatus writes the addresses in the Service's status, unless they are there or the Service has since changed.
func (b *loadBalancer) updateStatus(a assignment) error {
	var change struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
		Status serviceStatus `json:"status"`
	}
	change.Metadata.ResourceVersion = a.Metadata.ResourceVersion
	entries := &change.Status.LoadBalancer.Ingress
	for _, address := range a.addresses {
		*entries = append(*entries, serviceIngress{IP: address.String(), Mode: "Proxy"})
	}
	sameIP := func(x, y serviceIngress) bool { return x.IP == y.IP }
	if slices.EqualFunc(*entries, a.Status.LoadBalancer.Ingress, sameIP) {
		return nil
	}
	path := fmt.Sprintf("/api/v1/namespaces/%s/services/%s/status", a.Metadata.Namespace, a.Metadata.Name)
	return kubeapi.Send(b.api, http.MethodPatch, path, change)
}

// warn makes an event, which "kubectl describe" shows.
func (b *loadBalancer) warn(s apiService, message string) error {
	type names map[string]string
	return kubeapi.Send(b.api, http.MethodPost, "/api/v1/namespaces/"+s.Metadata.Namespace+"/events", struct {
		Metadata names     `json:"metadata"`
		Object   names     `json:"involvedObject"`
		Source   names     `json:"source"`
		Type     string    `json:"type"`
		Reason   string    `json:"reason"`
		Message  string    `json:"message"`
		Time     time.Time `json:"firstTimestamp"`
	}{
		names{"generateName": s.Metadata.Name + "."},
		names{
			"apiVersion": "v1", "kind": "Service", "namespace": s.Metadata.Namespace, "name": s.Metadata.Name, "uid": s.UID(),
		},
		names{"component": "kindlike"}, "Warning", "SyncLoadBalancerFailed", message, time.Now().Truncate(time.Second),
	})
}
