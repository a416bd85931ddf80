package ssh

import (
	"fmt"
	"io"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/firewall"
	"github.com/kindlike/kindlike/pkg/internal/secret"
)

var usualNetwork = node.Network{
	PodSubnets:     []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")},
	ServiceSubnets: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16")},
	Tunnel:         node.WireGuard,
}

// hostsNamed makes control planes of names that begin with "c", and new hosts of those that end with "+".
func hostsNamed(names ...string) (members []*member) {
	for i, name := range names {
		m := &member{remote: &remote{target: config.SSH{Host: strings.TrimSuffix(name, "+")}}, role: config.Worker}
		address := netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})
		m.setup = &setup{rules: &firewall.Ruleset{}, addresses: node.Addresses{V4: address}}
		if name[0] == 'c' {
			m.role = config.ControlPlane
		}
		if strings.HasSuffix(name, "+") {
			m.setup.desired = &config.Node{Role: m.role}
		}
		members = append(members, m)
	}
	return members
}

func TestEveryPortThatIsUsedIsTriedAndNoOther(t *testing.T) {
	kubeadm, k0s := node.HostRequirements{APIPort: 6443}, node.HostRequirements{APIPort: 6443, Ports: []int{9443}}
	foreign := node.Network{ServiceSubnets: usualNetwork.ServiceSubnets, ExternalEtcd: true}
	for _, test := range []struct {
		hosts        string
		requirements node.HostRequirements
		network      node.Network
		want         string
	}{
		{"c+", kubeadm, usualNetwork, ""},
		{"c w1 w2+", kubeadm, usualNetwork, "c>w2:10250 c>w2:4789 w1>w2:4789 w2>c:4789 w2>c:6443 w2>w1:4789"},
		{"c1 c2+", k0s, usualNetwork, "c1>c2:10250 c1>c2:2380 c1>c2:4789 c1>c2:6443 c1>c2:9443 " +
			"c2>c1:10250 c2>c1:2380 c2>c1:4789 c2>c1:6443 c2>c1:9443"},
		{"c1+ c2+", kubeadm, foreign, "c1>c2:10250 c1>c2:6443 c2>c1:10250 c2>c1:6443"},
		{"c w+", node.HostRequirements{APIPort: 6443, TunnelsToKubelets: true}, usualNetwork, "c>w:4789 w>c:4789 w>c:6443"},
	} {
		var got []string
		check := networkCheck{hostsNamed(strings.Fields(test.hosts)...), test.requirements, test.network, false}
		for _, p := range check.paths() {
			got = append(got, fmt.Sprintf("%s>%s:%d", p.from, p.to, p.number))
		}
		slices.Sort(got)
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %s", test.hosts, got)
		}
	}
}

func TestAPortThatNoHostBlocksIsBlamedOnTheNetwork(t *testing.T) {
	members := hostsNamed("c+", "w1+", "w2+")
	paths := networkCheck{members, node.HostRequirements{APIPort: 6443}, usualNetwork, false}.paths()
	var failed []int
	for id, p := range paths {
		if p.to == members[2] && p.protocol == "udp" {
			failed = append(failed, id)
		}
	}
	judgePaths(paths, failed)
	const want = "host w2: UDP 4789 (the pod network's WireGuard) at 192.0.2.3 cannot be reached from c, w1, " +
		"and no host's rules explain that; open it in the network between them, or set the node's address"
	if err := report(members, func(s *setup) findings { return s.findings }); err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}

