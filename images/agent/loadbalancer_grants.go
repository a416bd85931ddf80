//go:build linux

package main

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// otherBalancers start the annotations by which a Service asks for another implementation.
var otherBalancers = []string{"metallb.io/", "metallb.universe.tf/", "kube-vip.io/", "lbipam.cilium.io/", "io.cilium/lb-ipam", "purelb.io/"}

// grants decides which Service has which address. The Services' status is its only lasting memory.
type grants struct {
	// pools have one size, and a Service has the same slot in each.
	pools []netip.Prefix
	// given is what was last granted, by the Service's UID.
	given map[string]grant
	// yielded are the Services whose address another controller has taken away. A fight over them would never end.
	yielded map[string]bool
}

type grant struct {
	slot int
	// version is that of the Service when it got the slot, which its status does not show yet.
	version string
	// doubtful is set if the status may never have been written, so that an empty one is nobody's doing.
	doubtful bool
}

// verdict is what a Service gets.
type verdict struct {
	apiService
	addresses []netip.Addr
	// refusal says why a Service that is ours to serve has none.
	refusal string
}

func (g *grants) slotOf(text string) (int, bool) {
	address, _ := netip.ParseAddr(text) // No pool contains the zero address.
	if !slices.ContainsFunc(g.pools, func(pool netip.Prefix) bool { return pool.Contains(address) }) {
		return 0, false
	}
	return int(address.As16()[15]) % g.size(), true
}

func (g *grants) size() int { return 1 << (g.pools[0].Addr().BitLen() - g.pools[0].Bits()) }

func (g *grants) addresses(s apiService, slot int) (addresses []netip.Addr) {
	for _, inside := range s.clusterAddresses() {
		for _, pool := range g.pools {
			if octets := pool.Addr().AsSlice(); pool.Addr().Is4() == inside.Is4() {
				octets[len(octets)-1] += byte(slot)
				address, _ := netip.AddrFromSlice(octets)
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

// shown returns the slot in a Service's status, and whether that has an address that is not ours.
func (g *grants) shown(s apiService) (slot int, has, foreign bool) {
	for _, entry := range s.Status.LoadBalancer.Ingress {
		if slot, has = g.slotOf(entry.IP); !has {
			return 0, false, true
		}
	}
	return slot, has, false
}

func asksForAnother(s apiService) bool {
	return s.Spec.Class != "" || slices.ContainsFunc(slices.Collect(maps.Keys(s.Metadata.Annotations)), func(key string) bool {
		return slices.ContainsFunc(otherBalancers, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
}

// decide returns a verdict on each Service that is ours to serve, or that shows an address of ours.
func (g *grants) decide(services []apiService) (verdicts []verdict) {
	given, yielded, taken := map[string]grant{}, map[string]bool{}, map[int]bool{}
	give := func(s apiService, slot int) {
		given[s.uid()], taken[slot] = grant{slot: slot, version: s.Metadata.ResourceVersion}, true
		verdicts = append(verdicts, verdict{apiService: s, addresses: g.addresses(s, slot)})
	}
	var waiting []apiService
	for _, s := range services {
		slot, has, foreign := g.shown(s)
		before, had := g.given[s.uid()]
		if had && (before.version == s.Metadata.ResourceVersion || (before.doubtful && !has)) {
			slot, has = before.slot, true
		}
		wanted, wants := g.slotOf(s.Spec.WantedAddress)
		switch {
		case s.Spec.Type != "LoadBalancer" || foreign:
		case g.yielded[s.uid()] || (had && !has):
			yielded[s.uid()] = true
		case asksForAnother(s):
			if has {
				verdicts = append(verdicts, verdict{apiService: s})
			}
		case has && !taken[slot] && (s.Spec.WantedAddress == "" || (wants && wanted == slot)):
			give(s, slot)
		case s.Spec.WantedAddress != "":
			waiting = slices.Insert(waiting, 0, s)
		default:
			waiting = append(waiting, s)
		}
	}
	for _, s := range waiting {
		if slot, refusal := g.choose(s, taken); refusal == "" {
			give(s, slot)
		} else {
			verdicts = append(verdicts, verdict{apiService: s, refusal: refusal})
		}
	}
	g.given, g.yielded = given, yielded
	return verdicts
}

// doubt notes that a verdict could not be written.
func (g *grants) doubt(uid string) {
	if given, ok := g.given[uid]; ok {
		given.doubtful = true
		g.given[uid] = given
	}
}

func (g *grants) choose(s apiService, taken map[int]bool) (slot int, refusal string) {
	if wanted := s.Spec.WantedAddress; wanted != "" {
		slot, ours := g.slotOf(wanted)
		if !ours || taken[slot] {
			return 0, fmt.Sprintf("loadBalancerIP %s is not a free address of %v; choose one that is, or leave the field out", wanted, g.pools)
		}
		return slot, ""
	}
	// The first and the last address could look like a network's and a broadcast.
	for slot := 1; slot < g.size()-1; slot++ {
		if !taken[slot] {
			return slot, ""
		}
	}
	return 0, fmt.Sprintf("all addresses of %v are in use; delete another Service of the type LoadBalancer", g.pools)
}
