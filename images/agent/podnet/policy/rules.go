//go:build linux

package policy

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// Policies are not expanded into pairs of pods. Each label that they mention gets one chain, which lists the pods
// that have it, and each selector becomes a few jumps to those chains. So there are about as many rules as there are
// labels on pods plus terms in policies, and no binary or kernel module is needed beyond iptables.
//
// Chains answer through two bits of the packet's mark, which are cleared before the packet leaves.
const (
	setMatched   netfilter.Rule = "-j MARK --set-xmark 0x10/0x10"
	clearMatched netfilter.Rule = "-j MARK --set-xmark 0x0/0x10"
	ifMatched    netfilter.Rule = "-m mark --mark 0x10/0x10"
	ifUnmatched  netfilter.Rule = "-m mark --mark 0x0/0x10"
	setAllowed   netfilter.Rule = "-j MARK --set-xmark 0x20/0x20"
	clearAllowed netfilter.Rule = "-j MARK --set-xmark 0x0/0x20"
	ifNotAllowed netfilter.Rule = "-m mark --mark 0x0/0x20"
	clearMarks   netfilter.Rule = "-j MARK --set-xmark 0x0/0x30"
)

// direction is ingress or egress, as seen from the pod that a policy selects.
type direction struct {
	policyType, chain string
	// podFlag and peerFlag are iptables' flags for the two ends.
	podFlag, peerFlag string
}

var (
	ingress = direction{"Ingress", protocol.ChainPrefix + "INGRESS", "-d", "-s"}
	egress  = direction{"Egress", protocol.ChainPrefix + "EGRESS", "-s", "-d"}
)

// endpoint is a pod at one of its addresses.
type endpoint struct {
	*apiPod
	address         netip.Addr
	namespaceLabels map[string]string
}

// candidates are the pods that a selector chooses from, at one end of a packet.
type candidates struct {
	name, flag string
	endpoints  []endpoint
}

// compiler turns policies into one family's chains on one node.
type compiler struct {
	family     netfilter.Family
	all, local []endpoint
	chains     ruleset
}

// policyRules returns the chains that enforce the policies on a node's pods, and hold back all links but the admitted.
func policyRules(
	f netfilter.Family, subnets []netip.Prefix, node string,
	policies []networkPolicy, endpoints []endpoint, admitted []string,
) ruleset {
	c := compiler{family: f, chains: holdRules(f, subnets, admitted)}
	for _, e := range endpoints {
		if !f.Has(e.address) {
			continue
		}
		c.all = append(c.all, e)
		if e.Spec.NodeName == node {
			c.local = append(c.local, e)
		}
	}
	for _, d := range []direction{egress, ingress} {
		c.chains[d.chain] = c.isolate(d, policies)
		c.chains[protocol.PolicyChain] = append(c.chains[protocol.PolicyChain], jump(d.chain))
	}
	c.chains[protocol.PolicyChain] = append(c.chains[protocol.PolicyChain], clearMarks)
	return c.chains
}

// isolate sends the packets of each pod that a policy selects to the chain of its namespace.
func (c *compiler) isolate(d direction, policies []networkPolicy) (rules []netfilter.Rule) {
	isolated := map[netip.Addr]bool{}
	byNamespace := map[string][]networkPolicy{}
	for _, policy := range policies {
		if !slices.Contains(policy.Spec.PolicyTypes, d.policyType) {
			continue
		}
		namespace := policy.Metadata.Namespace
		used := false
		for _, e := range c.local {
			if e.Metadata.Namespace == namespace && policy.Spec.PodSelector.matches(e.Metadata.Labels) {
				isolated[e.address] = true
				used = true
			}
		}
		if used {
			byNamespace[namespace] = append(byNamespace[namespace], policy)
		}
	}
	for namespace, used := range byNamespace {
		c.chains[chainName(d.chain, namespace)] = c.namespaceRules(d, used)
	}
	for _, e := range c.local {
		if isolated[e.address] {
			// A pod cannot cut itself off from itself, even by way of a Service.
			target := chainName(d.chain, e.Metadata.Namespace)
			rules = append(rules, netfilter.Rulef("%s %s ! %s %[2]s -j %[4]s", d.podFlag, e.address, d.peerFlag, target))
		}
	}
	return rules
}

