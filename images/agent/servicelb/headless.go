//go:build linux

package servicelb

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/kubeapi"
)

type endpointSlice struct {
	kubeapi.Object
	Ports     []servicePort `json:"ports"`
	Endpoints []struct {
		Addresses  []string `json:"addresses"`
		Node       string   `json:"nodeName"`
		Conditions struct {
			// Ready is true if it is unset.
			Ready *bool `json:"ready"`
		} `json:"conditions"`
	} `json:"endpoints"`
}

// slicesPath leads to the EndpointSlices of a Service, given as "namespace/name".
func slicesPath(service string) string {
	namespace, name, _ := strings.Cut(service, "/")
	query := url.Values{"labelSelector": {"kubernetes.io/service-name=" + name}}
	return "/apis/discovery.k8s.io/v1/namespaces/" + namespace + "/endpointslices?" + query.Encode()
}

// headlessEndpoints returns the ready ones behind a port of a headless Service.
func headlessEndpoints(service apiService, all []endpointSlice, network string, number uint16) (ready []endpoint) {
	for _, slice := range all {
		target, found := slice.targetOf(service, network, number)
		for _, e := range slice.Endpoints {
			if !found || len(e.Addresses) == 0 || (e.Conditions.Ready != nil && !*e.Conditions.Ready) {
				continue
			}
			// The other kind of slice has names.
			if address, err := netip.ParseAddr(e.Addresses[0]); err == nil {
				ready = append(ready, endpoint{netip.AddrPortFrom(address, target), e.Node})
			}
		}
	}
	return ready
}

// targetOf returns the pods' port for one of the Service's. A Service that lists none passes on any.
func (s endpointSlice) targetOf(service apiService, network string, number uint16) (_ uint16, found bool) {
	for _, port := range service.Spec.Ports {
		sameName := func(target servicePort) bool { return target.Name == port.Name }
		if i := slices.IndexFunc(s.Ports, sameName); i >= 0 && port.Port == number && port.network() == network {
			return s.Ports[i].Port, true
		}
	}
	return number, len(service.Spec.Ports) == 0
}

// findHeadless returns the Service with a name, if it has no cluster address.
func (g *gateway) findHeadless(name string) (_ apiService, found bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, service := range g.services {
		if service.name() == name {
			return service, len(service.clusterAddresses()) == 0
		}
	}
	return apiService{}, false
}
