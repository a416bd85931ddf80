//go:build linux

package boot

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
	"github.com/kindlike/kindlike/images/agent/uplink"
)

const resolvConfFile = "/etc/resolv.conf"

// engineResolver is where Docker answers for container names, inside each container.
const engineResolver = "127.0.0.11"

// shareEngineDNS gives Docker's resolver an address that pods can reach, as they cannot
// reach the node's loopback. The cluster network's gateway stands in, for port 53 only.
// It must be the same at each boot, because the engine leaves a changed resolv.conf alone.
func shareEngineDNS() error {
	link, err := uplink.Find()
	if err != nil {
		return err
	}
	chain := netfilter.Chain{Table: "nat", Name: protocol.DNSChain, Hooks: []string{"PREROUTING", "OUTPUT"}}
	for _, transport := range []string{"udp", "tcp"} {
		port, ok := resolverPort(system.ReadOrEmpty("/proc/net/" + transport))
		if !ok || !link.Gateway.Is4() {
			return nil // Other engines' resolvers are reachable as they are.
		}
		chain.Add("-d %s -p %s --dport 53 -j DNAT --to-destination %s:%d", link.Gateway, transport, engineResolver, port)
	}
	if err := os.WriteFile("/proc/sys/net/ipv4/conf/all/route_localnet", []byte("1"), 0); err != nil {
		return err
	}
	if err := netfilter.IPv4.InstallChains(chain); err != nil {
		return err
	}
	shared := strings.NewReplacer("nameserver "+engineResolver, "nameserver "+link.Gateway.String())
	resolvConf := shared.Replace(system.ReadOrEmpty(resolvConfFile))
	return changeResolvConf(resolvConf)
}

func changeResolvConf(text string) error {
	if text == system.ReadOrEmpty(resolvConfFile) {
		return nil
	}
	return overrideFile(resolvConfFile, []byte(text+"\n"), 0o644)
}

// coverResolvConf keeps the entrypoint of kind's images from rewriting the user's file.
func coverResolvConf() error {
	return overrideFile(resolvConfFile, []byte(system.ReadOrEmpty(resolvConfFile)+"\n"), 0o644)
}

// setSearchDomains follows kind's variable: unset keeps the host's domains, and empty clears them.
func setSearchDomains() error {
	domains, set := os.LookupEnv("KIND_DNS_SEARCH")
	if !set {
		return nil
	}
	lines := slices.DeleteFunc(strings.Split(system.ReadOrEmpty(resolvConfFile), "\n"), func(line string) bool {
		return strings.HasPrefix(line, "search") || strings.HasPrefix(line, "domain")
	})
	if domains != "" {
		lines = append(lines, "search "+domains)
	}
	return changeResolvConf(strings.Join(lines, "\n"))
}

// resolverPort finds the resolver's port, which changes at each start, in a kernel socket table.
func resolverPort(sockets string) (uint64, bool) {
	const resolverInHex, noPeer = "0B00007F:", "00000000:0000"
	for line := range strings.Lines(sockets) {
		fields := strings.Fields(line)
		if len(fields) < 3 || fields[2] != noPeer {
			continue
		}
		if hexPort, ok := strings.CutPrefix(fields[1], resolverInHex); ok {
			port, err := strconv.ParseUint(hexPort, 16, 16)
			return port, err == nil
		}
	}
	return 0, false
}
