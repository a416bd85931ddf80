//go:build linux

package uplink

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/images/agent/nettest"
)

func TestTheUplinkIsTheDefaultRoutesInEitherFamily(t *testing.T) {
	node := nettest.NewNamespace(t)
	node.Batch(t, "link add eth0 up type veth peer name eth1", "link set eth1 up",
		"address add 2001:db8::2/64 dev eth0 nodad", "address add 192.0.2.2/24 dev eth1")
	for _, step := range []struct{ command, want string }{
		{"link set lo up", "the node has no default route"},
		{"route add ::/0 via 2001:db8::1", "{eth0 2001:db8::1} <nil>"},
		{"route add default via 192.0.2.1", "{eth1 192.0.2.1} <nil>"},
	} {
		node.Batch(t, step.command)
		node.Do(t, func() error {
			if got := fmt.Sprint(Find()); !strings.Contains(got, step.want) {
				return fmt.Errorf("after %q: got %s", step.command, got)
			}
			return nil
		})
	}
}
