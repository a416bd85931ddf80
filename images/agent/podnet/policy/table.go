//go:build linux

package policy

import (
	"maps"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/protocol"
)

// NetworkPolicy has all of our chains in the mangle table. Packets are filtered in POSTROUTING: that is after
// Service addresses are translated in every mode of kube-proxy, and before any masquerading.
const preroutingChain = protocol.ChainPrefix + "HOLD-FROM"

// ruleset has the rules of chains, by their names.
type ruleset map[string][]netfilter.Rule

// policyTable changes one family's chains for NetworkPolicy, each time in one transaction.
type policyTable struct {
	family netfilter.Family
	// installed is nil until the kernel has been asked. What was read from the kernel is in iptables' own spelling.
	installed ruleset
	hooked    map[string]bool
}

var policyHooks = map[string]string{"PREROUTING": preroutingChain, "POSTROUTING": protocol.PolicyChain}

// load reads the chains from the kernel, unless they are known.
func (t *policyTable) load() error {
	if t.installed != nil {
		return nil
	}
	saved, err := t.family.Save("-t", "mangle")
	if err != nil {
		return err
	}
	t.installed, t.hooked = ruleset{}, map[string]bool{}
	for line := range strings.Lines(saved) {
		words := strings.SplitN(strings.TrimSpace(line), " ", 3)
		switch {
		case strings.Contains(line, protocol.GuardChainPrefix):
		case strings.HasPrefix(line, ":"+protocol.ChainPrefix):
			t.installed[words[0][1:]] = nil
		case words[0] != "-A" || len(words) < 3:
		case strings.HasPrefix(words[1], protocol.ChainPrefix):
			t.installed[words[1]] = append(t.installed[words[1]], netfilter.Rule(words[2]))
		case netfilter.Rule(words[2]) == jump(policyHooks[words[1]]):
			t.hooked[words[1]] = true
		}
	}
	return nil
}

// restore writes chains again that were flushed or deleted. That needs no API, which the same flush may have cut off.
// It goes by the chains' lengths, since iptables spells rules in its own way.
func (t *policyTable) restore() (lost bool, err error) {
	if t.installed == nil || !t.holding() {
		return false, nil
	}
	wanted, kernel := t.installed, policyTable{family: t.family}
	if err := kernel.load(); err != nil {
		return false, err
	}
	sameLength := func(a, b []netfilter.Rule) bool { return len(a) == len(b) }
	if kernel.holding() && maps.EqualFunc(kernel.installed, wanted, sameLength) {
		return false, nil
	}
	*t = kernel
	return true, t.install(wanted)
}

// install writes the chains that differ, and deletes those that are not wanted.
func (t *policyTable) install(wanted ruleset) error {
	if err := t.load(); err != nil {
		return err
	}
	script := t.script(wanted)
	if script == "" {
		return nil
	}
	if err := t.family.Restore("*mangle\n" + script + "COMMIT\n"); err != nil {
		t.installed = nil // The next change starts from what the kernel has.
		return err
	}
	t.installed = wanted
	for hook, name := range policyHooks {
		_, t.hooked[hook] = wanted[name]
	}
	return nil
}

func (t *policyTable) script(wanted ruleset) string {
	// Declaring a chain makes or empties it.
	var declarations, rules, deletions strings.Builder
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if old, has := t.installed[name]; has && slices.Equal(old, wanted[name]) {
			continue
		}
		declarations.WriteString(":" + name + " - [0:0]\n")
		for _, r := range wanted[name] {
			rules.WriteString("-A " + name + " " + string(r) + "\n")
		}
	}
	for hook, name := range policyHooks {
		if _, has := wanted[name]; has && !t.hooked[hook] {
			rules.WriteString("-A " + hook + " -j " + name + "\n")
		} else if !has && t.hooked[hook] {
			rules.WriteString("-D " + hook + " -j " + name + "\n")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.installed)) {
		if _, has := wanted[name]; !has {
			declarations.WriteString(":" + name + " - [0:0]\n")
			deletions.WriteString("-X " + name + "\n")
		}
	}
	return declarations.String() + rules.String() + deletions.String()
}
