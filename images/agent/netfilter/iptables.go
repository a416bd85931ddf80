//go:build linux

// Package netfilter writes iptables chains, and talks to conntrack and nftables over netlink.
package netfilter

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/sysctl"
	"github.com/kindlike/kindlike/images/agent/system"
)

// Family is an IP version, and the binaries and kernel interfaces that serve it.
type Family struct {
	Name, IPFlag, Iptables string
	Everywhere             netip.Prefix
	// Forwarding is a sysctl, and legacyTables a file in /proc/net.
	Forwarding, legacyTables string
	domain, level            int
}

// The two families.
var (
	IPv4 = Family{
		"ipv4", "-4", "iptables", netip.MustParsePrefix("0.0.0.0/0"),
		sysctl.ForwardIPv4, "ip_tables_names", syscall.AF_INET, syscall.SOL_IP,
	}
	IPv6 = Family{
		"ipv6", "-6", "ip6tables", netip.MustParsePrefix("::/0"),
		sysctl.ForwardIPv6, "ip6_tables_names", syscall.AF_INET6, syscall.SOL_IPV6,
	}
)

// Has reports whether the address is of this family.
func (f Family) Has(address netip.Addr) bool { return f.Everywhere.Contains(address) }

// Only returns the prefixes of this family.
func (f Family) Only(prefixes []netip.Prefix) (own []netip.Prefix) {
	for _, prefix := range prefixes {
		if f.Has(prefix.Addr()) {
			own = append(own, prefix)
		}
	}
	return own
}

// Rule is the part of an iptables rule that follows the chain's name.
type Rule string

// Rulef formats a rule.
func Rulef(format string, args ...any) Rule { return Rule(fmt.Sprintf(format, args...)) }

// Chain is an iptables chain that is ours alone, and the built-in chains that jump to it.
type Chain struct {
	Table, Name string
	Hooks       []string
	// First puts the jumps before the hooks' other rules.
	First bool
	Rules []Rule
}

// Add appends a formatted rule.
func (c *Chain) Add(format string, args ...any) { c.Rules = append(c.Rules, Rulef(format, args...)) }

func (c Chain) hookedIn(saved, hook string) bool {
	return strings.Contains(saved, "-A "+hook+" -j "+c.Name+"\n")
}

// HasChains reports whether the chains are in use, and have as many rules as they should.
func (f Family) HasChains(chains ...Chain) (bool, error) {
	saved, err := f.Save()
	for _, c := range chains {
		unhooked := slices.ContainsFunc(c.Hooks, func(hook string) bool { return !c.hookedIn(saved, hook) })
		if unhooked || strings.Count(saved, "\n-A "+c.Name+" ") != len(c.Rules) {
			return false, err
		}
	}
	return true, err
}

// InstallChains replaces the chains' rules, and leaves all others alone.
func (f Family) InstallChains(chains ...Chain) error {
	current, err := f.Save()
	if err != nil {
		return err
	}
	return f.Restore(restoreScript(current, chains))
}

// Save returns the output of iptables-save.
func (f Family) Save(args ...string) (string, error) {
	saved, err := system.Run(f.Iptables+"-save", args...)
	return string(saved), err
}

// Restore runs a script of iptables-restore. Chains that the script does not name stay as they are.
func (f Family) Restore(script string) error {
	_, err := system.RunWithInput(script, f.Iptables+"-restore", "--noflush", "--wait")
	return err
}

func restoreScript(current string, chains []Chain) string {
	var lines []string
	for i, c := range chains {
		// Neighbours in one table change together, so that no packet sees half of a change.
		if i == 0 || chains[i-1].Table != c.Table {
			lines = append(lines, "*"+c.Table)
		}
		lines = append(lines, ":"+c.Name+" - [0:0]")
		for _, r := range c.Rules {
			lines = append(lines, "-A "+c.Name+" "+string(r))
		}
		for _, hook := range c.Hooks {
			switch {
			case c.hookedIn(current, hook):
			case c.First:
				lines = append(lines, "-I "+hook+" -j "+c.Name)
			default:
				lines = append(lines, "-A "+hook+" -j "+c.Name)
			}
		}
		if i == len(chains)-1 || chains[i+1].Table != c.Table {
			lines = append(lines, "COMMIT")
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

// TunnelDevice is the name of the family's VXLAN device.
func (f Family) TunnelDevice() string {
	return protocol.TunnelPrefix + strings.TrimPrefix(f.IPFlag, "-")
}
