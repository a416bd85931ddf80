//go:build linux

package main

import (
	"slices"
	"testing"
)

func TestOnlyNewTablesAndChainsThatDoNothingAreRemoved(t *testing.T) {
	host := newNetns(t)
	host.run(t, "", "sh", "-ec", "iptables-nft -A INPUT -j ACCEPT; iptables-nft -F")
	var before, after []string
	host.do(t, func() error { before = listNftables(); return nil })
	host.run(t, "", "sh", "-ec", `iptables-nft -A FORWARD -j ACCEPT; iptables-nft -F; iptables-nft -t nat -A OUTPUT -j ACCEPT; iptables-nft -t nat -F
		iptables-nft -t raw -A OUTPUT -j ACCEPT; ip6tables-nft -P FORWARD DROP`)
	host.do(t, func() error {
		err := removeNftables(before)
		after = listNftables()
		return err
	})
	slices.Sort(after)
	if want := []string{"10 filter", "10 filter FORWARD", "2 filter", "2 filter INPUT", "2 raw", "2 raw OUTPUT"}; !slices.Equal(after, want) {
		t.Errorf("got %q", after)
	}
}
