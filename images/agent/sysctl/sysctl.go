//go:build linux

// Package sysctl snapshots the kernel settings that a cluster changes on a host, and restores them.
package sysctl

import (
	"cmp"
	"fmt"
	"log"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/system"
)

// Tree is a directory with kernel settings, which are named by their paths below it.
type Tree string

// Kernel has the real settings.
const Kernel Tree = "/proc/sys"

// Names of settings.
const (
	ForwardIPv4     = "net/ipv4/ip_forward"
	ForwardIPv6     = "net/ipv6/conf/all/forwarding"
	acceptRedirects = "net/ipv4/conf/all/accept_redirects"
	acceptRA        = "net/ipv6/conf/*/accept_ra"
)

// kernelSetting is a kernel setting that a cluster changes.
type kernelSetting struct {
	// pattern has a "*" for every link.
	pattern string
	// ours is the value that the cluster leaves. Any other is the administrator's. Empty means that it varies.
	ours string
	// initial is the value with which a module that is not loaded yet brings the setting.
	initial string
}

var (
	// commonSysctls are set by us, the kubelet and kube-proxy.
	commonSysctls = []kernelSetting{
		{ForwardIPv4, "1", ""},
		{"net/ipv4/conf/all/route_localnet", "1", ""},
		{"vm/overcommit_memory", "1", ""},
		{"vm/panic_on_oom", "0", ""},
		{"kernel/panic", "10", ""},
		{"kernel/panic_on_oops", "1", ""},
		{"kernel/keys/root_maxkeys", "1000000", ""},
		{"kernel/keys/root_maxbytes", "25000000", ""},
		{"net/netfilter/nf_conntrack_tcp_timeout_established", "", "432000"},
		{"net/netfilter/nf_conntrack_tcp_timeout_close_wait", "", "60"},
		{"net/netfilter/nf_conntrack_tcp_be_liberal", "1", "0"},
	}
	ipvsSysctls = []kernelSetting{
		{"net/ipv4/vs/conntrack", "1", "0"},
		{"net/ipv4/vs/conn_reuse_mode", "0", "1"},
		{"net/ipv4/vs/expire_nodest_conn", "1", "0"},
		{"net/ipv4/vs/expire_quiescent_template", "1", "0"},
		{"net/ipv4/conf/all/arp_ignore", "1", ""},
		{"net/ipv4/conf/all/arp_announce", "2", ""},
	}
	// supervisorSysctls are set by both k0s and k3s.
	supervisorSysctls = []kernelSetting{
		{"net/ipv4/conf/default/forwarding", "1", ""},
		{"net/bridge/bridge-nf-call-iptables", "1", ""},
		{"net/bridge/bridge-nf-call-ip6tables", "1", ""},
	}
	k3sSysctls = []kernelSetting{
		{"net/netfilter/nf_conntrack_max", "", ""},
		{"net/core/devconf_inherit_init_net", "1", ""},
	}
	// ipv4SideEffects are set by the kernel when forwarding is turned on.
	ipv4SideEffects = []kernelSetting{{acceptRedirects, "0", ""}, {"net/ipv4/conf/*/forwarding", "1", ""}}
	ipv6Forwarding  = []kernelSetting{{"net/ipv6/conf/*/forwarding", "1", ""}}
)

// Get returns a setting, or "" if the kernel lacks it.
func (t Tree) Get(name string) string { return system.ReadOrEmpty(filepath.Join(string(t), name)) }

// Set changes a setting.
func (t Tree) Set(name, value string) error {
	return os.WriteFile(filepath.Join(string(t), name), []byte(value), 0)
}

// read returns the settings that match a pattern.
func (t Tree) read(pattern string) map[string]string {
	values := map[string]string{}
	paths, _ := filepath.Glob(filepath.Join(string(t), pattern)) // The patterns are ours.
	for _, file := range paths {
		name := strings.TrimPrefix(file, string(t)+"/")
		if value := t.Get(name); value != "" {
			values[name] = value
		}
	}
	return values
}

