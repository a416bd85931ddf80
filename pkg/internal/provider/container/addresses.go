package container

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
)

// pickAddresses returns free addresses from the middle half of subnet: the engine hands out
// the low end, and MetalLB scripts claim the top. The same seed starts at the same place.
func pickAddresses(subnet netip.Prefix, taken map[netip.Addr]bool, count int, seed string) ([]netip.Addr, error) {
	size := uint64(1) << (32 - subnet.Bits())
	first := uint64(binary.BigEndian.Uint32(subnet.Addr().AsSlice())) + size/4

	var picked []netip.Addr
	for i := uint64(0); i < size/2 && len(picked) < count; i++ {
		octets := octetsOf(first + (hashOf(seed)+i)%(size/2))
		// Addresses that look like a network's or a broadcast confuse people and scripts.
		if address := netip.AddrFrom4(octets); !taken[address] && octets[3] != 0 && octets[3] != 255 {
			picked = append(picked, address)
		}
	}
	if len(picked) < count {
		return nil, fmt.Errorf("the middle of the subnet %s has %d free addresses, and the cluster needs %d; delete a cluster, or use a larger network",
			subnet, len(picked), count)
	}
	return picked, nil
}

// pickPool returns a free block from the same half, for the addresses of Services.
func pickPool(subnet netip.Prefix, taken map[netip.Addr]bool, seed string) (netip.Prefix, error) {
	bits := max(26, subnet.Bits()+4)
	size := uint64(1) << (32 - subnet.Bits())
	first := uint64(binary.BigEndian.Uint32(subnet.Addr().AsSlice())) + size/4
	for i := uint64(0); bits < 31 && i < size/2; i += 1 << (32 - bits) {
		pool := netip.PrefixFrom(netip.AddrFrom4(octetsOf(first+(hashOf(seed)+size/4+i)%(size/2))), bits).Masked()
		if !slices.ContainsFunc(addressesIn(pool), func(a netip.Addr) bool { return taken[a] }) {
			return pool, nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("the middle of the subnet %s has no free block for the load balancer; delete a cluster, or use a larger network", subnet)
}

// ipv4Pool reads the value of a poolLabel.
func ipv4Pool(label string) netip.Prefix {
	first, _, _ := strings.Cut(label, " ")
	pool, _ := netip.ParsePrefix(first) // Most containers have none.
	return pool
}

func addressesIn(pool netip.Prefix) (addresses []netip.Addr) {
	for address := pool.Addr(); pool.Contains(address) && len(addresses) < 256; address = address.Next() {
		addresses = append(addresses, address)
	}
	return addresses
}

func hashOf(seed string) uint64 {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(seed))
	return uint64(hash.Sum32())
}

func octetsOf(address uint64) (octets [4]byte) {
	binary.BigEndian.PutUint32(octets[:], uint32(address))
	return octets
}

// takenAddresses returns what is used or claimed on the engine, stopped containers
// included, by anything but the given run.
func (p *Provider) takenAddresses(ctx context.Context, shared sharedNetwork, run string) (map[netip.Addr]bool, error) {
	summaries, err := p.Engine.ContainerList(ctx, container.ListOptions{All: true})
	if err != nil {
		return nil, fmt.Errorf("listing containers: %w", err)
	}
	addresses := slices.Clone(shared.reserved)
	for _, summary := range summaries {
		if summary.Labels[runLabel] != run {
			// The nodes keep up the claims of a front container that is lost.
			front := frontRecordIn(summary.Labels)
			addresses = append(addresses, front.Address)
			addresses = append(addresses, addressesOf(summary)...)
			addresses = append(addresses, addressesIn(ipv4Pool(cmp.Or(summary.Labels[poolLabel], front.Pool)))...)
		}
	}
	taken := map[netip.Addr]bool{}
	for _, address := range addresses {
		taken[address] = true
	}
	return taken, nil
}

// addressesOf lists a container's IPv4 addresses, the fixed one first.
func addressesOf(summary container.Summary) []netip.Addr {
	addresses := parseAddresses(summary.Labels[addressLabel])
	if summary.NetworkSettings == nil {
		return addresses
	}
	for _, name := range slices.Sorted(maps.Keys(summary.NetworkSettings.Networks)) {
		endpoint := summary.NetworkSettings.Networks[name]
		if endpoint.IPAMConfig != nil {
			addresses = append(addresses, parseAddresses(endpoint.IPAMConfig.IPv4Address)...)
		}
		addresses = append(addresses, parseAddresses(endpoint.IPAddress)...)
	}
	return addresses
}

// parseAddresses passes over the empty strings by which the API says "none".
func parseAddresses(texts ...string) (addresses []netip.Addr) {
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

func fixedIPv6Address(summary container.Summary) (address netip.Addr) {
	if recorded, has := summary.Labels[ipv6Label]; has {
		address, _ = netip.ParseAddr(recorded) // It is empty without IPv6.
		return address
	}
	if summary.NetworkSettings != nil {
		if endpoint := summary.NetworkSettings.Networks[summary.HostConfig.NetworkMode]; endpoint != nil && endpoint.IPAMConfig != nil {
			address, _ = netip.ParseAddr(endpoint.IPAMConfig.IPv6Address) // The API says "none" with an empty string.
		}
	}
	return address
}
