//go:build linux

package podnet

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kindlike/kindlike/images/agent/cni"
	"github.com/kindlike/kindlike/images/agent/netfilter"
	"github.com/kindlike/kindlike/images/agent/nettest"
	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/images/agent/proxy"
	"github.com/kindlike/kindlike/images/agent/system"
)

var tunnels = map[string]bool{"WireGuard": true, "VXLAN": false}

func forEachTunnel(t *testing.T, test func(l *lan, wireGuard bool)) {
	t.Parallel()
	for name, wireGuard := range tunnels {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newLAN(t), wireGuard)
		})
	}
}

// capture returns a function that returns all that has crossed a host's link.
func (h *testHost) capture() func() []byte {
	var socket int
	h.Node.Do(h, func() error {
		link, err := net.InterfaceByName("eth0")
		if err != nil {
			return err
		}
		everything := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
		socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		return unix.Bind(socket, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: link.Index})
	})
	return func() (all []byte) {
		defer unix.Close(socket)
		for buffer := make([]byte, 64<<10); ; {
			n, err := unix.Read(socket, buffer)
			if err != nil {
				return all
			}
			all = append(all, buffer[:n]...)
		}
	}
}

func (h *testHost) addPod() netip.Addr {
	address := h.network.OwnRanges[0].Addr().Next().Next()
	h.Connect(fmt.Sprintf("veth%08x", address.As4()[2]), address)
	return address
}

func (h *testHost) dnat(match, to string) {
	h.Node.Run(h, "", "sh", "-c", "iptables -t nat -A PREROUTING "+match+" -j DNAT --to-destination "+to)
}

func sendFrom(t testing.TB, machine nettest.Namespace, from netip.Addr, to netip.AddrPort, data []byte) {
	t.Helper()
	machine.Do(t, func() error {
		conn, err := net.DialUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(from, 0)), net.UDPAddrFromAddrPort(to))
		if err == nil {
			_, err = conn.Write(data)
			conn.Close()
		}
		return err
	})
}

func atTestPort(address netip.Addr) netip.AddrPort {
	return netip.AddrPortFrom(address, uint16(nettest.Ports[0]))
}

// arrivalsUntil sends until the text arrives, and returns the other texts that came.
func (h *testHost) arrivalsUntil(text string, send func()) (others []string) {
	h.Helper()
	nettest.Eventually(h, func() error {
		for send(); ; {
			select {
			case arrived := <-h.Arrivals:
				if arrived == text {
					return nil
				}
				others = append(others, arrived)
			case <-time.After(50 * time.Millisecond):
				return fmt.Errorf("%q has not arrived", text)
			}
		}
	})
	return others
}

func TestPodsOnTwoHostsMeetAndOnlyWireGuardHidesWhatTheySay(t *testing.T) {
	forEachTunnel(t, func(l *lan, wireGuard bool) {
		a, b := l.addPair(wireGuard, true)
		a.expectToReach(b)
		b.expectToReach(a)
		const marker = "what one pod tells another"
		from, to, captured := a.addPod(), b.addPod(), b.capture()
		b.arrivalsUntil(marker, func() { sendFrom(l, a.Places[from], from, atTestPort(to), []byte(marker)) })
		if seen := captured(); len(seen) == 0 || bytes.Contains(seen, []byte(marker)) == wireGuard {
			l.Errorf("the link carried %q", seen)
		}
		want := `"mtu": 1430`
		if wireGuard {
			want = `"mtu": 1440`
		}
		if config := system.ReadOrEmpty(a.root + cni.ConfigFile); !strings.Contains(config, want) {
			l.Errorf("%s is not in %s", want, config)
		}
	})
}

// The test VM has WireGuard, and says so in the variable. Elsewhere it may be either.
func TestWireGuardIsTheKernelsWhereThatHasIt(t *testing.T) {
	t.Parallel()
	a := newLAN(t).addHost(true, true)
	want := "tun"
	a.Node.Do(t, func() error {
		_, err := system.Run("ip", "link", "add", "trial", "type", "wireguard")
		if err == nil || os.Getenv("KINDLIKE_TEST_VM") != "" {
			want = "wireguard"
		}
		return nil
	})
	link := a.Node.Run(t, "", "ip", "-details", "-json", "link", "show", protocol.WireGuardDevice)
	if !strings.Contains(link, `"info_kind":"`+want+`"`) {
		t.Errorf("the device is no %s: %s", want, link)
	}
	if info, err := os.Stat(a.root + privateKeyFile); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the private key's file is %v: %v", info, err)
	}
}