func matchesSysctl(pattern, name string) bool {
	matches, _ := path.Match(pattern, name) // The patterns are ours.
	return matches
}

// Snapshot returns the present values of the settings that a claim's cluster will change.
func (t Tree) Snapshot(c protocol.HostClaim) map[string]string {
	// A patch can choose IPVS too, so whether it was used shows only at the end.
	changing := slices.Concat(commonSysctls, ipvsSysctls)
	if t.Get(ForwardIPv4) == "0" {
		changing = append(changing, ipv4SideEffects...)
	}
	if c.Distro == "k0s" || c.Distro == "k3s" {
		changing = append(changing, supervisorSysctls...)
	}
	if c.Distro == "k3s" {
		changing = append(changing, k3sSysctls...)
	}
	values := map[string]string{}
	if c.ForwardsIPv6 {
		changing = append(changing, ipv6Forwarding...)
		for _, name := range t.acceptingRAs() {
			values[name] = "1"
		}
	}
	for _, setting := range changing {
		if setting.initial != "" {
			values[setting.pattern] = setting.initial
		}
		maps.Copy(values, t.read(setting.pattern))
	}
	return values
}

// acceptingRAs returns accept_ra of each link that takes router advertisements only for as long as it does not forward.
func (t Tree) acceptingRAs() (names []string) {
	for name, value := range t.read(acceptRA) {
		link := path.Base(path.Dir(name))
		// The ports of a bridge have no routes, and come and go with containers.
		bridged := system.Exists("/sys/class/net/" + link + "/brport")
		routeless := bridged || slices.Contains([]string{"all", "default", "lo"}, link)
		if value == "1" && !routeless && t.Get(path.Dir(name)+"/forwarding") == "0" {
			names = append(names, name)
		}
	}
	return names
}

// KeepAcceptingRAs lets the links in a snapshot keep their default routes, which forwarding would make the kernel drop.
// file is for the next boot.
func (t Tree) KeepAcceptingRAs(snapshot map[string]string, file string) error {
	var lines []byte
	for _, name := range slices.Sorted(maps.Keys(snapshot)) {
		if !matchesSysctl(acceptRA, name) {
			continue
		}
		if err := t.Set(name, "2"); err != nil {
			return err
		}
		// With slashes between the parts, a link's name may have dots.
		lines = fmt.Appendf(lines, "%s = 2\n", name)
	}
	if lines == nil {
		return nil
	}
	return system.ReplaceFile(file, lines)
}

// Restore puts back the settings of a snapshot that are still as the cluster left them.
func (t Tree) Restore(snapshot map[string]string, usedIPVS bool) {
	// Turning forwarding off overwrites these, whether or not they are ours.
	wanted := t.read(acceptRedirects)
	maps.Copy(wanted, t.read("net/ipv6/conf/*/force_forwarding"))

	changed := slices.Concat(commonSysctls, supervisorSysctls, k3sSysctls, ipv4SideEffects, ipv6Forwarding)
	changed = append(changed, kernelSetting{acceptRA, "2", ""})
	if usedIPVS {
		changed = append(changed, ipvsSysctls...)
	}
	for _, setting := range changed {
		for name, now := range t.read(setting.pattern) {
			before, noted := snapshot[name]
			if noted && now == cmp.Or(setting.ours, now) {
				wanted[name] = before
			}
		}
	}
	// It is another name of ip_forward.
	delete(wanted, "net/ipv4/conf/all/forwarding")

	inOrder := func(a, b string) int { return cmp.Or(restoreRank(a)-restoreRank(b), strings.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(wanted), inOrder) {
		if t.Get(name) == wanted[name] {
			continue
		}
		if err := t.Set(name, wanted[name]); err != nil {
			log.Printf("%s stays changed: %v", name, err)
		}
	}
}

// restoreRank puts first the switches that overwrite other settings.
// accept_ra is last, because until then it protects the routes.
func restoreRank(name string) int {
	switch {
	case name == ForwardIPv4 || name == ForwardIPv6:
		return 0
	case matchesSysctl(acceptRA, name):
		return 2
	}
	return 1
}
