//go:build linux

package portcheck

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

func TestARefusalCountsOnlyWhereTheCheckShouldListen(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	open := listener.Addr().(*net.TCPAddr).AddrPort()
	// Nothing can listen on port 0.
	closed := netip.AddrPortFrom(open.Addr(), 0)
	check := checker{Timeout: time.Minute, Sends: []protocol.PortPath{
		{ID: 1, Protocol: "tcp", To: open, Listen: true},
		{ID: 2, Protocol: "tcp", To: closed, Listen: true},
		{ID: 3, Protocol: "tcp", To: closed},
	}}
	var output strings.Builder
	err = check.run(strings.NewReader("\n"), &output)
	if err != nil || output.String() != "[]\n[2]\n" {
		t.Errorf("got %q, %v", output.String(), err)
	}
}
