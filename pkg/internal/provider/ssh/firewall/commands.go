package firewall

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/alessio/shellescape"
)

// Rule says which packets to accept. An empty field matches all.
type Rule struct {
	// InPrefix is how the names of the links begin that the packets come in by.
	InPrefix string
	From, To netip.Prefix
	Protocol string
	Port     int
	// Replies and DNAT take only the packets of established connections, or of those to a Service or a host port.
	Replies, DNAT bool
}

// String names the firewall, as its user knows it.
func (b Block) String() string {
	t := b.chain.table
	switch {
	case b.isUFW():
		return "ufw"
	case b.isFirewalld():
		return "firewalld"
	case t.isIptables:
		return fmt.Sprintf("%s (chain %s)", b.iptables(), b.chain.name)
	}
	return fmt.Sprintf("nftables (chain %s of table %s %s)", b.chain.name, t.family, t.name)
}

func (b Block) isUFW() bool {
	chains := b.chain.table.chains
	return chains["ufw-user-input"] != nil || chains["ufw6-user-input"] != nil
}

func (b Block) isFirewalld() bool { return b.chain.table.name == "firewalld" && b.chain.hook != Output }

func (b Block) iptables() string { return b.chain.table.family + "tables" }

// Commands returns the lines that make the chain accept a rule's packets, from now on and, where
// the firewall's own files are known, after a reload too. sudo goes before each command that needs root.
func (b Block) Commands(r Rule, sudo string) []string {
	switch {
	case b.isUFW():
		return b.ufwCommands(r, sudo)
	case b.isFirewalld():
		return b.firewalldCommands(r, sudo)
	case b.chain.table.isIptables:
		return []string{unsaved, sudo + b.iptables() + " -I " + b.chain.name + r.inIptables() + " -j ACCEPT"}
	}
	return b.nftCommands(r, sudo)
}

const unsaved = "# Also add what follows to the file that this host's rules are loaded from."

// option is a part of a rule, or nothing if that has no value for it.
func option[T comparable](format string, value T) string {
	if value == *new(T) {
		return ""
	}
	return fmt.Sprintf(format, value)
}

// short writes a prefix of one address as that address.
func short(prefix netip.Prefix) string {
	if prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return option("%s", prefix)
}

func (r Rule) is6() bool { return cmp.Or(r.From, r.To).Addr().Is6() }

func (b Block) ufwCommands(r Rule, sudo string) []string {
	// ufw accepts replies by itself, and kube-proxy what it has translated.
	if r.Replies || r.DNAT {
		return nil
	}
	verbs := map[Hook]string{Input: "prepend allow", Output: "prepend allow out", Forward: "route prepend allow"}
	return []string{sudo + "ufw " + verbs[b.chain.hook] + option(" in on %s+", r.InPrefix) +
		" from " + cmp.Or(short(r.From), "any") + " to " + cmp.Or(short(r.To), "any") +
		option(" port %d", r.Port) + option(" proto %s", r.Protocol) + " comment kindlike"}
}

func (b Block) firewalldCommands(r Rule, sudo string) []string {
	family := "ipv4"
	if r.is6() {
		family = "ipv6"
	}
	zone, change := b.zone, fmt.Sprintf("--add-port=%d/%s", r.Port, r.Protocol)
	switch {
	case r.Replies || r.DNAT:
		return nil
	case r.InPrefix != "":
		// Unlike an address, a link cannot be forged from outside, and is gone after a delete.
		zone, change = "trusted", "--add-interface="+r.InPrefix+"+"
	case r.From.IsValid():
		change = fmt.Sprintf("--add-rich-rule='rule family=%s source address=%s port port=%d protocol=%s accept'",
			family, short(r.From), r.Port, r.Protocol)
	}
	if zone != "" {
		change = "--zone=" + shellescape.Quote(zone) + " " + change
	}
	// A reload would drop the rules that others have not made permanent.
	return []string{sudo + "firewall-cmd " + change, sudo + "firewall-cmd --permanent " + change}
}

func (r Rule) inIptables() string {
	text := option(" -i %s+", r.InPrefix) + option(" -s %s", short(r.From)) + option(" -d %s", short(r.To)) +
		option(" -p %s", r.Protocol) + option(" --dport %d", r.Port)
	switch {
	case r.Replies:
		text += " -m conntrack --ctstate RELATED,ESTABLISHED"
	case r.DNAT:
		text += " -m conntrack --ctstate DNAT"
	}
	return text
}

func (r Rule) inNftables() string {
	network := " ip"
	if r.is6() {
		network = " ip6"
	}
	text := option(` iifname "%s*"`, r.InPrefix) + option(network+" saddr %s", short(r.From)) +
		option(network+" daddr %s", short(r.To)) + option(" %s", r.Protocol) + option(" dport %d", r.Port)
	switch {
	case r.Replies:
		text += " ct state established,related"
	case r.DNAT:
		text += " ct status dnat"
	}
	return text
}

func (b Block) nftCommands(r Rule, sudo string) []string {
	t, chain := b.chain.table, b.chain.name
	command := shellescape.Quote(fmt.Sprintf("insert rule %s %s %s%s accept", t.family, t.name, chain, r.inNftables()))
	// A rule for a chain that the file does not make would keep the whole file from loading.
	declared := fmt.Sprintf(`(?ms)^\s*table\s+%s\s+%s\s*\{.*^[^#\n]*chain\s+%s\s*\{`,
		t.family, regexp.QuoteMeta(t.name), regexp.QuoteMeta(chain))
	if found, _ := regexp.MatchString(declared, b.ruleset.configText); !found {
		return []string{unsaved, sudo + "nft " + command}
	}
	write := "echo "
	if !strings.HasSuffix(b.ruleset.configText, "\n") {
		write = `printf '\n%s\n' `
	}
	return []string{write + command + " | " + sudo + "tee -a " + b.ruleset.configFile + " | " + sudo + "nft -f -"}
}
