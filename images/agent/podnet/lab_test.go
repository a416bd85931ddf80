//go:build linux

package podnet

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/kindlike/kindlike/images/agent/nettest"
	"github.com/kindlike/kindlike/images/agent/protocol"
)

// startAgent returns the process's ID, input and output.
func startAgent(t testing.TB, machine nettest.Namespace, role string, args ...string) (int, io.Writer, io.Reader) {
	process := exec.Command(args[0], args[1:]...)
	process.Env, process.Stderr = append(os.Environ(), nettest.RoleVariable+"="+role), t.Output()
	input, inErr := process.StdinPipe()
	output, outErr := process.StdoutPipe()
	machine.Do(t, func() error { return errors.Join(inErr, outErr, process.Start()) })
	t.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
	return process.Process.Pid, input, output
}

// startCheckPorts returns once the agent listens.
// Its result begins the check, and returns a function that waits for the failed paths.
func startCheckPorts(t *testing.T, machine nettest.Namespace, check protocol.PortCheck) func() func() []int {
	argument, err := json.Marshal(check)
	if err != nil {
		t.Fatal(err)
	}
	_, input, output := startAgent(t, machine, "check-ports", os.Args[0], string(argument))
	answers := json.NewDecoder(output)
	await := func() (failed []int) {
		if err := answers.Decode(&failed); err != nil {
			t.Fatal(err)
		}
		return failed
	}
	await()
	return func() func() []int {
		if _, err := io.WriteString(input, "\n"); err != nil {
			t.Fatal(err)
		}
		return await
	}
}

const restoredOthers = "/run/restored-others"

// runNetworkPod applies each network on its input, and answers with the host's public key.
func runNetworkPod() error {
	key, keyErr := privateKey(privateKeyFile)
	watcher, err := newChangeWatcher()
	if err := errors.Join(keyErr, err); err != nil {
		return err
	}
	var pod *networkPod
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var next podNetwork
		if err := input.Decode(&next); err != nil {
			return err
		}
		if pod == nil {
			pod = &networkPod{network: next, verifyPolicies: func() {}}
			pod.restoreOthers = func() error { return os.WriteFile(restoredOthers, nil, 0o644) }
			if err := pod.addDevices(); err != nil {
				return err
			}
			go pod.repairForever(watcher)
		}
		if err := pod.change(func(podNetwork) podNetwork { return next }); err != nil {
			return err
		}
		fmt.Println(key.PublicKey())
	}
	return nil
}

// lan is a switch that leads nowhere else.
type lan struct {
	testing.TB
	bridge nettest.Namespace
	ports  int
}

func newLAN(t testing.TB) *lan {
	l := &lan{TB: t, bridge: nettest.NewNamespace(t)}
	l.bridge.Run(t, "", "ip", "link", "add", "switch", "up", "type", "bridge")
	return l
}

// plugIn gives a machine the next address in both families.
func (l *lan) plugIn(machine nettest.Namespace) (v4, v6 netip.Addr) {
	l.ports++
	v4, v6 = netip.MustParseAddr(fmt.Sprint("192.0.2.", l.ports)), netip.MustParseAddr(fmt.Sprint("2001:db8::", l.ports))
	l.bridge.Batch(l, fmt.Sprintf("link add port%d up master switch type veth peer name eth0 netns %d",
		l.ports, machine.Thread))
	machine.Batch(l, "link set lo up", "link set eth0 up", fmt.Sprintf("address add %s/24 dev eth0", v4),
		fmt.Sprintf("address add %s/64 dev eth0 nodad", v6), "route add default via 192.0.2.254")
	return v4, v6
}

// testHost is a machine with a network pod, and files of its own.
type testHost struct {
	*nettest.Lab
	addresses []netip.Addr
	network   podNetwork
	key       string
	root      string
	input     io.Writer
	output    *bufio.Scanner
}

var (
	labPods     = []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:10:244::/56")}
	labServices = []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16")}
)

func (l *lan) addHost(wireGuard, guarded bool) *testHost {
	h := &testHost{Lab: nettest.NewLab(l), network: newPodNetwork()}
	v4, v6 := l.plugIn(h.Node)
	h.addresses = []netip.Addr{v4, v6}
	h.network.PodSubnets, h.network.ServiceSubnets, h.network.TunnelFrom = labPods, labServices, h.addresses
	h.network.WireGuard, h.network.OnHost = wireGuard, guarded
	h.network.OwnRanges = []netip.Prefix{
		netip.MustParsePrefix(fmt.Sprintf("10.244.%d.0/24", l.ports)),
		netip.MustParsePrefix(fmt.Sprintf("fd00:10:244:%d::/64", l.ports)),
	}
	const ownFiles = `mount -t tmpfs tmpfs /run; mkdir /run/upper /run/work
mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work /etc
rm -rf /etc/kindlike; exec "$0"`
	pid, input, output := startAgent(l.TB, h.Node, "network-pod", "unshare", "--mount", "sh", "-ec", ownFiles, os.Args[0])
	h.input, h.output, h.root = input, bufio.NewScanner(output), fmt.Sprintf("/proc/%d/root", pid)
	h.knows()
	return h
}

// knows makes these the host's only peers.
func (h *testHost) knows(peers ...*testHost) {
	h.Helper()
	h.network.Routes, h.network.PublicKeys = map[netip.Prefix]netip.Addr{}, map[netip.Prefix]string{}
	for _, peer := range peers {
		for i, podRange := range peer.network.OwnRanges {
			h.network.Routes[podRange], h.network.PublicKeys[podRange] = peer.addresses[i], peer.key
		}
	}
	if err := json.NewEncoder(h.input).Encode(h.network); err != nil || !h.output.Scan() {
		h.Fatalf("the network pod has ended: %v", err)
	}
	h.key = h.output.Text()
}

func (l *lan) addPair(wireGuard, guarded bool) (a, b *testHost) {
	a, b = l.addHost(wireGuard, guarded), l.addHost(wireGuard, guarded)
	a.knows(b)
	b.knows(a)
	return a, b
}

func (h *testHost) probe(request protocol.ProbeRequest) (failures protocol.ProbeFailures) {
	h.Helper()
	conn, err := net.Dial("unix", h.root+protocol.ProbeSocket)
	if err != nil {
		h.Fatal(err)
	}
	defer conn.Close()
	if err := errors.Join(json.NewEncoder(conn).Encode(request), json.NewDecoder(conn).Decode(&failures)); err != nil {
		h.Fatal(err)
	}
	return failures
}

func (h *testHost) expectToReach(peer *testHost) {
	h.Helper()
	nettest.Eventually(h, func() error {
		request := protocol.ProbeRequest{Peers: peer.network.OwnRanges, Timeout: 4 * time.Second}
		if failed := h.probe(request).Peers; len(failed) > 0 {
			return fmt.Errorf("the probe fails: %v", failed)
		}
		return nil
	})
}
