//go:build linux

package servicelb

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/system"
)

// otherBalancers start the annotations by which a Service asks for another implementation.
var otherBalancers = []string{
	"metallb.io/", "metallb.universe.tf/", "kube-vip.io/", "lbipam.cilium.io/", "io.cilium/lb-ipam", "purelb.io/",
}

// allocator decides which Service has which address. The Services' status is its only lasting memory.
type allocator struct {
	// pools have one size, and a Service has the same slot in each.
	pools []netip.Prefix
	// allocated is what was last allocated, by the Service's UID.
	allocated map[string]allocation
	// yielded are the Services whose address another controller has taken away. A fight over them would never end.
	yielded map[string]bool
}

type allocation struct {
	slot int
	// version is that of the Service when it got the slot, which its status does not show yet.
	version string
	// unconfirmed is set if the status may never have been written, so that an empty one is nobody's doing.
	unconfirmed bool
}

// assignment is what a Service gets.
type assignment struct {
	apiService
	addresses []netip.Addr
	// refusal says why a Service that is ours to serve has none.
	refusal string
}

func (a *allocator) slotOf(text string) (int, bool) {
	address, _ := netip.ParseAddr(text) // No pool contains the zero address.
	if !system.InSubnets(a.pools, address) {
		return 0, false
	}
	return int(address.As16()[15]) % a.size(), true
}

func (a *allocator) size() int { return 1 << (a.pools[0].Addr().BitLen() - a.pools[0].Bits()) }

func (a *allocator) addresses(s apiService, slot int) (addresses []netip.Addr) {
	for _, inside := range s.clusterAddresses() {
		for _, pool := range a.pools {
			if octets := pool.Addr().AsSlice(); pool.Addr().Is4() == inside.Is4() {
				octets[len(octets)-1] += byte(slot)
				address, _ := netip.AddrFromSlice(octets)
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

// slotInStatus returns the slot in a Service's status, and whether that has an address that is not ours.
func (a *allocator) slotInStatus(s apiService) (slot int, has, foreign bool) {
	for _, entry := range s.Status.LoadBalancer.Ingress {
		slot, has = a.slotOf(entry.IP)
		if !has {
			return 0, false, true
		}
	}
	return slot, has, false
}

func asksForAnother(s apiService) bool {
	annotations := slices.Collect(maps.Keys(s.Metadata.Annotations))
	return s.Spec.Class != "" || slices.ContainsFunc(annotations, func(key string) bool {
		return slices.ContainsFunc(otherBalancers, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
}

// allocate returns an assignment for each Service that is ours to serve, or that shows an address of ours.
func (a *allocator) allocate(services []apiService) (assignments []assignment) {
	allocated, yielded, taken := map[string]allocation{}, map[string]bool{}, map[int]bool{}
	assign := func(s apiService, slot int) {
		taken[slot] = true
		allocated[s.UID()] = allocation{slot: slot, version: s.Metadata.ResourceVersion}
		assignments = append(assignments, assignment{apiService: s, addresses: a.addresses(s, slot)})
	}
	var waiting []apiService
	for _, s := range services {
		slot, has, foreign := a.currentSlot(s)
		_, had := a.allocated[s.UID()]
		requested, inPool := a.slotOf(s.Spec.RequestedIP)
		switch {
		case s.Spec.Type != "LoadBalancer" || foreign:
		case a.yielded[s.UID()] || (had && !has):
			yielded[s.UID()] = true
		case asksForAnother(s):
			if has {
				assignments = append(assignments, assignment{apiService: s})
			}
		case has && !taken[slot] && (s.Spec.RequestedIP == "" || (inPool && requested == slot)):
			assign(s, slot)
		case s.Spec.RequestedIP != "":
			waiting = slices.Insert(waiting, 0, s)
		default:
			waiting = append(waiting, s)
		}
	}
	for _, s := range waiting {
		if slot, refusal := a.choose(s, taken); refusal == "" {
			assign(s, slot)
		} else {
			assignments = append(assignments, assignment{apiService: s, refusal: refusal})
		}
	}
	a.allocated, a.yielded = allocated, yielded
	return assignments
}

// currentSlot is slotInStatus, but for an allocation that the status cannot show yet.
func (a *allocator) currentSlot(s apiService) (slot int, has, foreign bool) {
	slot, has, foreign = a.slotInStatus(s)
	last, had := a.allocated[s.UID()]
	if had && (last.version == s.Metadata.ResourceVersion || (last.unconfirmed && !has)) {
		return last.slot, true, foreign
	}
	return slot, has, foreign
}

// markUnconfirmed records that an assignment could not be written.
func (a *allocator) markUnconfirmed(uid string) {
	if last, ok := a.allocated[uid]; ok {
		last.unconfirmed = true
		a.allocated[uid] = last
	}
}

func (a *allocator) choose(s apiService, taken map[int]bool) (slot int, refusal string) {
	if wanted := s.Spec.RequestedIP; wanted != "" {
		slot, ours := a.slotOf(wanted)
		if !ours || taken[slot] {
			return 0, fmt.Sprintf("loadBalancerIP %s is not a free address of %v; choose one that is, or leave the field out",
				wanted, a.pools)
		}
		return slot, ""
	}
	// The first and the last address could look like a network's and a broadcast.
	for slot := 1; slot < a.size()-1; slot++ {
		if !taken[slot] {
			return slot, ""
		}
	}
	return 0, fmt.Sprintf("all addresses of %v are in use; delete another Service of the type LoadBalancer", a.pools)
}
