//go:build linux

package firewall

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// isolate moves the test to a network namespace that leads nowhere. The thread ends with the test.
func isolate(t *testing.T) {
	runtime.LockOSThread()
	_, err := exec.LookPath("nft")
	if err == nil {
		err = syscall.Unshare(syscall.CLONE_NEWNET)
	}
	if err != nil {
		t.Skipf("this needs root, nft and iptables: %v", err)
	}
	shell(t, "ip link set lo up")
}

func shell(t *testing.T, script string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.Command("sh", "-ec", script)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s\n%v: %s", script, err, &stderr)
	}
	return string(output)
}

func readHere(t *testing.T) *Ruleset {
	// The machine's own service and its file must stay out of it.
	ruleset, err := parse(shell(t, "systemctl() { false; }\n"+readScript))
	if err != nil {
		t.Fatal(err)
	}
	return ruleset
}

// arrives sends a datagram over loopback, and then one to a port that every test's rules accept.
func arrives(t *testing.T, p Packet) bool {
	listen := func(port int) *net.UDPConn {
		socket, err := net.ListenUDP("udp4", &net.UDPAddr{Port: port})
		if err != nil {
			t.Fatal(err)
		}
		return socket
	}
	target, after := listen(p.Port), listen(openPort)
	defer target.Close()
	defer after.Close()
	sender, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(p.From, ephemeralPort)))
	if err != nil {
		t.Fatal(err)
	}
	defer sender.Close()
	for _, port := range []int{p.Port, openPort} {
		if _, err := sender.WriteToUDPAddrPort([]byte("x"), netip.AddrPortFrom(p.To, uint16(port))); err != nil {
			t.Fatal(err)
		}
	}
	_ = after.SetDeadline(time.Now().Add(time.Minute))
	if _, err := after.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	_ = target.SetDeadline(time.Now().Add(time.Second))
	raw, err := target.SyscallConn()
	var unread error
	peek := func(fd uintptr) { _, _, unread = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_DONTWAIT) }
	if err != nil || raw.Control(peek) != nil {
		t.Fatal(err)
	}
	return unread == nil
}

const openPort = 9

// dialect has the pieces that random rules are made of. Those in opaque are not understood.
type dialect struct {
	// load takes the whole ruleset on its input, in one call, which is much faster than a call for each rule.
	load, begin, chain, rule, end string
	matches, opaque, verdicts     []string
	policies                      [2]string
}

var dialects = map[string]dialect{
	"nftables": {
		load: "nft -f -",
		begin: `flush ruleset; add table inet t; add chain inet t c0 { type filter hook input priority 0; policy %s; }
			add set inet t ports { type inet_service; elements = { 81, 83 }; }
			add set inet t hosts { type ipv4_addr; flags interval; elements = { 127.0.0.2-127.0.0.3 }; }
			add rule inet t c0 udp dport 9 accept`,
		chain: "add chain inet t c%d", rule: "add rule inet t c%d %s %s", policies: [2]string{"accept", "drop"},
		matches: []string{
			"udp dport 80", "udp dport != 81", "udp dport { 80, 82-83 }", "udp dport @ports", "tcp dport 80",
			"tcp dport != 80", "th dport 82", "ip saddr 127.0.0.2", "ip saddr != 127.0.0.0/31", "ip saddr @hosts",
			"ip6 saddr != ::1", "ip daddr 127.0.0.0/8", "meta l4proto { tcp, udp }", `iifname "l*"`,
			`iifname != "veth*"`, `iifname { "eth0", "eth1" }`, "iif lo", "ct state new",
			"ct state established,related", "ct status dnat", "meta nfproto ipv6", "icmp type echo-request",
			"counter", "udp sport 53", "ip protocol udp",
		},
		opaque: []string{"meta mark 0", "meta mark 7", "ip ttl 64",
			"udp dport > 81", "ip saddr . udp dport { 127.0.0.2 . 80 }"},
		verdicts: []string{"accept", "drop", "reject", "return", "counter", "jump c%d", "goto c%d",
			"udp dport vmap { 80 : drop, 81 : accept, 82 : jump c%d }"},
	},
	"iptables": {
		load: "iptables-restore", end: "COMMIT",
		begin: "*filter\n:INPUT %s\n-N c0\n-A INPUT -p udp --dport 9 -j ACCEPT\n-A INPUT -j c0",
		chain: "-N c%d", rule: "-A c%d %s %s", policies: [2]string{"ACCEPT", "DROP"},
		matches: []string{
			"-p udp --dport 80", "-p udp ! --dport 81", "-p udp -m multiport --dports 80,82:83", "-p tcp --dport 80",
			"! -p tcp", "-p udp --sport 53", "-s 127.0.0.2", "! -s 127.0.0.0/31", "-d 127.0.0.0/8", "-i l+",
			"! -i veth+", "-i eth0", "-m conntrack --ctstate NEW", "-m state --state RELATED,ESTABLISHED",
			"-m addrtype --dst-type LOCAL", `-m comment --comment "a -j ACCEPT \" b"`,
		},
		opaque: []string{"-m mark --mark 0", "-m mark --mark 7", "-m ttl --ttl-eq 64",
			"-m limit --limit 1000/s --limit-burst 1000"},
		verdicts: []string{"-j ACCEPT", "-j DROP", "-j REJECT", "-j RETURN", "", "-j c%d", "-g c%d"},
	},
}

