package firewall

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

var (
	iptablesFates = map[string]fate{"ACCEPT": accepted, "DROP": dropped, "REJECT": dropped, "RETURN": returned}
	quotedText    = regexp.MustCompile(`"(\\.|[^"\\])*"`)
)

// parseIptables returns the base chains of the filter table, from what iptables-save prints.
func parseIptables(saved, family string) (bases []*chain) {
	_, filter, _ := strings.Cut("\n"+saved, "\n*filter\n")
	filter, _, _ = strings.Cut(filter, "\nCOMMIT\n")
	t := &table{family: family, name: "filter", isIptables: true, chains: map[string]*chain{}}
	for line := range strings.Lines(filter) {
		words := strings.Fields(quotedText.ReplaceAllString(line, "text"))
		if len(words) < 2 {
			continue
		}
		// The cluster's own chains are not the host's firewall.
		name, declared := strings.CutPrefix(words[0], ":")
		if declared && !strings.HasPrefix(name, "KUBE-") && !strings.HasPrefix(name, protocol.ChainPrefix) {
			c := &chain{table: t, name: name, hook: Hook(strings.ToLower(name)), policy: iptablesFates[words[1]]}
			t.chains[name] = c
			if c.hook == Forward {
				// The pod network adds a chain at the end, which accepts its packets.
				c.policy = accepted
			}
			if words[1] != "-" {
				bases = append(bases, c)
			}
		} else if c := t.chains[words[1]]; c != nil && words[0] == "-A" {
			c.rules = append(c.rules, parseIptablesRule(words[2:]))
		}
	}
	return bases
}

func parseIptablesRule(words []string) (r rule) {
	for len(words) > 0 {
		negated := words[0] == "!" && len(words) > 1
		if negated {
			words = words[1:]
		}
		end := 1
		for end < len(words) && words[end] != "!" && !strings.HasPrefix(words[end], "-") {
			end++
		}
		option, value := words[0], strings.Join(words[1:end], " ")
		words = words[end:]
		switch option {
		case "-j", "-g":
			r.fate, r.target, r.isGoto = iptablesFates[value], value, option == "-g"
			return r
		case "--comment":
		case "-m":
			// Some of these match with no option at all.
			if !slices.Contains([]string{"addrtype", "comment", "conntrack", "multiport", "state", "tcp", "udp"}, value) {
				r.matches = append(r.matches, unknown)
			}
		default:
			r.matches = append(r.matches, func(p Packet) answer { return iptablesMatch(p, option, value).notIf(negated) })
		}
	}
	return r
}

func iptablesMatch(p Packet, option, value string) answer {
	sourcePort, destinationPort := p.ports()
	list := strings.Split(strings.ToLower(value), ",")
	switch option {
	case "-s":
		return addressMatches(p.From, value)
	case "-d":
		return addressMatches(p.To, value)
	case "-i":
		return answerOf(linkMatches(p.In, value, "+"))
	case "-o":
		return answerOf(linkMatches(p.Out, value, "+"))
	case "-p":
		return answerOf(value == p.Protocol)
	case "--sport", "--sports":
		return answerOf(inPortRanges(sourcePort, list))
	case "--dport", "--dports":
		return answerOf(inPortRanges(destinationPort, list))
	case "--state", "--ctstate":
		return answerOf(slices.Contains(list, p.state()) || (p.DNAT && slices.Contains(list, "dnat")))
	case "--dst-type":
		if p.Hook == Input {
			return answerOf(slices.Contains(list, "local"))
		}
	}
	return maybe
}

func inPortRanges(port int, ranges []string) bool {
	return slices.ContainsFunc(ranges, func(text string) bool {
		ends := strings.Split(text, ":")
		first, _ := strconv.Atoi(ends[0]) // iptables-save prints numbers.
		last, _ := strconv.Atoi(ends[len(ends)-1])
		return first <= port && port <= last
	})
}
