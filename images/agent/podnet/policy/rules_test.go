//go:build linux

package policy

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/protocol"
)

// firewall runs packets through a ruleset as the kernel would.
type firewall map[string][]step

// step is a rule. Its target is a chain, a verdict or MARK.
type step struct {
	tests       []func(p packet, mark uint64) bool
	target      string
	value, mask uint64
}

func parseFirewall(t *testing.T, chains ruleset) firewall {
	parsed := firewall{}
	for name, rules := range chains {
		if name == preroutingChain || name == holdToChain {
			continue
		}
		for _, r := range rules {
			// The packets are new, and forwarded.
			if !strings.Contains(string(r), "conntrack") && !strings.Contains(string(r), "addrtype") {
				parsed[name] = append(parsed[name], parseRule(t, r))
			}
		}
	}
	return parsed
}

func parseRule(t *testing.T, r netfilter.Rule) (s step) {
	pair := func(text, separator string) (uint64, uint64) {
		first, second, _ := strings.Cut(text, separator)
		return must(strconv.ParseUint(first, 0, 32)), must(strconv.ParseUint(second, 0, 32))
	}
	for words := range slices.Chunk(strings.Fields(strings.ReplaceAll(string(r), "! ", "!")), 2) {
		flag, negated := strings.CutPrefix(words[0], "!")
		test := func(packet, uint64) bool { return true }
		switch value := words[1]; flag {
		case "-s", "-d":
			prefix, err := netip.ParsePrefix(value)
			if err != nil {
				address := netip.MustParseAddr(value)
				prefix = netip.PrefixFrom(address, address.BitLen())
			}
			test = func(p packet, _ uint64) bool {
				return (flag == "-s" && prefix.Contains(p.from)) || (flag == "-d" && prefix.Contains(p.to))
			}
		case "-p":
			test = func(p packet, _ uint64) bool { return strings.EqualFold(string(p.protocol), value) }
		case "--dport":
			first, last := pair(value, ":")
			test = func(p packet, _ uint64) bool { return first <= uint64(p.port) && uint64(p.port) <= last }
		case "--mark":
			wanted, mask := pair(value, "/")
			test = func(_ packet, mark uint64) bool { return mark&mask == wanted }
		case "--set-xmark":
			s.value, s.mask = pair(value, "/")
		case "-j":
			s.target = value
		case "-m":
		default:
			t.Fatalf("%s: unknown flag", r)
		}
		s.tests = append(s.tests, func(p packet, mark uint64) bool { return test(p, mark) != negated })
	}
	return s
}

func (f firewall) drops(chain string, p packet, mark *uint64) bool {
	for _, s := range f[chain] {
		switch {
		case slices.ContainsFunc(s.tests, func(test func(packet, uint64) bool) bool { return !test(p, *mark) }):
		case s.target == "RETURN":
			return false
		case s.target == "MARK":
			*mark = *mark&^s.mask ^ s.value
		case s.target == "DROP" || f.drops(s.target, p, mark):
			return true
		}
	}
	return false
}

func (c cache) rulesFor(f netfilter.Family) ruleset {
	return policyRules(f, testSubnets, thisNode, c.policies, c.endpoints(nil), nil)
}

func TestRulesAgreeWithTheAPIsSemantics(t *testing.T) {
	var allowed, denied int
	for seed := range uint64(80) {
		m := randomModel(seed, 7, 1+int(seed%6), 3)
		c := m.cache(t)
		four, six := parseFirewall(t, c.rulesFor(netfilter.IPv4)), parseFirewall(t, c.rulesFor(netfilter.IPv6))
		for i, p := range m.packets(corev1.ProtocolTCP, corev1.ProtocolUDP) {
			rules := six
			if p.from.Is4() {
				rules = four
			}
			// Others' bits of the mark must stay, and ours must not count if something else has set them.
			const others = 0x4000
			mark := uint64(others | i%4<<4)
			got, want := !rules.drops(protocol.PolicyChain, p, &mark), m.allows(p)
			if got != want || (got && mark != others) {
				t.Fatalf("seed %d: %v passes: %v, want %v, with mark %#x\n%s",
					seed, p, got, want, mark, must(json.Marshal(m.policies)))
			}
			if want {
				allowed++
			} else {
				denied++
			}
		}
	}
	if min(allowed, denied) < max(allowed, denied)/5 {
		t.Errorf("the models hardly test one of the verdicts: %d allowed, %d denied", allowed, denied)
	}
}

func (r ruleset) size() (lines int) {
	for _, rules := range r {
		lines += 1 + len(rules)
	}
	return lines
}

func TestRulesGrowInLineWithPodsAndPolicies(t *testing.T) {
	for name, build := range map[string]func(scale int) model{
		"a policy for each pod and port": func(scale int) model { return policyPerPod(scale, 2*scale) },
		"random selectors":               func(scale int) model { return randomModel(1, scale, 2*scale, scale/4) },
	} {
		small := build(50).cache(t).rulesFor(netfilter.IPv4).size()
		large := build(250).cache(t).rulesFor(netfilter.IPv4).size()
		t.Logf("%s: %d lines, and %d for five times as much", name, small, large)
		if large > 6*small {
			t.Errorf("%s: the rules grow too fast", name)
		}
	}
}

func TestABlockThatCannotBeReadAllowsNothing(t *testing.T) {
	c := compiler{family: netfilter.IPv4}
	for _, block := range []ipBlock{{CIDR: "010.0.0.0/8"}, {CIDR: "10.0.0.0/8", Except: []string{"10.0.0.01/32"}}} {
		if rules := c.allowBlock(ingress, block); rules != nil {
			t.Errorf("%v: got %q", block, rules)
		}
	}
}

func TestWhatANodePublishesCountsAboveItsPodsStatuses(t *testing.T) {
	m := model{pods: []corev1.Pod{testPod(1, "a", nil), testPod(3, "a", nil), testPod(5, "a", nil), testPod(7, "a", nil)}}
	m.pods[3].Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "static"}
	for i := range m.pods {
		m.pods[i].Status.PodIPs = m.pods[i].Status.PodIPs[:1]
	}
	c := m.cache(t)
	c.addresses = []apiConfigMap{{Data: map[string]string{
		"there": `{"10.244.1.2": "pod-3", "10.244.1.9": "static"}`,
		"gone":  `{"10.244.1.4": "pod-1"}`,
	}}}
	var got []string
	for _, e := range c.endpoints(c.published()) {
		got = append(got, fmt.Sprint(e.UID(), " ", e.address))
	}
	if want := []string{"pod-3 10.244.1.2", "pod-5 10.244.1.4", "pod-7 10.244.1.9"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