func (d dialect) draw(random *rand.Rand, matches []string) string {
	const chains = 3
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	lines := []string{d.load + " <<'END'", fmt.Sprintf(d.begin, pick(d.policies[:]))}
	for c := 1; c <= chains; c++ {
		lines = append(lines, fmt.Sprintf(d.chain, c))
	}
	for c := range chains {
		for range 3 {
			match, verdict := pick(matches), pick(d.verdicts)
			// nft refuses a rule that asks for two protocols.
			if strings.Contains(verdict, "vmap") {
				match = ""
			}
			lines = append(lines, fmt.Sprintf(d.rule, c, match, strings.Replace(verdict, "%d", fmt.Sprint(c+1), 1)))
		}
	}
	return strings.Join(append(lines, d.end, "END"), "\n")
}

// compareWithKernel loads one random ruleset, and returns how many of its packets are blocked, and how many pass.
func (d dialect) compareWithKernel(t *testing.T, seed uint64) (blocked, passed int) {
	understood, matches := seed%3 != 0, d.matches
	if !understood {
		matches = slices.Concat(d.opaque, d.matches[:5])
	}
	script := d.draw(rand.New(rand.NewPCG(seed, 0)), matches)
	shell(t, script)
	ruleset := readHere(t)
	var fix []string
	var fixed Packet
	for i := range 12 {
		from, to := netip.AddrFrom4([4]byte{127, 0, 0, byte(1 + i%3)}), netip.AddrFrom4([4]byte{127, 1, byte(seed), 1})
		p := Packet{Hook: Input, In: "lo", From: from, To: to, Protocol: "udp", Port: 80 + i%4}
		blocks, arrived := ruleset.Blocks(p), arrives(t, p)
		certain := len(blocks) > 0 && blocks[0].Certain
		if (certain && arrived) || (understood && certain == arrived) {
			t.Fatalf("seed %d: %+v arrives: %v, and has the blocks %+v, with\n%s", seed, p, arrived, blocks, script)
		}
		if !certain {
			passed++
			continue
		}
		blocked++
		fix, fixed = blocks[0].Commands(Rule{From: netip.PrefixFrom(from, 32), Protocol: "udp", Port: p.Port}, ""), p
	}
	if fix != nil {
		shell(t, strings.Join(fix, "\n"))
		if len(readHere(t).Blocks(fixed)) > 0 || !arrives(t, fixed) {
			t.Fatalf("seed %d: %q does not let %+v through\n%s", seed, fix, fixed, script)
		}
	}
	return blocked, passed
}

func TestVerdictsAgreeWithTheKernelAndTheCommandsFixThem(t *testing.T) {
	for name, d := range dialects {
		t.Run(name, func(t *testing.T) {
			isolate(t)
			var blocked, passed int
			for seed := range uint64(30) {
				moreBlocked, morePassed := d.compareWithKernel(t, seed)
				blocked, passed = blocked+moreBlocked, passed+morePassed
			}
			if blocked < 50 || passed < 50 {
				t.Errorf("the draw is one-sided: %d blocked, %d passed", blocked, passed)
			}
		})
	}
}
