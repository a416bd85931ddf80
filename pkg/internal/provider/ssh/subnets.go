package ssh

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// usedNetwork is what one of a host's addresses or routes takes up.
type usedNetwork struct {
	netip.Prefix
	// source says which, as in "its route to 10.0.0.0/8".
	source     string
	viaGateway bool
}

// widestNetwork is in bits. A wider route, such as each half of a VPN's default route, stands for everywhere.
const widestNetwork = 8

func (f facts) usedNetworks() (used []usedNetwork) {
	for link, address := range f.linkAddresses {
		used = append(used, usedNetwork{Prefix: address.Masked(), source: fmt.Sprintf("its address %s on %s", address, link)})
	}
	for _, line := range f.values["route"] {
		words := strings.Fields(line)
		if len(words) > 1 && slices.Contains([]string{"blackhole", "prohibit", "unreachable"}, words[0]) {
			words = words[1:]
		}
		prefix := parseNetwork(cmp.Or(words...))
		known := slices.ContainsFunc(used, func(u usedNetwork) bool { return u.Prefix == prefix })
		if prefix.Bits() >= widestNetwork && !known {
			used = append(used, usedNetwork{prefix, "its route to " + words[0], slices.Contains(words, "via")})
		}
	}
	return used
}

// parseNetwork takes a prefix or a single address. For anything else, the result is not valid.
func parseNetwork(text string) netip.Prefix {
	address, _ := netip.ParseAddr(text)
	prefix, _ := netip.ParsePrefix(text)
	return cmp.Or(prefix, single(address))
}

// checkSubnets takes the networks of all hosts, to name a subnet that none of them uses.
func (s *setup) checkSubnets(network node.Network, all []usedNetwork, joining bool) {
	taken := network.Subnets()
	for _, used := range all {
		taken = append(taken, used.Prefix)
	}
	for i, subnet := range network.Subnets() {
		field := "serviceSubnet"
		if i < len(network.PodSubnets) {
			field = "podSubnet"
		}
		remedy := "choose another networking." + field
		if free := freeSubnet(subnet, i, taken); free.IsValid() {
			remedy += ", such as " + free.String()
		}
		if joining {
			remedy = "remove that from the host, since a cluster's subnets cannot change"
		}
		for _, used := range s.facts.usedNetworks() {
			switch {
			case !used.Overlaps(subnet):
			case joining && used.viaGateway && used.Bits() < subnet.Bits():
				// The cluster's other hosts are likely to have such a route too.
				s.warn("%s covers the cluster's %s %s, so it will not reach anything else at those addresses",
					used.source, field, subnet)
			default:
				s.refuse("%s overlaps the cluster's %s %s; %s", used.source, field, subnet, remedy)
			}
		}
	}
}

// freeSubnet returns the nth private subnet that can take the place of another, or none.
func freeSubnet(like netip.Prefix, nth int, taken []netip.Prefix) netip.Prefix {
	formats := []string{"10.2%02d.0.0/16", "172.%d.0.0/16", "100.1%02d.0.0/16"}
	if like.Addr().Is6() {
		formats = []string{"fd00:20:%d::/" + strconv.Itoa(like.Bits())}
	}
	for _, format := range formats {
		for number := 20; number < 28; number++ {
			candidate := netip.MustParsePrefix(fmt.Sprintf(format, number))
			if slices.ContainsFunc(taken, candidate.Overlaps) {
				continue
			}
			if nth == 0 {
				return candidate
			}
			nth--
		}
	}
	return netip.Prefix{}
}