// namespaceRules drop what none of a namespace's policies allows.
func (c *compiler) namespaceRules(d direction, policies []networkPolicy) []netfilter.Rule {
	// Policies with equal selectors share a chain, so that a packet is tested against the selector once.
	bySelector := map[string][]netfilter.Rule{}
	for _, policy := range policies {
		key := fmt.Sprintf("%q", policy.Spec.PodSelector.requirements())
		for _, r := range policy.rules(d) {
			if _, begun := bySelector[key]; !begun {
				bySelector[key] = c.requirePodLabels(candidates{"local", d.podFlag, c.local}, policy.Spec.PodSelector)
			}
			bySelector[key] = append(bySelector[key], c.call(c.allow(d, policy.Metadata.Namespace, r)))
		}
	}
	rules := []netfilter.Rule{clearAllowed}
	for _, key := range slices.Sorted(maps.Keys(bySelector)) {
		rules = append(rules, ifNotAllowed+" "+c.call(bySelector[key]))
	}
	return append(rules, ifNotAllowed+" -j DROP")
}

// allow marks the packets that one rule of a policy allows. An empty list of ports or of peers allows all.
func (c *compiler) allow(d direction, namespace string, r policyRule) (rules []netfilter.Rule) {
	if len(r.Ports) > 0 {
		var tests []netfilter.Rule
		for _, port := range r.Ports {
			tests = append(tests, c.matchPort(port))
		}
		rules = require(tests, ifUnmatched)
	}
	peers := slices.Concat(r.From, r.To)
	if len(peers) == 0 {
		return append(rules, setAllowed)
	}
	for _, peer := range peers {
		rules = append(rules, c.call(c.allowPeer(d, namespace, peer)))
	}
	return rules
}

func (c *compiler) matchPort(port policyPort) netfilter.Rule {
	protocol := strings.ToLower(port.Protocol)
	if port.Port == (numberOrName{}) {
		return netfilter.Rulef("-p %s %s", protocol, setMatched)
	}
	if first := port.Port.number; port.Port.name == "" {
		return netfilter.Rulef("-p %s --dport %d:%d %s", protocol, first, max(first, port.EndPort), setMatched)
	}
	// A name means whatever the receiving pod says that it does.
	return c.callShared(chainName("port", protocol, port.Port.name), func() (rules []netfilter.Rule) {
		for _, e := range c.all {
			if number, has := e.namedPort(port.Port.name, port.Protocol); has {
				rules = append(rules, netfilter.Rulef("-d %s -p %s --dport %d:%[3]d %s", e.address, protocol, number, setMatched))
			}
		}
		return rules
	})
}

func (c *compiler) allowPeer(d direction, namespace string, peer policyPeer) (rules []netfilter.Rule) {
	if peer.IPBlock != nil {
		return c.allowBlock(d, *peer.IPBlock)
	}
	pods := candidates{"all", d.peerFlag, c.all}
	if peer.NamespaceSelector == nil {
		inNamespace := func(e endpoint) bool { return e.Metadata.Namespace == namespace }
		rules = require([]netfilter.Rule{c.matchPods(pods, inNamespace, "namespace", namespace)}, ifUnmatched)
	} else {
		// An address that is no pod's would pass a selector that is empty, or that only excludes.
		inKnownNamespace := func(e endpoint) bool { return e.namespaceLabels != nil }
		rules = require([]netfilter.Rule{c.matchPods(pods, inKnownNamespace, "any")}, ifUnmatched)
		labelsOf := func(e endpoint) map[string]string { return e.namespaceLabels }
		rules = append(rules, c.requireLabels(pods, *peer.NamespaceSelector, "namespace label", labelsOf)...)
	}
	if peer.PodSelector != nil {
		rules = append(rules, c.requirePodLabels(pods, *peer.PodSelector)...)
	}
	return append(rules, setAllowed)
}

