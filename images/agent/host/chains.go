//go:build linux

package host

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// families are those that the kernel has.
func families() []netfilter.Family {
	if system.Exists("/proc/net/if_inet6") && system.HasCommand("ip6tables-save") {
		return []netfilter.Family{netfilter.IPv4, netfilter.IPv6}
	}
	return []netfilter.Family{netfilter.IPv4}
}

func listChains() (chains []string, err error) {
	for _, f := range families() {
		saved, err := f.Save()
		if err != nil {
			return nil, err
		}
		var table string
		for line := range strings.Lines(saved) {
			if name, found := strings.CutPrefix(line, "*"); found {
				table = strings.TrimSpace(name)
			} else if declared, found := strings.CutPrefix(line, ":"); found {
				chains = append(chains, manifestName(f, table, strings.Fields(declared)[0]))
			}
		}
	}
	return chains, nil
}

// manifestName is a chain's name in the install manifest.
func manifestName(f netfilter.Family, table, chain string) string {
	return f.Iptables + " " + table + " " + chain
}

var clusterChain = regexp.MustCompile("^(KUBE-|CNI-|" + protocol.ChainPrefix + ")")

func removeChains(f netfilter.Family, before []string) error {
	saved, err := f.Save()
	if err != nil {
		return err
	}
	return f.Restore(removalScript(saved, func(table, chain string) bool {
		return clusterChain.MatchString(chain) && !slices.Contains(before, manifestName(f, table, chain))
	}))
}

// removalScript deletes the chains that are ours, and the rules of others that jump to them.
func removalScript(saved string, ours func(table, chain string) bool) string {
	var script strings.Builder
	var table string
	var flushes, jumps, deletions []string
	for line := range strings.Lines(saved) {
		switch fields := strings.Fields(line); {
		case len(fields) == 0:
		case line[0] == '*':
			table = fields[0][1:]
			flushes, jumps, deletions = nil, nil, nil
		case line[0] == ':' && ours(table, fields[0][1:]):
			flushes = append(flushes, fields[0]+" - [0:0]\n")
			deletions = append(deletions, "-X "+fields[0][1:]+"\n")
		case fields[0] == "-A" && len(fields) >= 4 && !ours(table, fields[1]) &&
			fields[len(fields)-2] == "-j" && ours(table, fields[len(fields)-1]):
			jumps = append(jumps, "-D"+line[2:])
		case fields[0] == "COMMIT" && len(flushes) > 0:
			script.WriteString("*" + table + "\n" + strings.Join(slices.Concat(flushes, jumps, deletions), "") + "COMMIT\n")
		}
	}
	return script.String()
}
