package firewall

import (
	"net/netip"
	"strings"
)

// answer is whether a rule matches. The order makes min an "and", and max an "or".
type answer int

const (
	no answer = iota
	maybe
	yes
)

func answerOf(matches bool) answer {
	if matches {
		return yes
	}
	return no
}

func (a answer) notIf(negated bool) answer {
	if negated {
		return yes - a
	}
	return a
}

type match func(Packet) answer

func unknown(Packet) answer { return maybe }

// fate is a set of what may become of a packet in a chain.
type fate uint8

const (
	accepted fate = 1 << iota
	dropped
	returned
)

// rule ends in a fate, or leads to another chain. With neither, the packet goes on.
type rule struct {
	matches []match
	fate    fate
	target  string
	// isGoto is set if the packet does not come back from the target.
	isGoto bool
}

type table struct {
	// family is "ip", "ip6" or "inet".
	family, name string
	isIptables   bool
	chains       map[string]*chain
}

func (t *table) sees(p Packet) bool { return t.family == "inet" || (t.family == "ip") == p.To.Is4() }

type chain struct {
	table *table
	name  string
	// hook and policy are a base chain's.
	hook   Hook
	policy fate
	rules  []rule
}

// evaluation follows one packet through one table.
type evaluation struct {
	packet Packet
	// doubt is what a match that is not understood counts as.
	doubt answer
	known map[*chain]fate
	// zone is the first of firewalld's that the packet has entered.
	zone string
}

func newEvaluation(p Packet, doubt answer) *evaluation {
	return &evaluation{packet: p, doubt: doubt, known: map[*chain]fate{}}
}

func (e *evaluation) base(c *chain) fate {
	fates := e.chain(c)
	if fates&returned != 0 {
		return fates&^returned | c.policy
	}
	return fates
}

func (e *evaluation) chain(c *chain) fate {
	if fates, found := e.known[c]; found {
		return fates
	}
	zone, found := strings.CutPrefix(c.name, "filter_IN_")
	if found && e.zone == "" && !strings.HasPrefix(zone, "policy_") {
		e.zone = zone
	}
	// The kernel refuses a loop, so this only keeps damaged input from making one.
	e.known[c] = returned
	e.known[c] = e.rules(c)
	return e.known[c]
}

func (e *evaluation) rules(c *chain) (fates fate) {
	for _, r := range c.rules {
		matched := e.matches(r)
		if matched == no {
			continue
		}
		outcome, goesOn := r.fate, r.fate == 0
		if target := c.table.chains[r.target]; target != nil {
			outcome = e.chain(target)
			goesOn = !r.isGoto && outcome&returned != 0
			if !r.isGoto {
				outcome &^= returned
			}
		}
		fates |= outcome
		if matched == yes && !goesOn {
			return fates
		}
	}
	return fates | returned
}

func (e *evaluation) matches(r rule) answer {
	all := yes
	for _, m := range r.matches {
		all = min(all, m(e.packet))
	}
	if all == maybe {
		return e.doubt
	}
	return all
}

// ephemeralPort is where a connection comes from.
const ephemeralPort = 50000

func (p Packet) ports() (source, destination int) {
	if p.Reply {
		return p.Port, ephemeralPort
	}
	return ephemeralPort, p.Port
}

func (p Packet) state() string {
	if p.Reply {
		return "established"
	}
	return "new"
}

func linkMatches(link, pattern, wildcard string) bool {
	prefix, open := strings.CutSuffix(pattern, wildcard)
	return link == pattern || (open && link != "" && strings.HasPrefix(link, prefix))
}

func addressMatches(address netip.Addr, text string) answer {
	if single, err := netip.ParseAddr(text); err == nil {
		return answerOf(single == address)
	}
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return answerOf(prefix.Contains(address))
	}
	return maybe
}
