//go:build linux

package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"syscall"

	"github.com/kindlike/kindlike/images/agent/cni"
	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/protocol"
)

// A pod has its link before anything can know which policies select it. So while the cluster may have policies,
// a link carries no new connections until it is admitted by name. The name is random, so a pod that reuses an address
// does not inherit the admission, and the rules hold new pods back with no agent running.
const holdToChain = protocol.ChainPrefix + "HOLD-TO"

// podLinkName matches the names that the ptp plugin gives.
var podLinkName = regexp.MustCompile("^" + cni.LinkPrefix + "[0-9a-f]{8}$")

// holdRules let only the admitted links carry new connections. POSTROUTING cannot tell where a packet came in.
func holdRules(f netfilter.Family, subnets []netip.Prefix, admitted []string) ruleset {
	// Neighbour discovery is untracked.
	from := []netfilter.Rule{
		"-m conntrack --ctstate RELATED,ESTABLISHED,UNTRACKED -j RETURN",
		"! -i " + cni.LinkPrefix + "+ -j RETURN",
	}
	to := []netfilter.Rule{"! -o " + cni.LinkPrefix + "+ -j RETURN"}
	for _, link := range admitted {
		from = append(from, netfilter.Rulef("-i %s -j RETURN", link))
		to = append(to, netfilter.Rulef("-o %s -j RETURN", link))
	}
	for _, subnet := range f.Only(subnets) {
		from = append(from, netfilter.Rulef("-s %s -j DROP", subnet))
		to = append(to, netfilter.Rulef("-d %s -j DROP", subnet))
	}
	return ruleset{preroutingChain: from, holdToChain: to, protocol.PolicyChain: {
		"-m conntrack --ctstate RELATED,ESTABLISHED -j RETURN",
		// A node may always reach its own pods, as the kubelet's probes must.
		"-m addrtype --src-type LOCAL -j RETURN",
		jump(holdToChain),
	}}
}

// holding reports whether the table holds back new links.
func (t *policyTable) holding() bool { return t.hooked["PREROUTING"] && t.hooked["POSTROUTING"] }

// admits reports whether the table lets a link carry new connections.
func (t *policyTable) admits(link string) bool {
	return !t.holding() || slices.Contains(t.installed[preroutingChain], netfilter.Rulef("-i %s -j RETURN", link))
}

// holdNewLinks holds back the pods that start from now on, and changes nothing for those that run.
func (t *policyTable) holdNewLinks(subnets []netip.Prefix) error {
	if err := t.load(); err != nil || t.holding() {
		return err
	}
	links, err := cni.VethLinks()
	if err != nil {
		return err
	}
	return t.install(holdRules(t.family, subnets, links))
}

func policyTables(subnets []netip.Prefix) (tables []*policyTable) {
	for _, f := range []netfilter.Family{netfilter.IPv4, netfilter.IPv6} {
		if len(f.Only(subnets)) > 0 {
			tables = append(tables, &policyTable{family: f})
		}
	}
	return tables
}

// HoldNewPods holds back the pods that start from now on, unless the network pod is running.
func HoldNewPods(subnets []netip.Prefix) error {
	unlock, err := lockPolicyTables(syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unlock()
	for _, table := range policyTables(subnets) {
		err = errors.Join(err, table.holdNewLinks(subnets))
	}
	return err
}

// lockPolicyTables gives the chains one writer.
func lockPolicyTables(flags int) (unlock func(), err error) {
	if err := os.MkdirAll(cni.IPAMDir, 0o755); err != nil {
		return nil, err
	}
	dir, err := os.Open(cni.IPAMDir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|flags); err != nil {
		dir.Close()
		return nil, fmt.Errorf("locking %s: %w", cni.IPAMDir, err)
	}
	return func() { dir.Close() }, nil
}
