//go:build linux

package faults

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kindlike/kindlike/images/agent/nettest"
	"github.com/kindlike/kindlike/images/agent/system"
)

// These tests put no upper bound on any time, so a slow machine cannot fail them.

// machine is a node on a bridge. Its pod's addresses are on its loopback, and the others have routes to them.
type machine struct {
	nettest.Namespace
	addresses, pod []netip.Addr
	socket         *net.UDPConn
}

const port = 7000

func newMachines(t *testing.T, count int) (machines []machine) {
	bridge := nettest.NewNamespace(t)
	if !system.HasCommand("tc") {
		t.Skip("this needs tc")
	}
	bridge.Batch(t, "link add name br0 up type bridge")
	parse := func(i int, v4, v6 string) []netip.Addr {
		return []netip.Addr{netip.MustParseAddr(fmt.Sprint(v4, i+1)), netip.MustParseAddr(fmt.Sprint(v6, i+1))}
	}
	for i := range count {
		m := machine{Namespace: nettest.NewNamespace(t)}
		m.addresses, m.pod = parse(i, "192.0.2.", "2001:db8::"), parse(i, "198.51.100.", "2001:db8:1::")
		bridge.Batch(t, fmt.Sprintf("link add name port%d up master br0 type veth peer name eth0 netns %d", i, m.Thread))
		m.Batch(t, "link set lo up", "link set eth0 up",
			fmt.Sprintf("address add %s/24 dev eth0", m.addresses[0]), fmt.Sprintf("address add %s dev lo", m.pod[0]),
			fmt.Sprintf("address add %s/64 dev eth0 nodad", m.addresses[1]), fmt.Sprintf("address add %s dev lo", m.pod[1]))
		m.Do(t, func() (err error) {
			m.socket, err = net.ListenUDP("udp", &net.UDPAddr{Port: port})
			return err
		})
		t.Cleanup(func() { m.socket.Close() })
		machines = append(machines, m)
	}
	for i, from := range machines {
		for _, to := range slices.Delete(slices.Clone(machines), i, i+1) {
			for family := range to.pod {
				from.Batch(t, fmt.Sprintf("route add %s via %s", to.pod[family], to.addresses[family]))
			}
			from.awaitPath(t, to)
		}
	}
	return machines
}

func (m machine) enforce(t *testing.T, e effects) {
	t.Helper()
	// Twice, since the agent repeats it for each change to any fault.
	for range 2 {
		var err error
		m.Do(t, func() error { err = enforceOnLink("eth0", e); return nil })
		// The test VM's kernel has everything.
		if strings.Contains(fmt.Sprint(err), "the engine's kernel lacks") && os.Getenv("KINDLIKE_TEST_VM") == "" {
			t.Skip(err)
		}
		must(t, err)
	}
}

func (m machine) send(t *testing.T, to netip.Addr, text string) {
	t.Helper()
	_, err := m.socket.WriteToUDPAddrPort([]byte(text), netip.AddrPortFrom(to, port))
	must(t, err)
}

// awaitPath returns once packets arrive at all of the other's addresses. It counts what else had arrived by then.
func (m machine) awaitPath(t *testing.T, to machine) map[string]int {
	t.Helper()
	arrived, buffer := map[string]int{}, make([]byte, 100)
	for _, address := range slices.Concat(to.addresses, to.pod) {
		marker := fmt.Sprint("marker ", time.Now().UnixNano())
		nettest.Eventually(t, func() error {
			m.send(t, address, marker)
			for arrived[marker] == 0 {
				_ = to.socket.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
				size, err := to.socket.Read(buffer)
				if err != nil {
					return fmt.Errorf("nothing arrives at %s: %w", address, err)
				}
				arrived[string(buffer[:size])]++
			}
			return nil
		})
	}
	return arrived
}

// state is all that a fault may change.
func (m machine) state(t *testing.T) string {
	return m.Run(t, "", "sh", "-ec", `tc qdisc show; ip -brief link | cut -d ' ' -f 1; ip neighbour show nud permanent
		{ iptables-save; ip6tables-save; } | grep `+lossChain+` || true`)
}

func TestAPartitionOrAPauseSilentlyDropsWhatNodesAndPodsSend(t *testing.T) {
	machines := newMachines(t, 3)
	a, b, c := machines[0], machines[1], machines[2]
	before := a.state(t)
	for _, e := range []effects{{unreachable: b.addresses}, {paused: true}} {
		a.enforce(t, e)
		for _, address := range slices.Concat(b.addresses, b.pod) {
			a.send(t, address, "lost")
		}
		if !e.paused {
			a.awaitPath(t, c)
		}
		a.enforce(t, effects{})
		if count := a.awaitPath(t, b)["lost"]; count > 0 || a.state(t) != before {
			t.Errorf("%+v: %d packets arrived, and this is left:\n%s", e, count, a.state(t))
		}
	}
}

