//go:build linux

package host

import (
	"slices"
	"testing"

	"github.com/kindlike/kindlike/images/agent/nettest"
)

func TestOnlyNewTablesAndChainsThatDoNothingAreRemoved(t *testing.T) {
	host := nettest.NewNamespace(t)
	host.Run(t, "", "sh", "-ec", "iptables-nft -A INPUT -j ACCEPT; iptables-nft -F")
	var before, after []string
	host.Do(t, func() error { before = listNftables(); return nil })
	host.Run(t, "", "sh", "-ec", `iptables-nft -A FORWARD -j ACCEPT; iptables-nft -F
		iptables-nft -t nat -A OUTPUT -j ACCEPT; iptables-nft -t nat -F
		iptables-nft -t raw -A OUTPUT -j ACCEPT; ip6tables-nft -P FORWARD DROP`)
	host.Do(t, func() error {
		err := removeNftables(before)
		after = listNftables()
		return err
	})
	slices.Sort(after)
	want := []string{"10 filter", "10 filter FORWARD", "2 filter", "2 filter INPUT", "2 raw", "2 raw OUTPUT"}
	if !slices.Equal(after, want) {
		t.Errorf("got %q", after)
	}
}
