package container

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestPickedAddressesAreFreeDistinctAndInTheMiddle(t *testing.T) {
	for subnet, bounds := range map[string][2]string{
		"172.18.0.0/16":   {"172.18.64.1", "172.18.191.254"},
		"192.168.16.0/20": {"192.168.20.1", "192.168.27.254"},
		"10.89.0.0/24":    {"10.89.0.64", "10.89.0.191"},
	} {
		taken := map[netip.Addr]bool{}
		for cluster := range 16 {
			picked, err := pickAddresses(netip.MustParsePrefix(subnet), taken, 8, fmt.Sprint(cluster))
			if err != nil || len(picked) != 8 {
				t.Fatalf("%s: got %v, %v", subnet, picked, err)
			}
			for _, address := range picked {
				if taken[address] || address.Less(netip.MustParseAddr(bounds[0])) || netip.MustParseAddr(bounds[1]).Less(address) {
					t.Errorf("%s: picked %s", subnet, address)
				}
				taken[address] = true
			}
		}
	}
}

func TestAFullSubnetIsExplained(t *testing.T) {
	_, err := pickAddresses(netip.MustParsePrefix("10.0.0.0/29"), nil, 5, "a")
	if err == nil || !strings.Contains(err.Error(), "has 4 free addresses, and the cluster needs 5") {
		t.Errorf("got %v", err)
	}
}

func TestAPoolIsAFreeBlockInTheMiddle(t *testing.T) {
	subnet, taken := netip.MustParsePrefix("192.0.2.0/24"), map[netip.Addr]bool{netip.MustParseAddr("192.0.2.70"): true}
	// The middle half has eight blocks of sixteen, and a node is in one.
	for range 7 {
		pool, err := pickPool(subnet, taken, "seed")
		if last := pool.Addr().As16()[15]; err != nil || pool.Bits() != 28 || last < 64 || last >= 192 {
			t.Fatalf("got %v, %v", pool, err)
		}
		for _, address := range addressesIn(pool) {
			if taken[address] {
				t.Fatalf("%v has %v, which is taken", pool, address)
			}
			taken[address] = true
		}
	}
	if pool, err := pickPool(subnet, taken, "seed"); err == nil {
		t.Errorf("got %v from a full subnet", pool)
	}
}

// A cluster that is created again must get the addresses that earlier releases gave it.
func TestASeedAlwaysGivesTheSameAddresses(t *testing.T) {
	subnet := netip.MustParsePrefix("172.18.0.0/16")
	picked, _ := pickAddresses(subnet, nil, 2, "kind")
	pool, _ := pickPool(subnet, nil, "kind")
	if got := fmt.Sprint(picked, pool); got != "[172.18.162.67 172.18.162.68] 172.18.98.64/26" {
		t.Errorf("got %s", got)
	}
}
