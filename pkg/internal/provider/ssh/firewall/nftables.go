package firewall

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// These are the parts of libnftables-json(5) that decide a packet's fate.

type nftObject struct {
	Family string `json:"family"`
	Table  string `json:"table"`
	Name   string `json:"name"`

	Hook   Hook   `json:"hook"`
	Policy string `json:"policy"`

	Chain      string                       `json:"chain"`
	Statements []map[string]json.RawMessage `json:"expr"`

	Elements []nftValue `json:"elem"`
}

// nftValue is a constant, or an expression that takes a value from the packet.
type nftValue struct {
	// text has a string or a number.
	text string
	list []nftValue
	raw  json.RawMessage

	Set     *nftValue `json:"set"`
	Range   *nftValue `json:"range"`
	Element *struct {
		Value nftValue `json:"val"`
	} `json:"elem"`
	Prefix *struct {
		Address string `json:"addr"`
		Length  int    `json:"len"`
	} `json:"prefix"`

	Payload struct{ Protocol, Field string } `json:"payload"`
	Meta    struct{ Key string }             `json:"meta"`
	CT      struct{ Key string }             `json:"ct"`
}

// UnmarshalJSON leaves a value of another shape empty, and such a value is not understood.
func (v *nftValue) UnmarshalJSON(data []byte) error {
	type fields nftValue
	switch data[0] {
	case '{':
		_ = json.Unmarshal(data, (*fields)(v))
		v.raw = slices.Clone(data)
	case '[':
		return json.Unmarshal(data, &v.list)
	case '"':
		return json.Unmarshal(data, &v.text)
	default:
		v.text = string(data)
	}
	return nil
}

// nftTable is a table with its named sets and maps.
type nftTable struct {
	*table
	sets map[string][]nftValue
}

func parseNftables(listing string) (bases []*chain, err error) {
	var ruleset struct {
		Objects []struct{ Chain, Rule, Set, Map *nftObject } `json:"nftables"`
	}
	if err := json.Unmarshal([]byte(cmp.Or(listing, "{}")), &ruleset); err != nil {
		return nil, err
	}
	tables := map[[2]string]nftTable{}
	tableOf := func(o *nftObject) nftTable {
		key := [2]string{o.Family, o.Table}
		if _, known := tables[key]; !known {
			tables[key] = nftTable{&table{family: o.Family, name: o.Table, chains: map[string]*chain{}}, map[string][]nftValue{}}
		}
		return tables[key]
	}
	for _, object := range ruleset.Objects {
		if set := cmp.Or(object.Set, object.Map); set != nil {
			tableOf(set).sets["@"+set.Name] = set.Elements
		}
		o := object.Chain
		if o != nil && slices.Contains([]string{"ip", "ip6", "inet"}, o.Family) && o.Table != "kube-proxy" {
			c := &chain{table: tableOf(o).table, name: o.Name, hook: o.Hook, policy: cmp.Or(nftFates[o.Policy], accepted)}
			c.table.chains[c.name] = c
			if c.hook != "" {
				bases = append(bases, c)
			}
		}
	}
	for _, object := range ruleset.Objects {
		if o := object.Rule; o != nil {
			if t := tableOf(o); t.chains[o.Chain] != nil {
				t.chains[o.Chain].rules = append(t.chains[o.Chain].rules, t.rules(o.Statements, nil)...)
			}
		}
	}
	return bases, nil
}

var nftFates = map[string]fate{"accept": accepted, "drop": dropped, "reject": dropped, "return": returned}

// rules makes one rule of the statements, or one for each entry of a verdict map.
func (t nftTable) rules(statements []map[string]json.RawMessage, matches []match) []rule {
	for _, statement := range statements {
		for kind, data := range statement {
			var fields struct {
				Op, Target             string
				Left, Right, Key, Data nftValue
			}
			_ = json.Unmarshal(data, &fields) // Other statements have other shapes.
			switch kind {
			case "accept", "drop", "reject", "return", "jump", "goto":
				return []rule{{matches: matches, fate: nftFates[kind], target: fields.Target, isGoto: kind == "goto"}}
			case "vmap":
				return t.verdictMap(fields.Key, fields.Data, matches)
			case "match":
				matches = append(matches, t.match(fields.Op, fields.Left, fields.Right))
			case "counter", "log":
			default:
				matches = append(matches, unknown)
			}
		}
	}
	return nil
}

