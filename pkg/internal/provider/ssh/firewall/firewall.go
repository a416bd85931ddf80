// Package firewall reads a host's rules, works out which packets they drop, and writes the commands that would
// let those through. It changes nothing.
package firewall

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// Hook is where in a host a packet is filtered.
type Hook string

// The hooks, as nftables names them.
const (
	Input   Hook = "input"
	Forward Hook = "forward"
	Output  Hook = "output"
)

// Packet is the first of a connection, or with Reply, an answer in one.
type Packet struct {
	Hook Hook
	// In and Out are links' names.
	In, Out  string
	From, To netip.Addr
	// Protocol is "tcp" or "udp".
	Protocol string
	Port     int
	// DNAT is set if the connection was made to a Service.
	Reply, DNAT bool
}

// Ruleset is all of a host's filter rules.
type Ruleset struct {
	bases []*chain
	// configFile is what the nftables service loads, and configText its content.
	configFile, configText string
}

// readScript ends each part with a NUL. Plain iptables-save loads no kernel module for a table that is not in use.
// firewalld does not need the nft binary, and brings the same library for Python.
const readScript = `has() { command -v "$1" >/dev/null; }
if has iptables-save; then iptables-save; fi; printf '\0'
if has ip6tables-save; then ip6tables-save; fi; printf '\0'
if has nft; then
  nft --json list ruleset
elif has firewall-cmd; then
  /usr/bin/python3 -c 'import nftables; n = nftables.Nftables(); n.set_json_output(True)
print(n.cmd("list ruleset")[1], end="")' || true
fi; printf '\0'
if systemctl is-active --quiet nftables || systemctl is-enabled --quiet nftables 2>/dev/null; then
  for file in /etc/sysconfig/nftables.conf /etc/nftables.conf; do
    if [ -f "$file" ]; then printf '%s\n' "$file"; cat "$file"; break; fi
  done
fi`

// Read takes the rules of iptables and of nftables, as far as the host has those binaries.
func Read(ctx context.Context, host node.Node) (*Ruleset, error) {
	output, err := node.Script(ctx, host, readScript)
	if err != nil {
		return nil, fmt.Errorf("reading its firewall rules: %w", node.WithoutCommand(err))
	}
	return parse(output)
}

func parse(output string) (*Ruleset, error) {
	parts := strings.SplitN(output+"\x00\x00\x00", "\x00", 5)
	r := &Ruleset{bases: append(parseIptables(parts[0], "ip"), parseIptables(parts[1], "ip6")...)}
	r.configFile, r.configText, _ = strings.Cut(parts[3], "\n")
	native, err := parseNftables(parts[2])
	if err != nil {
		return nil, fmt.Errorf("reading what 'nft --json list ruleset' prints: %w", err)
	}
	for _, base := range native {
		// These are iptables' own, whose matches nft does not show, and which a rule from nft could make unreadable to it.
		isIptables := base.name == strings.ToUpper(string(base.hook)) && base.table.family != "inet"
		if !isIptables || !strings.Contains(parts[0], "(nf_tables)") {
			r.bases = append(r.bases, base)
		}
	}
	return r, nil
}

// Block is a chain that drops a packet.
type Block struct {
	// Certain is not set if a rule that is not understood may accept the packet first.
	Certain bool

	ruleset *Ruleset
	chain   *chain
	// zone is set for firewalld.
	zone string
}

// Blocks returns each chain that drops the packet. One is enough, whatever the others accept.
func (r *Ruleset) Blocks(p Packet) (blocks []Block) {
	for _, base := range r.bases {
		if base.hook != p.Hook || !base.table.sees(p) {
			continue
		}
		likely, possible := newEvaluation(p, no), newEvaluation(p, maybe)
		if likely.base(base) == dropped {
			blocks = append(blocks, Block{Certain: possible.base(base) == dropped, ruleset: r, chain: base, zone: likely.zone})
		}
	}
	return blocks
}
