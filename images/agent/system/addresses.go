//go:build linux

package system

import (
	"net"
	"net/netip"
	"slices"
	"strings"
)

// AppendPrefixes returns a parser of comma-separated prefixes, fit for [flag.Func].
func AppendPrefixes(to *[]netip.Prefix) func(string) error {
	return func(list string) error {
		for text := range strings.SplitSeq(list, ",") {
			prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
			if err != nil {
				return err
			}
			*to = append(*to, prefix.Masked())
		}
		return nil
	}
}

// LinkAddresses returns the addresses that a link has.
func LinkAddresses(device net.Interface) (addresses []netip.Addr) {
	assigned, _ := device.Addrs() // A pod's link may be gone by now.
	for _, each := range assigned {
		if prefix, err := netip.ParsePrefix(each.String()); err == nil {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses
}

// FindLink returns the first link with an address that match accepts, or nil.
func FindLink(match func(netip.Addr) bool) (*net.Interface, error) {
	devices, err := net.Interfaces()
	for _, device := range devices {
		if slices.ContainsFunc(LinkAddresses(device), match) {
			return &device, nil
		}
	}
	return nil, err
}

// HasLink reports whether there is a link of that name.
func HasLink(name string) bool {
	_, err := net.InterfaceByName(name)
	return err == nil
}

// InSubnets reports whether any of the subnets contains the address.
func InSubnets(subnets []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool { return subnet.Contains(address) })
}
