//go:build linux

// Package nettest builds networks out of network namespaces, for the agent's tests. They lead nowhere else.
package nettest

import (
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/kindlike/kindlike/images/agent/system"
)

// Batch runs commands of ip in the namespace.
func (n Namespace) Batch(t testing.TB, commands ...string) {
	t.Helper()
	n.Do(t, func() error { return system.IPBatch(commands) })
}

// Eventually repeats check until it passes. It has a time limit only so that a failure ends.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// Namespace is a thread in a network namespace of its own, which has no way to any other network.
type Namespace struct {
	Thread int
	work   chan func()
}

// NewNamespace skips the test if it cannot make a namespace.
func NewNamespace(t testing.TB) Namespace {
	n, made := Namespace{work: make(chan func())}, make(chan error)
	go func() {
		// The thread ends with the goroutine, and the namespace with the thread.
		runtime.LockOSThread()
		n.Thread = syscall.Gettid()
		made <- syscall.Unshare(syscall.CLONE_NEWNET)
		for do := range n.work {
			do()
		}
	}()
	t.Cleanup(func() { close(n.work) })
	if err := <-made; err != nil || !system.HasCommand("ip") || !system.HasCommand("ip6tables-restore") {
		t.Skipf("this needs root, ip and iptables: %v", err)
	}
	return n
}

// Do calls work in the namespace, and ends the test if work fails.
func (n Namespace) Do(t testing.TB, work func() error) {
	t.Helper()
	done := make(chan error)
	n.work <- func() { done <- work() }
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}

// Run runs a command in the namespace, and returns its output.
func (n Namespace) Run(t testing.TB, stdin string, args ...string) (output string) {
	t.Helper()
	n.Do(t, func() error {
		data, err := system.RunWithInput(stdin, args[0], args[1:]...)
		output = string(data)
		return err
	})
	return output
}

// Connect makes a namespace with the addresses, which listens on each of the ports.
func (l *Lab) Connect(link string, addresses ...netip.Addr) {
	far := NewNamespace(l)
	// With fixed neighbours, a packet is delivered or dropped before the next is sent.
	const nearMAC, farMAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
	near := fmt.Sprintf("link add name %s address %s up type veth peer name eth0 address %s netns %d\n",
		link, nearMAC, farMAC, far.Thread)
	there := "link set eth0 up\nlink set lo up\n"
	for _, address := range addresses {
		near += fmt.Sprintf("route replace %s dev %s\nneighbour add %[1]s dev %[2]s lladdr %s\n", address, link, farMAC)
		there += fmt.Sprintf("address add %s dev eth0 nodad\n", address)
	}
	for _, gateway := range []string{"169.254.0.1", "fe80::1"} {
		there += fmt.Sprintf("neighbour add %s dev eth0 lladdr %s\nroute add default via %[1]s dev eth0 onlink\n",
			gateway, nearMAC)
	}
	l.Node.Run(l, near, "ip", "-batch", "-")
	far.Run(l, there, "ip", "-batch", "-")
	// The kernel takes a moment to notice the carrier, unless it is asked.
	l.Node.Run(l, "", "ip", "link", "show", link)
	far.Run(l, "", "ip", "link", "show", "eth0")
	for _, address := range addresses {
		l.Places[address] = far
		for _, port := range Ports {
			l.listen(far, netip.AddrPortFrom(address, uint16(port)))
		}
	}
}

func (l *Lab) listen(in Namespace, at netip.AddrPort) {
	var socket *net.UDPConn
	in.Do(l, func() (err error) {
		socket, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
		return err
	})
	l.Sockets[at] = socket
	l.Cleanup(func() { socket.Close() })
	go func() {
		for buffer := make([]byte, 100); ; {
			n, err := socket.Read(buffer)
			if err != nil {
				return
			}
			l.Arrivals <- string(buffer[:n])
		}
	}()
}

// Ports are the UDP ports on which each address of a [Lab] listens.
var Ports = []int32{80, 81, 82, 90}

// Lab is a node that forwards, with links to its pods and to other machines.
type Lab struct {
	testing.TB
	Node    Namespace
	Sockets map[netip.AddrPort]*net.UDPConn
	Places  map[netip.Addr]Namespace
	// Arrivals gets the text of each datagram that reaches one of the Sockets.
	Arrivals chan string
}

// NewLab returns a node with no links yet.
func NewLab(t testing.TB) *Lab {
	l := &Lab{
		TB: t, Node: NewNamespace(t), Arrivals: make(chan string, 10_000),
		Sockets: map[netip.AddrPort]*net.UDPConn{}, Places: map[netip.Addr]Namespace{},
	}
	l.Node.Do(t, func() error {
		return errors.Join(os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
			os.WriteFile("/proc/sys/net/ipv6/conf/all/forwarding", []byte("1"), 0),
			os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0))
	})
	return l
}

// RoleVariable has a test binary play one of the roles given to [Main], and run no tests.
const RoleVariable = "KINDLIKE_TEST_ROLE"

// Main is a TestMain for tests that need a process: for main's goroutine, or for all threads to be in one namespace.
func Main(m *testing.M, roles map[string]func() error) {
	role, isRole := roles[os.Getenv(RoleVariable)]
	if !isRole {
		m.Run()
	} else if err := role(); err != nil {
		log.Fatal(err)
	}
}