// inVXLAN is a datagram as the host with an address takes it from its tunnel.
func inVXLAN(host, from netip.Addr, to netip.AddrPort, text string) []byte {
	ip := slices.Concat([]byte{0x45, 0, 0, byte(28 + len(text)), 0, 0, 0, 0, 64, unix.IPPROTO_UDP, 0, 0},
		from.AsSlice(), to.Addr().AsSlice())
	var sum uint32
	for word := range slices.Chunk(ip, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(ip[10:], ^uint16(sum+sum>>16))
	udp := append(binary.BigEndian.AppendUint16([]byte{4, 0}, to.Port()), 0, byte(8+len(text)), 0, 0)
	header := []byte{8, 0, 0, 0, 0, 1074 >> 8, 1074 & 0xff, 0}
	return slices.Concat(header, tunnelMAC(host), tunnelMAC(from), []byte{8, 0}, ip, udp, []byte(text))
}

// Each way is also tried with no guard, to show that it would work.
func TestANeighbourReachesNoPod(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	for _, guarded := range []bool{false, true} {
		a, b := l.addPair(false, guarded)
		insider, pod, neighbour := a.addPod(), b.addPod(), nettest.NewNamespace(t)
		own, _ := l.plugIn(neighbour)
		service, posing := labServices[0].Addr().Next(), insider.Next()
		b.dnat("-d "+service.String(), pod.String())
		b.dnat("-p udp --dport 30000", atTestPort(pod).String())
		b.Node.Run(t, "", "sysctl", "net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf.eth0.rp_filter=0")
		via := " via " + b.addresses[0].String()
		neighbour.Batch(t, "route add "+labPods[0].String()+via, "route add "+labServices[0].String()+via,
			"address add "+posing.String()+" dev lo")
		tunnel, nodePort := netip.AddrPortFrom(b.addresses[0], protocol.TunnelPort), netip.AddrPortFrom(b.addresses[0], 30000)
		ways := map[string]func(text string){
			"a route to the pod":     func(text string) { sendFrom(t, neighbour, own, atTestPort(pod), []byte(text)) },
			"a route to its Service": func(text string) { sendFrom(t, neighbour, own, atTestPort(service), []byte(text)) },
			"a pod's address":        func(text string) { sendFrom(t, neighbour, posing, nodePort, []byte(text)) },
			"a tunnel": func(text string) {
				sendFrom(t, neighbour, own, tunnel, inVXLAN(b.addresses[0], posing, atTestPort(pod), text))
			},
			"a tunnel from a pod": func(text string) {
				sendFrom(t, a.Places[insider], insider, tunnel, inVXLAN(b.addresses[0], posing, atTestPort(pod), text))
			},
		}
		published := func() { sendFrom(t, neighbour, own, nodePort, []byte("node port")) }
		b.arrivalsUntil("node port", published)
		b.arrivalsUntil("member", func() { sendFrom(t, a.Places[insider], insider, atTestPort(pod), []byte("member")) })
		for name, send := range ways {
			if !guarded {
				b.arrivalsUntil(name, func() { send(name) })
				continue
			}
			send(name)
			after := func() { sendFrom(t, neighbour, own, nodePort, []byte("after "+name)) }
			if slices.Contains(b.arrivalsUntil("after "+name, after), name) {
				t.Errorf("the pod is reached by %s", name)
			}
		}
	}
}

func TestAHostDoesNotBecomeARouter(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	host, neighbour := l.addHost(false, true), nettest.NewNamespace(t)
	own, _ := l.plugIn(neighbour)
	inside := netip.MustParseAddr("198.51.100.2")
	host.Connect("eth1", inside)
	neighbour.Run(t, "", "ip", "route", "add", inside.String(), "via", host.addresses[0].String())
	host.arrivalsUntil("before", func() { sendFrom(t, neighbour, own, atTestPort(inside), []byte("before")) })

	host.Node.Do(t, func() (err error) {
		sysctls := map[string]string{netfilter.IPv4.Forwarding: "0", netfilter.IPv6.Forwarding: "1"}
		host.network.UnroutedLinks, err = unroutedLinks(sysctls)
		return err
	})
	if got := fmt.Sprint(host.network.UnroutedLinks); got != "map[ipv4:[eth0]]" {
		t.Fatalf("got %s", got)
	}
	host.knows()
	pod := host.addPod()
	sendFrom(t, neighbour, own, atTestPort(inside), []byte("routed"))
	host.Node.Run(t, "", "ip", "address", "add", "198.51.100.1", "dev", "eth1")
	fromPod := func() { sendFrom(t, host.Places[pod], pod, atTestPort(inside), []byte("pod")) }
	if slices.Contains(host.arrivalsUntil("pod", fromPod), "routed") {
		t.Error("the host routes for its neighbour")
	}
}

func TestAnIPv4ClusterThatTurnsIPv6ForwardingOnGuardsThatToo(t *testing.T) {
	host := nettest.NewNamespace(t)
	newLAN(t).plugIn(host)
	n := podNetwork{OnHost: true, PodSubnets: labPods[:1], UnroutedLinks: map[string][]string{"ipv6": {"eth0"}}}
	host.Do(t, n.applyFirewall)
	rules := host.Run(t, "", "ip6tables-save")
	if !strings.Contains(rules, "-i eth0 ! -o eth0 -j DROP") || strings.Contains(rules, "4789") {
		t.Errorf("got %s", rules)
	}
}

func TestANodePortsReplyFromAnotherHostPassesADropPolicy(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	a, b := l.addPair(false, true)
	pod, client := b.addPod(), netip.MustParseAddr("198.51.100.2")
	a.Connect("eth1", client)
	a.Node.Run(t, "", "iptables", "-P", "FORWARD", "DROP")
	a.dnat("-p udp --dport 30000", pod.String()+":7")
	var server *net.UDPConn
	b.Places[pod].Do(t, func() (err error) { server, err = net.ListenUDP("udp", &net.UDPAddr{Port: 7}); return err })
	defer server.Close()
	go func() {
		for {
			_, from, err := server.ReadFrom(make([]byte, 10))
			if err != nil {
				return
			}
			_, _ = server.WriteTo([]byte("reply"), from)
		}
	}()
	a.arrivalsUntil("reply", func() {
		_, _ = a.Sockets[atTestPort(client)].WriteToUDPAddrPort([]byte("request"), netip.AddrPortFrom(a.addresses[0], 30000))
	})
}

func TestARemovedHostIsNoLongerAPeer(t *testing.T) {
	forEachTunnel(t, func(l *lan, wireGuard bool) {
		removed, b := l.addPair(wireGuard, true)
		stays := l.addHost(wireGuard, true)
		stays.knows(b)
		b.knows(removed, stays)
		pods := map[*testHost]netip.Addr{removed: removed.addPod(), stays: stays.addPod(), b: b.addPod()}
		from := func(h *testHost, text string) func() {
			return func() { sendFrom(l, h.Places[pods[h]], pods[h], atTestPort(pods[b]), []byte(text)) }
		}
		b.arrivalsUntil("before", from(removed, "before"))
		b.knows(stays)
		for i := range 5 {
			from(removed, "after")()
			if text := fmt.Sprint(i); slices.Contains(b.arrivalsUntil(text, from(stays, text)), "after") {
				l.Fatal("the removed host reaches a pod")
			}
		}
	})
}

func TestTheNetworkRepairsItself(t *testing.T) {
	forEachTunnel(t, func(l *lan, wireGuard bool) {
		a, b := l.addPair(wireGuard, true)
		device := netfilter.IPv4.TunnelDevice()
		if wireGuard {
			device = protocol.WireGuardDevice
		}
		state := func() string {
			return a.Node.Run(l, "", "sh", "-c", `
				for table in filter nat mangle; do iptables -t $table -S; ip6tables -t $table -S; done | sort
				ip route; cat /proc/sys/net/ipv4/ip_forward`)
		}
		a.expectToReach(b)
		whole := state()
		for _, damage := range []string{
			"ip route flush protocol " + protocol.RouteProtocol, "ip link delete " + device, "ip link set " + device + " down",
			"ip link delete " + probeLink, "sysctl net.ipv4.ip_forward=0",
			"iptables -t mangle -F", "ip6tables -t nat -F; ip6tables -t nat -X",
		} {
			if system.Exists(a.root+restoredOthers) != strings.HasPrefix(damage, "ip6") {
				l.Fatalf("before %q, kube-proxy is to be restarted only once rules are lost", damage)
			}
			a.Node.Run(l, "", "sh", "-ec", damage)
			nettest.Eventually(l, func() error {
				if now := state(); now != whole || strings.Contains(damage, "tables") != system.Exists(a.root+restoredOthers) {
					return fmt.Errorf("after %q:\n%s\nand not:\n%s", damage, now, whole)
				}
				return nil
			})
			a.expectToReach(b)
		}
	})
}

func TestEitherBackEndsChangesAreNoticedAndNothingElse(t *testing.T) {
	t.Parallel()
	node := nettest.NewNamespace(t)
	var watcher *changeWatcher
	node.Do(t, func() (err error) { watcher, err = newChangeWatcher(); return err })
	changed := func() (is bool) {
		node.Do(t, func() error { is = watcher.firewallChanged(); return nil })
		return is
	}
	for _, binary := range []string{"iptables-nft", "iptables-legacy", "ip6tables-legacy"} {
		for _, change := range []string{"-A FORWARD -j ACCEPT", "-F"} {
			node.Run(t, "", "sh", "-c", binary+" "+change)
			if !changed() || changed() {
				t.Errorf("%s %s is not noticed exactly once", binary, change)
			}
		}
	}
}

func TestProbesNameWhatFails(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	a, b := l.addPair(false, true)
	a.expectToReach(b)
	b.Node.Run(t, "", "iptables", "-I", "FORWARD", "-m", "length", "--length", "1000:65535", "-j", "DROP")
	unknown := netip.MustParsePrefix("10.244.99.0/24")
	nobody := netip.AddrPortFrom(b.addresses[0], 53)
	peers := append(slices.Clone(b.network.OwnRanges), unknown)
	failed := a.probe(protocol.ProbeRequest{
		Service: nobody, DNS: nobody, Name: "a.invalid.", Peers: peers, Timeout: 4 * time.Second,
	})
	blamesMTU := strings.Contains(failed.Peers[peers[0]], "MTU")
	if failed.Service == "" || failed.DNS == "" || failed.Peers[unknown] == "" || !blamesMTU || len(failed.Peers) != 2 {
		t.Errorf("got %+v", failed)
	}
}

func TestPortsAreTriedThroughTheFirewallAndTheTunnelsGuard(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	member, joining := l.addHost(false, true), nettest.NewNamespace(t)
	l.plugIn(joining)
	member.Node.Run(t, "", "sh", "-ec", `iptables -A INPUT -p tcp --dport 2 -j REJECT
		iptables -A INPUT -p tcp --dport 3 -j DROP
		iptables -A INPUT -p udp --dport 5 -j REJECT`)
	var paths []protocol.PortPath
	for id, network := range []string{1: "tcp", "tcp", "tcp", "udp", "udp", "tcp"} {
		if network != "" {
			to := netip.AddrPortFrom(member.addresses[0], uint16(id))
			paths = append(paths, protocol.PortPath{ID: id, Protocol: network, To: to, Listen: id != 6})
		}
	}
	for i, address := range member.addresses {
		to := netip.AddrPortFrom(address, protocol.TunnelPort)
		paths = append(paths, protocol.PortPath{ID: 7 + i, Protocol: "udp", To: to})
	}
	const token, timeout = "ABCDEFGH", 3 * time.Second
	receiver := startCheckPorts(t, member.Node, protocol.PortCheck{Token: token, Receives: paths, Timeout: timeout})
	sender := startCheckPorts(t, joining, protocol.PortCheck{Token: token, Sends: paths, Timeout: timeout})
	awaitSender, awaitReceiver := sender(), receiver()
	failed := slices.Concat(awaitSender(), awaitReceiver())
	if !slices.Equal(slices.Sorted(slices.Values(failed)), []int{2, 3, 5}) {
		t.Errorf("these failed: %v", failed)
	}
}

func TestNetworksOfTheFirstFormatGetTheGuardOnHostsOnly(t *testing.T) {
	const claim = `{"formatVersion":1,"cluster":"lab","node":"lab-worker","role":"worker",
		"addresses":{"ipv4":"192.0.2.7"},"service":"k0sworker.service"}`
	var onHost, inContainer podNetwork
	if err := errors.Join(onHost.migrate(claim), inContainer.migrate("")); err != nil {
		t.Fatal(err)
	}
	if !onHost.OnHost || onHost.UnroutedLinks != nil || onHost.WireGuard ||
		fmt.Sprint(onHost.TunnelFrom) != "[192.0.2.7]" || inContainer.OnHost || inContainer.TunnelFrom != nil {
		t.Errorf("got %+v and %+v", onHost, inContainer)
	}
}

// BenchmarkPodToPodThroughput has one TCP connection between pods on two hosts, which share this machine's processors.
func BenchmarkPodToPodThroughput(b *testing.B) {
	for name, wireGuard := range tunnels {
		b.Run(name, func(b *testing.B) {
			sender, receiver := newLAN(b).addPair(wireGuard, true)
			sender.expectToReach(receiver)
			from, to := sender.addPod(), receiver.addPod()
			mtu := fmt.Sprint(1500 - sender.network.tunnelOverhead())
			sender.Places[from].Run(b, "", "ip", "link", "set", "eth0", "mtu", mtu)
			var listener net.Listener
			receiver.Places[to].Do(b, func() (err error) {
				listener, err = net.Listen("tcp", atTestPort(to).String())
				return err
			})
			defer listener.Close()
			go proxy.AcceptEach(listener, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
			var conn net.Conn
			sender.Places[from].Do(b, func() (err error) {
				conn, err = net.Dial("tcp", atTestPort(to).String())
				return err
			})
			defer conn.Close()
			data := make([]byte, 1<<20)
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				if _, err := conn.Write(data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
