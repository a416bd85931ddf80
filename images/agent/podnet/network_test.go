//go:build linux

package podnet

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"testing"

	"github.com/kindlike/kindlike/images/agent/kubeapi"
)

func TestFollowingNodes(t *testing.T) {
	var nodes map[string]kubeapi.Node
	if err := json.Unmarshal([]byte(`{
		"1": {"metadata": {"name": "self"}, "spec": {"podCIDRs": ["10.244.0.0/24"]}},
		"2": {"metadata": {"name": "dual"}, "spec": {"podCIDRs": ["10.244.1.0/24", "fd00:1::/64"]}, "status": {"addresses": [
			{"type": "ExternalIP", "address": "192.0.2.9"},
			{"type": "InternalIP", "address": "fc00::3"}, {"type": "InternalIP", "address": "172.18.0.3"}]}},
		"3": {"metadata": {"name": "registered-early"}, "spec": {"podCIDRs": ["10.244.2.0/24"]}},
		"4": {"metadata": {"name": "no-range-yet"}}
	}`), &nodes); err != nil {
		t.Fatal(err)
	}
	known := podNetwork{Routes: map[netip.Prefix]netip.Addr{
		netip.MustParsePrefix("10.244.2.0/24"): netip.MustParseAddr("172.18.0.4"),
		netip.MustParsePrefix("10.244.9.0/24"): netip.MustParseAddr("172.18.0.9"),
	}}
	next := known.withNodes(nodes, "self")
	want := "[10.244.0.0/24] map[10.244.1.0/24:172.18.0.3 10.244.2.0/24:172.18.0.4 fd00:1::/64:fc00::3]"
	if got := fmt.Sprint(next.OwnRanges, next.Routes); got != want {
		t.Errorf("got %s", got)
	}
}