func (t nftTable) verdictMap(key, entries nftValue, matches []match) (rules []rule) {
	for _, entry := range t.members(entries) {
		var verdict map[string]json.RawMessage
		if len(entry.list) == 2 && json.Unmarshal(entry.list[1].raw, &verdict) == nil {
			own := append(slices.Clone(matches), t.match("==", key, entry.list[0]))
			rules = append(rules, t.rules([]map[string]json.RawMessage{verdict}, own)...)
		}
	}
	return rules
}

// members returns those of a set, or a single value as one.
func (t nftTable) members(v nftValue) []nftValue {
	if named, found := t.sets[v.text]; found {
		return named
	}
	switch {
	case v.Set != nil:
		return t.members(*v.Set)
	case v.list != nil:
		return v.list
	}
	return []nftValue{v}
}

func (t nftTable) match(operator string, left, right nftValue) match {
	members := t.members(right)
	return func(p Packet) answer {
		has, applies := left.in(p)
		if applies != yes || !slices.Contains([]string{"==", "!=", "in"}, operator) {
			return min(applies, maybe)
		}
		found := no
		for _, member := range members {
			found = max(found, member.includes(has))
		}
		return found.notIf(operator == "!=")
	}
}

// in returns what an expression is in a packet. A packet of another protocol lacks the field, and matches neither way.
func (v nftValue) in(p Packet) (value string, applies answer) {
	sourcePort, destinationPort := p.ports()
	network, version, status := "ip6", "ipv6", "confirmed"
	if p.To.Is4() {
		network, version = "ip", "ipv4"
	}
	if p.DNAT {
		status = "dnat"
	}
	if header := v.Payload.Protocol; !slices.Contains([]string{"", "ether", "th", network, p.Protocol}, header) {
		return "", no
	}
	value, known := map[string]string{
		"payload saddr": p.From.String(), "payload daddr": p.To.String(),
		"payload protocol": p.Protocol, "payload nexthdr": p.Protocol,
		"payload sport": strconv.Itoa(sourcePort), "payload dport": strconv.Itoa(destinationPort),
		"meta iif": p.In, "meta iifname": p.In, "meta oif": p.Out, "meta oifname": p.Out,
		"meta l4proto": p.Protocol, "meta nfproto": version, "meta protocol": network, "meta pkttype": "host",
		"ct state": p.state(), "ct status": status,
	}[v.name()]
	if !known || v.Payload.Protocol == "ether" {
		return "", maybe
	}
	return value, yes
}

func (v nftValue) name() string {
	switch {
	case v.Meta.Key != "":
		return "meta " + v.Meta.Key
	case v.CT.Key != "":
		return "ct " + v.CT.Key
	}
	return "payload " + v.Payload.Field
}

// protocolNumbers are what nft prints on a host that has no /etc/protocols.
var protocolNumbers = map[string]string{"tcp": "6", "udp": "17"}

// includes reports whether a constant is a value, or covers it.
func (v nftValue) includes(value string) answer {
	switch {
	case v.Element != nil:
		return v.Element.Value.includes(value)
	case v.Prefix != nil:
		address, _ := netip.ParseAddr(value) // What is no address is in no prefix.
		return addressMatches(address, v.Prefix.Address+"/"+strconv.Itoa(v.Prefix.Length))
	case v.Range != nil && len(v.Range.list) == 2:
		return answerOf(compareValues(v.Range.list[0].text, value) <= 0 && compareValues(value, v.Range.list[1].text) <= 0)
	case v.text == "" || strings.HasPrefix(v.text, "@"):
		return maybe
	}
	return answerOf(linkMatches(value, v.text, "*") || protocolNumbers[value] == v.text)
}

// compareValues takes two addresses, or two numbers.
func compareValues(a, b string) int {
	addressA, _ := netip.ParseAddr(a)
	addressB, _ := netip.ParseAddr(b)
	numberA, _ := strconv.Atoi(a)
	numberB, _ := strconv.Atoi(b)
	return cmp.Or(addressA.Compare(addressB), numberA-numberB)
}
