//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
)

// family is an IP version, and the programs and kernel interfaces that serve it.
type family struct {
	name, ipFlag, iptables string
	everywhere             netip.Prefix
	// forwarding is a sysctl, and legacyTables a file in /proc/net.
	forwarding, legacyTables string
	domain, level            int
}

var (
	ipv4 = family{
		"ipv4", "-4", "iptables", netip.MustParsePrefix("0.0.0.0/0"),
		forwardIPv4, "ip_tables_names", syscall.AF_INET, syscall.SOL_IP,
	}
	ipv6 = family{
		"ipv6", "-6", "ip6tables", netip.MustParsePrefix("::/0"),
		forwardIPv6, "ip6_tables_names", syscall.AF_INET6, syscall.SOL_IPV6,
	}
)

func (f family) has(address netip.Addr) bool { return f.everywhere.Contains(address) }

// only returns the prefixes of this family.
func (f family) only(prefixes []netip.Prefix) (own []netip.Prefix) {
	for _, prefix := range prefixes {
		if f.has(prefix.Addr()) {
			own = append(own, prefix)
		}
	}
	return own
}

// rule is the part of an iptables rule that follows the chain's name.
type rule string

func rulef(format string, args ...any) rule { return rule(fmt.Sprintf(format, args...)) }

// chain is an iptables chain that is ours alone, and the built-in chains that jump to it.
type chain struct {
	table, name string
	hooks       []string
	// first puts the jumps before the hooks' other rules.
	first bool
	rules []rule
}

func (c *chain) add(format string, args ...any) { c.rules = append(c.rules, rulef(format, args...)) }

func (c chain) hookedIn(saved, hook string) bool {
	return strings.Contains(saved, "-A "+hook+" -j "+c.name+"\n")
}

// hasChains reports whether the chains are in use, and have as many rules as they should.
func (f family) hasChains(chains ...chain) (bool, error) {
	output, err := run("", f.iptables+"-save")
	saved := string(output)
	for _, c := range chains {
		unhooked := slices.ContainsFunc(c.hooks, func(hook string) bool { return !c.hookedIn(saved, hook) })
		if unhooked || strings.Count(saved, "\n-A "+c.name+" ") != len(c.rules) {
			return false, err
		}
	}
	return true, err
}

// installChains replaces the chains' rules, and leaves all others alone.
func (f family) installChains(chains ...chain) error {
	current, err := run("", f.iptables+"-save")
	if err != nil {
		return err
	}
	_, err = run(restoreScript(string(current), chains), f.iptables+"-restore", "--noflush", "--wait")
	return err
}

func restoreScript(current string, chains []chain) string {
	var lines []string
	for i, c := range chains {
		// Neighbours in one table change together, so that no packet sees half of a change.
		if i == 0 || chains[i-1].table != c.table {
			lines = append(lines, "*"+c.table)
		}
		lines = append(lines, ":"+c.name+" - [0:0]")
		for _, r := range c.rules {
			lines = append(lines, "-A "+c.name+" "+string(r))
		}
		for _, hook := range c.hooks {
			switch {
			case c.hookedIn(current, hook):
			case c.first:
				lines = append(lines, "-I "+hook+" -j "+c.name)
			default:
				lines = append(lines, "-A "+hook+" -j "+c.name)
			}
		}
		if i == len(chains)-1 || chains[i+1].table != c.table {
			lines = append(lines, "COMMIT")
		}
	}
	return strings.Join(lines, "\n") + "\n"
}