// allowBlock allows nothing if it cannot read the block.
func (c *compiler) allowBlock(d direction, block ipBlock) (rules []netfilter.Rule) {
	var prefixes []netip.Prefix
	for _, text := range append([]string{block.CIDR}, block.Except...) {
		if system.AppendPrefixes(&prefixes)(text) != nil {
			return nil
		}
	}
	if !c.family.Has(prefixes[0].Addr()) {
		return nil
	}
	for _, except := range c.family.Only(prefixes[1:]) {
		rules = append(rules, netfilter.Rulef("%s %s -j RETURN", d.peerFlag, except))
	}
	return append(rules, netfilter.Rulef("%s %s %s", d.peerFlag, prefixes[0], setAllowed))
}

func (c *compiler) requirePodLabels(pods candidates, selector labelSelector) []netfilter.Rule {
	return c.requireLabels(pods, selector, "pod label", func(e endpoint) map[string]string { return e.Metadata.Labels })
}

// requireLabels leaves the chain unless the packet's pod meets each of the selector's requirements.
func (c *compiler) requireLabels(
	pods candidates, selector labelSelector, kind string, labelsOf func(endpoint) map[string]string,
) (rules []netfilter.Rule) {
	for _, r := range selector.requirements() {
		var tests []netfilter.Rule
		switch r.Operator {
		case "Exists", "DoesNotExist":
			tests = append(tests, c.matchPods(pods, func(e endpoint) bool {
				_, has := labelsOf(e)[r.Key]
				return has
			}, kind, r.Key))
		case "In", "NotIn":
			for _, wanted := range r.Values {
				tests = append(tests, c.matchPods(pods, func(e endpoint) bool {
					value, has := labelsOf(e)[r.Key]
					return has && value == wanted
				}, kind, r.Key, wanted))
			}
		}
		leaveIf := ifUnmatched
		if r.Operator == "NotIn" || r.Operator == "DoesNotExist" {
			leaveIf = ifMatched
		}
		rules = append(rules, require(tests, leaveIf)...)
	}
	return rules
}

// require runs tests that each may mark the packet as matched, and then leaves the chain on a condition.
func require(tests []netfilter.Rule, leaveIf netfilter.Rule) []netfilter.Rule {
	return slices.Concat([]netfilter.Rule{clearMatched}, tests, []netfilter.Rule{leaveIf + " -j RETURN"})
}

// matchPods marks the packets of the pods that have a property, which the key names.
func (c *compiler) matchPods(pods candidates, has func(endpoint) bool, key ...string) netfilter.Rule {
	return c.callShared(chainName(append([]string{pods.name, pods.flag}, key...)...), func() (rules []netfilter.Rule) {
		for _, e := range pods.endpoints {
			if has(e) {
				rules = append(rules, netfilter.Rulef("%s %s %s", pods.flag, e.address, setMatched))
			}
		}
		return rules
	})
}

// callShared jumps to a list of pods. Its name stays as pods come and go, so its callers need no change.
func (c *compiler) callShared(name string, build func() []netfilter.Rule) netfilter.Rule {
	if _, built := c.chains[name]; !built {
		c.chains[name] = build()
	}
	return jump(name)
}

// call jumps to a chain of the rules. Equal rules share one.
func (c *compiler) call(rules []netfilter.Rule) netfilter.Rule {
	name := chainName(fmt.Sprintf("%q", rules))
	c.chains[name] = rules
	return jump(name)
}

func jump(name string) netfilter.Rule { return netfilter.Rule("-j " + name) }

// chainName is a hash, which fits iptables' 28 characters and keeps users' text out of the rules.
func chainName(key ...string) string {
	hash := sha256.Sum256(fmt.Appendf(nil, "%q", key))
	return protocol.ChainPrefix + base32.StdEncoding.EncodeToString(hash[:10])
}
