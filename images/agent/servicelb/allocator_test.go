//go:build linux

package servicelb

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/images/agent/kubeapi"
)

func balanced(name string, change func(*apiService)) (s apiService) {
	s.Metadata = kubeapi.ObjectMeta{Name: name, UID: name, ResourceVersion: "1"}
	s.Spec.Type, s.Spec.ClusterIPs = "LoadBalancer", []string{"10.96.0.9"}
	if change != nil {
		change(&s)
	}
	return s
}

func requesting(name, address string) apiService {
	return balanced(name, func(s *apiService) { s.Spec.RequestedIP = address })
}

// showing is a Service whose status has been written since it was made.
func showing(name string, addresses ...string) apiService {
	return balanced(name, func(s *apiService) {
		s.Metadata.ResourceVersion = fmt.Sprint("after ", addresses)
		for _, address := range addresses {
			s.Status.LoadBalancer.Ingress = append(s.Status.LoadBalancer.Ingress, serviceIngress{IP: address})
		}
	})
}

func TestAllocator(t *testing.T) {
	type round struct {
		services []apiService
		want     string
	}
	a, b, c := balanced("a", nil), balanced("b", nil), balanced("c", nil)
	for name, rounds := range map[string][]round{
		"the pool runs out, and a freed address is used again": {
			{[]apiService{a, b, c}, "a[192.0.2.5] b[192.0.2.6] c refused"},
			{[]apiService{showing("b", "192.0.2.6"), c}, "b[192.0.2.6] c[192.0.2.5]"},
		},
		"addresses outlast a restart": {{[]apiService{a, showing("b", "192.0.2.5")}, "b[192.0.2.5] a[192.0.2.6]"}},
		"a wanted address comes first": {
			{[]apiService{a, requesting("b", "192.0.2.5")}, "b[192.0.2.5] a[192.0.2.6]"},
		},
		"one outside the pool is refused": {{[]apiService{requesting("a", "10.0.0.1")}, "a refused"}},
		"both families": {{[]apiService{
			balanced("a", func(s *apiService) { s.Spec.ClusterIPs = []string{"fd01::9", "10.96.0.9"} }),
		}, "a[fd00::5 192.0.2.5]"}},
		"others' Services are left alone": {{[]apiService{
			showing("a", "198.51.100.1"),
			balanced("b", func(s *apiService) { s.Spec.Class = "other" }),
			balanced("c", func(s *apiService) { s.Spec.Type = "NodePort" }),
			balanced("d", func(s *apiService) { s.Metadata.Annotations = map[string]string{"metallb.io/address-pool": "x"} }),
		}, ""}},
		"an address that another controller clears is not fought over": {
			{[]apiService{a}, "a[192.0.2.5]"},
			{[]apiService{showing("a", "192.0.2.5")}, "a[192.0.2.5]"},
			{[]apiService{showing("a")}, ""}, {[]apiService{showing("a")}, ""},
		},
	} {
		g := allocator{pools: []netip.Prefix{netip.MustParsePrefix("192.0.2.4/30"), netip.MustParsePrefix("fd00::4/126")}}
		for i, r := range rounds {
			var got []string
			for _, v := range g.allocate(r.services) {
				if v.refusal != "" {
					got = append(got, v.UID()+" refused")
				} else {
					got = append(got, fmt.Sprint(v.UID(), v.addresses))
				}
			}
			if strings.Join(got, " ") != r.want {
				t.Errorf("%s, round %d: got %q, want %q", name, i, got, r.want)
			}
		}
	}
}
