//go:build linux

package main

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
)

// loadBalancer gives each Service of the type LoadBalancer an address on its own container, and passes on what comes there.
type loadBalancer struct {
	gateway
	grants grants
	device string

	held      map[netip.Addr]bool
	listeners map[entrance]io.Closer
	// warned has each Service's last warning.
	warned map[string]string
}

type entrance struct {
	service, network string
	address          netip.AddrPort
}

func loadBalance(args []string) error {
	b := &loadBalancer{held: map[netip.Addr]bool{}, listeners: map[entrance]io.Closer{}}
	if err := appendPrefixes(&b.grants.pools)(strings.Join(args, ",")); err != nil {
		return fmt.Errorf("usage: load-balance POOL...: %w", err)
	}
	link, err := findUplink()
	if err != nil {
		return err
	}
	b.device = link.Device
	// With the same hardware address at each start, what the host remembers of the pool's addresses stays true.
	pool := b.grants.pools[0].Addr().As16()
	if _, err := run("", "ip", "link", "set", "dev", b.device, "address", net.HardwareAddr(append([]byte{0x02, 0x6b}, pool[12:]...)).String()); err != nil {
		return err
	}
	return runGateway(&b.gateway, b.reconcile)
}

func (b *loadBalancer) reconcile(services []apiService) error {
	verdicts := b.grants.decide(services)
	// An address answers by the time that it shows.
	err := b.listen(verdicts)
	warned := map[string]string{}
	for _, v := range verdicts {
		if failure := b.show(v); failure != nil {
			b.grants.doubt(v.uid())
			// After a conflict, the newer Service is on its way.
			if !errors.Is(failure, errOutdated) {
				err = errors.Join(err, failure)
			}
		}
		warning := v.refusal
		if len(v.addresses) > 0 && slices.ContainsFunc(v.Spec.Ports, func(p servicePort) bool { return p.Protocol == "SCTP" }) {
			warning = "SCTP ports are not served on the load balancer's address; use their node ports"
		}
		if warned[v.uid()] = warning; warning != "" && b.warned[v.uid()] != warning {
			err = errors.Join(err, b.warn(v.apiService, warning))
		}
	}
	b.warned = warned
	return err
}

func (b *loadBalancer) listen(verdicts []verdict) (err error) {
	addresses, entrances := map[netip.Addr]bool{}, map[entrance]bool{}
	for _, v := range verdicts {
		for _, address := range v.addresses {
			addresses[address] = true
			for _, port := range v.Spec.Ports {
				entrances[entrance{v.uid(), port.network(), netip.AddrPortFrom(address, port.Port)}] = port.Protocol != "SCTP"
			}
		}
	}
	for old, listener := range b.listeners {
		if !entrances[old] {
			delete(b.listeners, old)
			err = errors.Join(err, listener.Close())
		}
	}
	for address := range b.held {
		if !addresses[address] {
			err = errors.Join(err, b.hold(address, false))
		}
	}
	for address := range addresses {
		if !b.held[address] {
			err = errors.Join(err, b.hold(address, true))
		}
	}
	for e, wanted := range entrances {
		if !wanted || b.listeners[e] != nil {
			continue
		}
		listener, failure := proxy(e.network, e.address.String(), func(client netip.Addr) (net.Conn, error) { return b.dial(e, client) })
		if err = errors.Join(err, failure); failure == nil {
			b.listeners[e] = listener
		}
	}
	return err
}

func (b *loadBalancer) hold(address netip.Addr, held bool) error {
	args := []string{"address", "delete", netip.PrefixFrom(address, address.BitLen()).String(), "dev", b.device}
	if delete(b.held, address); held {
		// An address that is not preferred is never the source of our own connections.
		args[1] = "replace"
		args = append(args, "preferred_lft", "0")
		if address.Is6() {
			args = append(args, "nodad")
		}
	}
	_, err := run("", "ip", args...)
	if err == nil && held {
		b.held[address] = true
	}
	return err
}

func (b *loadBalancer) dial(e entrance, client netip.Addr) (net.Conn, error) {
	service, port, found := b.find(func(s apiService, p servicePort) bool {
		return s.uid() == e.service && p.network() == e.network && p.Port == e.address.Port()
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

// show writes a verdict's addresses in the Service's status, unless they are there, or the Service has changed meanwhile.
func (b *loadBalancer) show(v verdict) error {
	var change struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
		Status serviceStatus `json:"status"`
	}
	change.Metadata.ResourceVersion = v.Metadata.ResourceVersion
	entries := &change.Status.LoadBalancer.Ingress
	for _, address := range v.addresses {
		*entries = append(*entries, serviceIngress{IP: address.String(), Mode: "Proxy"})
	}
	if slices.EqualFunc(*entries, v.Status.LoadBalancer.Ingress, func(a, b serviceIngress) bool { return a.IP == b.IP }) {
		return nil
	}
	return send(b.api, http.MethodPatch, fmt.Sprintf("/api/v1/namespaces/%s/services/%s/status", v.Metadata.Namespace, v.Metadata.Name), change)
}

// warn makes an event, which "kubectl describe" shows.
func (b *loadBalancer) warn(s apiService, message string) error {
	type names map[string]string
	return send(b.api, http.MethodPost, "/api/v1/namespaces/"+s.Metadata.Namespace+"/events", struct {
		Metadata names     `json:"metadata"`
		Object   names     `json:"involvedObject"`
		Source   names     `json:"source"`
		Type     string    `json:"type"`
		Reason   string    `json:"reason"`
		Message  string    `json:"message"`
		Time     time.Time `json:"firstTimestamp"`
	}{
		names{"generateName": s.Metadata.Name + "."},
		names{"apiVersion": "v1", "kind": "Service", "namespace": s.Metadata.Namespace, "name": s.Metadata.Name, "uid": s.uid()},
		names{"component": "kindlike"}, "Warning", "SyncLoadBalancerFailed", message, time.Now().Truncate(time.Second),
	})
}