func TestSubnetsAreComparedWithEveryAddressAndRoute(t *testing.T) {
	for line, want := range map[string]string{
		"address eth1 10.244.7.1/24": "its address 10.244.7.1/24 on eth1 overlaps " +
			"the cluster's podSubnet 10.244.0.0/16; choose another networking.podSubnet, such as 10.220.0.0/16",
		"route 10.96.5.0/24 via 192.0.2.1 dev eth0": "its route to 10.96.5.0/24 overlaps " +
			"the cluster's serviceSubnet 10.96.0.0/16; choose another networking.serviceSubnet, such as 10.221.0.0/16",
		"route blackhole 10.244.1.7 table 7":            "its route to 10.244.1.7 overlaps",
		"route 10.128.0.0/9 via 192.0.2.1 dev eth0":     "such as 172.20.0.0/16",
		"route 0.0.0.0/1 via 192.0.2.1 dev tun0":        "",
		"route default via 192.0.2.1 dev eth0":          "",
		"route local 127.0.0.0/8 dev lo table local":    "",
		"route 10.245.0.0/16 dev eth0\nroute fe80::/64": "",
	} {
		s := &setup{facts: parseFacts(line)}
		s.checkSubnets(usualNetwork, s.facts.usedNetworks(), false)
		if len(s.problems) != min(len(want), 1) || !strings.Contains(strings.Join(s.problems, ""), want) {
			t.Errorf("%s: got %q", line, s.problems)
		}
	}
	joining := &setup{facts: parseFacts("route 10.128.0.0/9 via 192.0.2.1 dev eth0")}
	joining.checkSubnets(usualNetwork, nil, true)
	if len(joining.problems) != 0 || len(joining.warnings) != 1 {
		t.Errorf("a wide route on a host that joins gives %+v", joining.findings)
	}
}

func TestMissingBinariesBecomeALineOrAnInstall(t *testing.T) {
	for manager, want := range map[string]string{
		"apt-get": "sudo apt-get update && sudo apt-get install -y --no-install-recommends conntrack iproute2 iptables",
		"dnf":     "sudo dnf install -y conntrack-tools iproute iptables",
		"":        "",
	} {
		for _, install := range []bool{false, true} {
			s := &setup{sudo: "sudo ", facts: parseFacts("binary bash\npackage-manager " + manager)}
			s.checkBinaries(strings.Fields("bash bridge conntrack ip ip6tables iptables"), install)
			got := strings.Join(s.commands, "") + commandLine(s.installs, s.sudo)
			if got != want || (len(s.problems) == 0) != (install && manager != "") {
				t.Errorf("%s, %v: got %q and %q", manager, install, got, s.problems)
			}
		}
	}
}

func TestWhatAShellPrintsBeforeACommandIsDropped(t *testing.T) {
	for shell, want := range map[string][2]string{
		`echo hello; printf '[kindlike'; seq 9999 >&2; exec "$@"`: {"out " + outputMark, "err"},
		`exec "$@"`:                   {"out " + outputMark, "err"},
		`echo This account is closed`: {"", "This account is closed\n"},
	} {
		var stdout, stderr strings.Builder
		command, ended := withoutBanner(node.Command{
			Args: []string{"sh", "-c", `printf 'out %s' "$0"; printf err >&2`, outputMark}, Stdout: &stdout, Stderr: &stderr,
		})
		login := exec.CommandContext(t.Context(), "sh", append([]string{"-c", shell, "sh"}, command.Args...)...)
		login.Stdout, login.Stderr = command.Stdout, command.Stderr
		err := login.Run()
		ended()
		if got := [2]string{stdout.String(), stderr.String()}; err != nil || got != want {
			t.Errorf("%s: got %q, %v", shell, got, err)
		}
	}
	var stdout strings.Builder
	bytewise := &afterMark{mark: outputMark, to: &stdout}
	for _, b := range []byte("hello" + outputMark + "data") {
		_, _ = bytewise.Write([]byte{b})
	}
	if stdout.String() != "data" {
		t.Errorf("a byte at a time gives %q", &stdout)
	}
}

func TestSudoOnATerminalGetsThePasswordOnlyAfterItsPrompt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen strings.Builder
		command := rootAccess{sudo: true, password: secret.New("hunter2")}.elevate(
			node.Command{Terminal: &node.Terminal{}, Stdin: strings.NewReader("typed"), Stdout: &screen})
		sent := make(chan []byte, 1)
		go func() {
			input, _ := io.ReadAll(command.Stdin)
			sent <- input
		}()
		_, _ = io.WriteString(command.Stdout, "a lecture\n"+terminalPrompt[:4])
		synctest.Wait()
		if len(sent) > 0 {
			t.Fatal("the password was sent before the prompt")
		}
		for _, text := range []string{terminalPrompt[4:], "\r\nout", "put\n"} {
			_, _ = io.WriteString(command.Stdout, text)
		}
		if input := string(<-sent); input != "hunter2\ntyped" || screen.String() != "output\n" {
			t.Errorf("sudo got %q, and the screen %q", input, &screen)
		}
	})
}
