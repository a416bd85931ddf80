//go:build linux

package boot

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/images/agent/nettest"
	"github.com/kindlike/kindlike/images/agent/podnet"
	"github.com/kindlike/kindlike/images/agent/uplink"
)

// bootNetwork has the network's part of a boot, beside a stand-in for Docker's resolver.
func bootNetwork() error {
	packets, packetsErr := net.ListenPacket("udp", engineResolver+":0")
	streams, streamsErr := net.Listen("tcp", engineResolver+":0")
	if err := errors.Join(packetsErr, streamsErr); err != nil {
		return err
	}
	defer packets.Close()
	defer streams.Close()
	return errors.Join(uplink.RecordClusterNetwork(), uplink.AddFixedAddress(), shareEngineDNS(),
		podnet.Setup([]string{"--pod-subnet=10.244.0.0/16", "--own-range=10.244.0.0/24", "--service-subnet=10.96.0.0/16"}))
}

func TestASecondNetworkWithTheDefaultRouteIsNotTheClusters(t *testing.T) {
	// As after a restart, the links are new, and the second network has both eth0 and the default route.
	const script = `mount -t tmpfs tmpfs /run; mkdir /run/upper /run/work
mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work /etc
rm -rf /etc/kindlike /etc/resolv.conf; echo nameserver 192.0.2.1 >/etc/resolv.conf
plug() {
  ip link add "$1" mtu "$2" up type veth peer name "far$1"; ip link set "far$1" up; ip address add "$3" dev "$1"
}
ip link set lo up
plug eth0 1400 192.0.2.2/24; ip route add default via 192.0.2.1
"$0"
ip link delete eth0; rm /etc/cni/net.d/10-kindnet.conflist
plug eth0 1500 198.51.100.2/24; plug eth1 1400 192.0.2.2/24; ip route add default via 198.51.100.1
"$0"
cat /etc/cni/net.d/10-kindnet.conflist; iptables-save; ip route get 192.0.2.9`
	node := nettest.NewNamespace(t)
	boots := exec.Command("unshare", "--mount", "sh", "-ec", script, os.Args[0])
	boots.Env = append(os.Environ(), nettest.RoleVariable+"=boot-network", "KINDLIKE_EXTRA_ADDRESS=192.0.2.100/24")
	node.Do(t, func() error {
		output, err := boots.CombinedOutput()
		for _, want := range []string{
			`"mtu": 1400`, "-A KINDLIKE-DNS -d 192.0.2.1/32 -p udp", "-d 10.96.0.0/16 -o eth+ -j REJECT",
			"dev eth1 src 192.0.2.100",
		} {
			if !strings.Contains(string(output), want) {
				return errors.Join(err, fmt.Errorf("no %q in:\n%s", want, output))
			}
		}
		return err
	})
}

func TestResolverPortIsTheListenersOwn(t *testing.T) {
	port, ok := resolverPort(`  sl  local_address rem_address   st
 0: 0B00007F:0050 0100007F:9000 01
 1: 0B00007F:AFD3 00000000:0000 0A`)
	if !ok || port != 45011 {
		t.Errorf("got %d, %v", port, ok)
	}
}
