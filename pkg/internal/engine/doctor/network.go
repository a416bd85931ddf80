package doctor

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
)

// Route is a range of addresses that this machine reaches through a device.
type Route struct {
	To     netip.Prefix
	Device string
	Bridge bool
}

// LocalRoutes returns the main IPv4 routes on Linux, and elsewhere the subnets of the machine's own addresses.
func LocalRoutes() (routes []Route) {
	if table, err := os.ReadFile("/proc/net/route"); err == nil {
		return parseRoutes(string(table))
	}
	devices, _ := net.Interfaces() // With none, there is nothing to clash with.
	for _, device := range devices {
		addresses, _ := device.Addrs()
		for _, address := range addresses {
			if subnet, err := netip.ParsePrefix(address.String()); err == nil {
				routes = append(routes, Route{To: subnet.Masked(), Device: device.Name})
			}
		}
	}
	return routes
}

func parseRoutes(table string) (routes []Route) {
	for line := range strings.Lines(table) {
		var device, other string
		var to, mask uint32
		_, err := fmt.Sscanf(line, "%s %x %s %s %s %s %s %x", &device, &to, &other, &other, &other, &other, &other, &mask)
		if err == nil {
			address, _ := netip.AddrFromSlice(binary.NativeEndian.AppendUint32(nil, to))
			bits, _ := net.IPMask(binary.NativeEndian.AppendUint32(nil, mask)).Size()
			_, notBridge := os.Stat("/sys/class/net/" + device + "/bridge")
			routes = append(routes, Route{To: netip.PrefixFrom(address, bits), Device: device, Bridge: notBridge == nil})
		}
	}
	return routes
}

func (f Facts) subnets() Finding {
	const check = "subnets"
	if f.Remote {
		return finding(check, Unknown, "the engine is on another machine").remedy("run 'kindlike doctor' there")
	}
	// Default routes, and the halves by which VPNs override them, lead to no place in particular.
	routes := slices.DeleteFunc(slices.Clone(f.Routes), func(r Route) bool { return r.To.Bits() < 8 })
	if own := f.ownRoute(routes); own >= 0 {
		routes = slices.Delete(routes, own, own+1)
	}
	free := f.freeSubnet(routes)
	found := finding(check, OK, "no route of this machine overlaps the nodes', pods' or Services' subnets")
	for _, route := range routes {
		for _, inside := range f.ClusterSubnets {
			if inside.Overlaps(route.To) && route.To.Bits() >= inside.Bits() {
				const detail = "the cluster's subnet %s hides %s, on %s, from its pods and nodes"
				return finding(check, Problem, detail, inside, route.To, route.Device).
					remedy("set networking.podSubnet and networking.serviceSubnet to free ranges, such as %s", free)
			}
		}
		if f.Subnet.IsValid() && f.Subnet.Overlaps(route.To) {
			const detail = "the network %s has %s, which overlaps the route to %s on %s"
			found = finding(check, Warning, detail, f.Network, f.Subnet, route.To, route.Device).
				remedy("delete its clusters, remove any container kindlike-registry-* (its images stay), and run: "+
					"%s network rm %s && %[1]s network create --subnet %[3]s %[2]s", f.cli(), f.Network, free)
			// The host would send the nodes' packets the other way.
			if route.To.Bits() >= f.Subnet.Bits() {
				found.Verdict = Problem
				return found
			}
		}
	}
	return found
}

// ownRoute returns the index of the route to the nodes' network itself, or -1.
func (f Facts) ownRoute(routes []Route) int {
	if f.InVM {
		return -1
	}
	bridge := slices.IndexFunc(routes, func(r Route) bool { return r.To == f.Subnet && r.Bridge })
	if bridge >= 0 || f.Podman {
		// Podman has no bridge while no container runs.
		return bridge
	}
	// We are in a container on that network.
	return slices.IndexFunc(routes, func(r Route) bool { return r.To == f.Subnet })
}

// freeSubnet suggests a private range that nothing known overlaps.
func (f Facts) freeSubnet(routes []Route) netip.Prefix {
	taken := append([]netip.Prefix{f.Subnet}, f.ClusterSubnets...)
	for _, route := range routes {
		taken = append(taken, route.To)
	}
	for _, first := range []struct{ a, b, count byte }{{10, 200, 40}, {172, 20, 12}, {100, 80, 40}} {
		for i := range first.count {
			subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{first.a, first.b + i}), 16)
			if !slices.ContainsFunc(taken, subnet.Overlaps) {
				return subnet
			}
		}
	}
	return netip.MustParsePrefix("198.18.0.0/16")
}

func (f Facts) proxies() Finding {
	const check = "proxies"
	for _, setting := range f.Proxies {
		text := setting.Reveal()
		if !strings.Contains(text, "://") {
			text = "http://" + text
		}
		proxy, err := url.Parse(text)
		if err != nil {
			// The text may have a password in it.
			return finding(check, Problem, "a proxy setting is not a URL").
				remedy("write HTTP_PROXY and HTTPS_PROXY like http://proxy.example:3128")
		}
		address, _ := netip.ParseAddr(proxy.Hostname())
		if !address.IsLoopback() && !address.IsUnspecified() && !strings.EqualFold(proxy.Hostname(), "localhost") {
			continue
		}
		const detail = "the proxy %s is on loopback, which in a node is the node itself, so nodes cannot pull images"
		found := finding(check, Problem, detail, proxy.Host)
		found.Remedy = "once the node image is built, create clusters with HTTP_PROXY and HTTPS_PROXY set to " +
			proxy.Scheme + "://" + strings.TrimSuffix("host.kindlike.internal:"+proxy.Port(), ":")
		if f.InVM {
			return found
		}
		return found.remedy("have the proxy listen on the network %s too, and %s", f.Network, found.Remedy)
	}
	if len(f.Proxies) == 0 {
		return finding(check, OK, "none is set")
	}
	return finding(check, OK, "none is on loopback")
}
