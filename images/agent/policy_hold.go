//go:build linux

package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

// A pod has its link before anything can know which policies select it. So while the cluster may have policies,
// a link carries no new connections until it is admitted by name. The name is random, so a pod that reuses an address
// does not inherit the admission, and the rules hold new pods back with no agent running.
const (
	holdToChain = "KINDLIKE-HOLD-TO"
	linkPrefix  = "veth"
)

// podLinkName matches the names that the ptp plugin gives.
var podLinkName = regexp.MustCompile("^" + linkPrefix + "[0-9a-f]{8}$")

// holdRules let only the admitted links carry new connections. POSTROUTING cannot tell where a packet came in.
func holdRules(f family, subnets []netip.Prefix, admitted []string) ruleset {
	// Neighbour discovery is untracked.
	from := []rule{"-m conntrack --ctstate RELATED,ESTABLISHED,UNTRACKED -j RETURN", "! -i " + linkPrefix + "+ -j RETURN"}
	to := []rule{"! -o " + linkPrefix + "+ -j RETURN"}
	for _, link := range admitted {
		from = append(from, rulef("-i %s -j RETURN", link))
		to = append(to, rulef("-o %s -j RETURN", link))
	}
	for _, subnet := range f.only(subnets) {
		from = append(from, rulef("-s %s -j DROP", subnet))
		to = append(to, rulef("-d %s -j DROP", subnet))
	}
	return ruleset{preroutingChain: from, holdToChain: to, postroutingChain: {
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
	return !t.holding() || slices.Contains(t.installed[preroutingChain], rulef("-i %s -j RETURN", link))
}

// holdNewLinks holds back the pods that start from now on, and changes nothing for those that run.
func (t *policyTable) holdNewLinks(subnets []netip.Prefix) error {
	if err := t.load(); err != nil || t.holding() {
		return err
	}
	links, err := vethLinks()
	if err != nil {
		return err
	}
	return t.install(holdRules(t.family, subnets, links))
}

// vethLinks lists the links that the hold applies to.
func vethLinks() (names []string, err error) {
	devices, err := net.Interfaces()
	for _, device := range devices {
		if strings.HasPrefix(device.Name, linkPrefix) {
			names = append(names, device.Name)
		}
	}
	slices.Sort(names)
	return names, err
}

func policyTables(subnets []netip.Prefix) (tables []*policyTable) {
	for _, f := range []family{ipv4, ipv6} {
		if len(f.only(subnets)) > 0 {
			tables = append(tables, &policyTable{family: f})
		}
	}
	return tables
}

// holdPods holds new pods back until the network pod has asked the API, since a policy may have come while the node was away.
func (n podNetwork) holdPods() error {
	if !n.HoldPods {
		return nil
	}
	unlock, err := lockPolicyTables(syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		// The network pod is running.
		return nil
	}
	if err != nil {
		return err
	}
	defer unlock()
	for _, table := range policyTables(n.PodSubnets) {
		err = errors.Join(err, table.holdNewLinks(n.PodSubnets))
	}
	return err
}

// lockPolicyTables gives the chains one writer.
func lockPolicyTables(flags int) (unlock func(), err error) {
	if err := os.MkdirAll(ipamDir, 0o755); err != nil {
		return nil, err
	}
	dir, err := os.Open(ipamDir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|flags); err != nil {
		dir.Close()
		return nil, fmt.Errorf("locking %s: %w", ipamDir, err)
	}
	return func() { dir.Close() }, nil
}
