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

type addressSet map[netip.Addr]bool

func (s addressSet) add(addresses ...netip.Addr) {
	for _, address := range addresses {
		s[address] = true
	}
}

func (s addressSet) hasAny(addresses []netip.Addr) bool {
	return slices.ContainsFunc(addresses, func(address netip.Addr) bool { return s[address] })
}

// middleHalf returns the size of the part of a subnet that clusters use, and its addresses by index, in a ring that
// starts where the seed says. The engine hands out the low end, and MetalLB scripts claim the top.
func middleHalf(subnet netip.Prefix, seed string) (size uint64, at func(index uint64) netip.Addr) {
	size = uint64(1) << (32 - subnet.Bits()) / 2
	first := uint64(binary.BigEndian.Uint32(subnet.Addr().AsSlice())) + size/2
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(seed))
	return size, func(index uint64) netip.Addr {
		number := first + (uint64(hash.Sum32())+index)%size
		return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(number))))
	}
}

func pickAddresses(subnet netip.Prefix, taken addressSet, count int, seed string) ([]netip.Addr, error) {
	size, at := middleHalf(subnet, seed)
	var picked []netip.Addr
	for i := uint64(0); i < size && len(picked) < count; i++ {
		// Addresses that look like a network's or a broadcast confuse people and scripts.
		if address := at(i); !taken[address] && address.As4()[3] != 0 && address.As4()[3] != 255 {
			picked = append(picked, address)
		}
	}
	if len(picked) < count {
		return nil, fmt.Errorf("the middle of the subnet %s has %d free addresses, and the cluster needs %d; "+
			"delete a cluster, or use a larger network",
			subnet, len(picked), count)
	}
	return picked, nil
}

// pickPool returns a free block for the addresses of Services.
func pickPool(subnet netip.Prefix, taken addressSet, seed string) (netip.Prefix, error) {
	bits := max(26, subnet.Bits()+4)
	size, at := middleHalf(subnet, seed)
	for i := uint64(0); bits < 31 && i < size; i += 1 << (32 - bits) {
		pool := netip.PrefixFrom(at(size/2+i), bits).Masked()
		if !taken.hasAny(addressesIn(pool)) {
			return pool, nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("the middle of the subnet %s has no free block for Service addresses; "+
		"delete a cluster, or use a larger network", subnet)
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

// takenAddresses returns what is used or claimed on the engine, stopped containers
// included, by anything but the given run.
func (e engineClient) takenAddresses(ctx context.Context, shared sharedNetwork, run string) (addressSet, error) {
	summaries, err := e.ContainerList(ctx, container.ListOptions{All: true})
	if err != nil {
		return nil, fmt.Errorf("listing containers: %w", err)
	}
	taken := addressSet{}
	taken.add(shared.reserved...)
	for _, summary := range summaries {
		if summary.Labels[runLabel] != run {
			// The nodes keep up the claims of an API load balancer that is lost.
			record := apiLBRecordIn(summary.Labels)
			pool := ipv4Pool(cmp.Or(summary.Labels[poolLabel], record.Pool))
			taken.add(record.Address)
			taken.add(slices.Concat(addressesOf(summary), addressesIn(pool))...)
		}
	}
	return taken, nil
}

// addressesOf lists a container's IPv4 addresses, the fixed one first.
func addressesOf(summary container.Summary) []netip.Addr {
	addresses := parseAddresses(summary.Labels[addressLabel])
	endpoints := endpointsOf(summary)
	for _, name := range slices.Sorted(maps.Keys(endpoints)) {
		endpoint := endpoints[name]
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

// parseAddress returns the zero address for the empty string.
func parseAddress(text string) netip.Addr { return cmp.Or(parseAddresses(text)...) }

// addressText is the reverse of parseAddress.
func addressText(address netip.Addr) string { return string(address.AppendTo(nil)) }

func fixedIPv6Address(summary container.Summary) netip.Addr {
	recorded, has := summary.Labels[ipv6Label]
	endpoint := endpointsOf(summary)[summary.HostConfig.NetworkMode]
	if has || endpoint == nil || endpoint.IPAMConfig == nil {
		return parseAddress(recorded)
	}
	return parseAddress(endpoint.IPAMConfig.IPv6Address)
}