func TestLossDropsItsShareOfWhatArrives(t *testing.T) {
	machines := newMachines(t, 2)
	a, b := machines[0], machines[1]
	before := b.state(t)
	// These fit in the socket's buffer. Chance leaves the range less than once in a billion times.
	const sent = 150
	for percent, want := range map[float64][2]int{100: {0, 0}, 25: {78, 142}} {
		for _, address := range b.pod {
			b.enforce(t, effects{lossPercent: percent})
			for range sent {
				a.send(t, address, "counted")
			}
			b.enforce(t, effects{})
			if got := a.awaitPath(t, b)["counted"]; got < want[0] || got > want[1] {
				t.Errorf("at %v%% loss, %d of %d packets reached %s", percent, got, sent, address)
			}
		}
	}
	if after := b.state(t); after != before {
		t.Errorf("this is left:\n%s", after)
	}
}

// transfer returns how long it took until the other machine had all the bytes.
func (m machine) transfer(t *testing.T, to machine, size int) time.Duration {
	t.Helper()
	var listener net.Listener
	to.Do(t, func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(to.pod[0], 0).String())
		return err
	})
	defer listener.Close()
	began := time.Now()
	var client net.Conn
	m.Do(t, func() (err error) {
		client, err = net.Dial("tcp", listener.Addr().String())
		return err
	})
	go func() {
		defer client.Close()
		_, _ = client.Write(make([]byte, size))
	}()
	server, err := listener.Accept()
	must(t, err)
	defer server.Close()
	_, err = io.CopyN(io.Discard, server, int64(size))
	must(t, err)
	return time.Since(began)
}

// A transfer of rateBytes takes a fifth of a second at rateBits, less the first burst.
const rateBits, rateBytes, rateTime = 4_000_000, 100_000, 180 * time.Millisecond

func TestARateHoldsInBothDirections(t *testing.T) {
	machines := newMachines(t, 2)
	a, b := machines[0], machines[1]
	before := a.state(t)
	a.enforce(t, effects{bitsPerSecond: 10 * rateBits})
	a.enforce(t, effects{bitsPerSecond: rateBits})
	if out, in := a.transfer(t, b, rateBytes), b.transfer(t, a, rateBytes); min(out, in) < rateTime {
		t.Errorf("sending took %v, and receiving %v", out, in)
	}
	a.enforce(t, effects{})
	if after := a.state(t); after != before {
		t.Errorf("this is left:\n%s", after)
	}
}

func TestADelayAddsToEachRoundTripAndGoesWithARate(t *testing.T) {
	machines := newMachines(t, 2)
	a, b := machines[0], machines[1]
	before := a.state(t)
	delay := effects{latency: 200 * time.Millisecond, jitter: 50 * time.Millisecond}
	a.enforce(t, delay)
	took := b.transfer(t, a, 1)
	t.Logf("with %v ± %v, a connection took %v", delay.latency, delay.jitter, took)
	if shown := a.state(t); took < delay.latency-delay.jitter || !strings.Contains(shown, "200ms  50ms") {
		t.Errorf("a connection took %v with\n%s", took, shown)
	}

	both := effects{latency: time.Millisecond, bitsPerSecond: rateBits}
	a.enforce(t, both)
	if took := a.transfer(t, b, rateBytes); took < rateTime {
		t.Errorf("with a delay, sending took %v", took)
	}
	both.latency = delay.latency
	a.enforce(t, both)
	if took := b.transfer(t, a, 1); took < both.latency {
		t.Errorf("with a rate, a connection took %v", took)
	}
	a.enforce(t, effects{})
	if after := a.state(t); after != before {
		t.Errorf("this is left:\n%s", after)
	}
}

func TestAUsersOwnQdiscStaysThroughAPartition(t *testing.T) {
	machines := newMachines(t, 2)
	a := machines[0]
	a.Run(t, "", "tc", "qdisc", "add", "dev", "eth0", "root", "pfifo")
	before := a.state(t)
	a.enforce(t, effects{unreachable: machines[1].addresses})
	a.enforce(t, effects{})
	if after := a.state(t); after != before {
		t.Errorf("got\n%s\nwant\n%s", after, before)
	}
}
