//go:build linux

package main

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// netns is a thread in a network namespace of its own, which has no way to any other network.
type netns struct {
	thread int
	work   chan func()
}

func newNetns(t testing.TB) netns {
	n, made := netns{work: make(chan func())}, make(chan error)
	go func() {
		// The thread ends with the goroutine, and the namespace with the thread.
		runtime.LockOSThread()
		n.thread = syscall.Gettid()
		made <- syscall.Unshare(syscall.CLONE_NEWNET)
		for do := range n.work {
			do()
		}
	}()
	t.Cleanup(func() { close(n.work) })
	if err := <-made; err != nil || !have("ip") || !have("ip6tables-restore") {
		t.Skipf("this needs root, ip and iptables: %v", err)
	}
	return n
}

func (n netns) do(t testing.TB, work func() error) {
	t.Helper()
	done := make(chan error)
	n.work <- func() { done <- work() }
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}

func (n netns) run(t testing.TB, stdin string, args ...string) (output string) {
	t.Helper()
	n.do(t, func() error {
		data, err := run(stdin, args[0], args[1:]...)
		output = string(data)
		return err
	})
	return output
}

// lab is a node with an enforcer, and links to its pods and to the world outside.
type lab struct {
	testing.TB
	node      netns
	enforcer  *enforcer
	published owners
	links     int
	sockets   map[netip.AddrPort]*net.UDPConn
	places    map[netip.Addr]netns
	arrivals  chan string
	sent      int
}

func newLab(t testing.TB, subnets ...netip.Prefix) *lab {
	l := &lab{
		TB: t, node: newNetns(t), arrivals: make(chan string, 10_000),
		sockets: map[netip.AddrPort]*net.UDPConn{}, places: map[netip.Addr]netns{},
	}
	l.node.do(t, func() error {
		return errors.Join(os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
			os.WriteFile("/proc/sys/net/ipv6/conf/all/forwarding", []byte("1"), 0),
			os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0))
	})
	l.startAgent(t.TempDir(), subnets)
	return l
}

// startAgent replaces the enforcer with one that remembers nothing.
func (l *lab) startAgent(resultsDir string, subnets []netip.Prefix) {
	l.enforcer = &enforcer{
		node: thisNode, subnets: subnets, resultsDir: resultsDir, tables: policyTables(subnets),
		publish: func(o owners) { l.published = o },
	}
}

func (l *lab) restartAgent() { l.startAgent(l.enforcer.resultsDir, l.enforcer.subnets) }

func (l *lab) sync(w world, now time.Time) {
	l.Helper()
	l.node.do(l, func() error {
		_, err := l.enforcer.sync(w, now)
		return err
	})
}

// connect makes a namespace with the addresses, which listens on each of the ports.
func (l *lab) connect(link string, addresses ...netip.Addr) {
	far := newNetns(l)
	// With fixed neighbours, a packet is delivered or dropped before the next is sent.
	const nearMAC, farMAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
	near := fmt.Sprintf("link add name %s address %s up type veth peer name eth0 address %s netns %d\n", link, nearMAC, farMAC, far.thread)
	there := "link set eth0 up\nlink set lo up\n"
	for _, address := range addresses {
		near += fmt.Sprintf("route replace %s dev %s\nneighbour add %[1]s dev %[2]s lladdr %s\n", address, link, farMAC)
		there += fmt.Sprintf("address add %s dev eth0 nodad\n", address)
	}
	for _, gateway := range []string{"169.254.0.1", "fe80::1"} {
		there += fmt.Sprintf("neighbour add %s dev eth0 lladdr %s\nroute add default via %[1]s dev eth0 onlink\n", gateway, nearMAC)
	}
	l.node.run(l, near, "ip", "-batch", "-")
	far.run(l, there, "ip", "-batch", "-")
	// The kernel takes a moment to notice the carrier, unless it is asked.
	l.node.run(l, "", "ip", "link", "show", link)
	far.run(l, "", "ip", "link", "show", "eth0")
	for _, address := range addresses {
		l.places[address] = far
		for _, port := range testPorts {
			l.listen(far, netip.AddrPortFrom(address, uint16(port)))
		}
	}
}

func (l *lab) listen(in netns, at netip.AddrPort) {
	var socket *net.UDPConn
	in.do(l, func() (err error) {
		socket, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
		return err
	})
	l.sockets[at] = socket
	l.Cleanup(func() { socket.Close() })
	go func() {
		for buffer := make([]byte, 100); ; {
			n, err := socket.Read(buffer)
			if err != nil {
				return
			}
			l.arrivals <- string(buffer[:n])
		}
	}()
}

// startPod does what the runtime does. It returns what ends the pod.
func (l *lab) startPod(pod corev1.Pod, addresses ...netip.Addr) (stop func()) {
	l.links++
	link := fmt.Sprintf("veth%08x", l.links)
	l.connect(link, addresses...)
	file := l.writeResult(pod, link, addresses)
	return func() {
		l.node.run(l, "", "ip", "link", "delete", link)
		l.node.do(l, func() error { return os.Remove(file) })
	}
}

func (l *lab) writeResult(pod corev1.Pod, link string, addresses []netip.Addr) (file string) {
	var ips []string
	for _, address := range addresses {
		ips = append(ips, fmt.Sprintf(`{"address": "%s/24", "interface": 1}`, address))
	}
	file = filepath.Join(l.enforcer.resultsDir, "kindnet-"+link+"-eth0")
	result := fmt.Appendf(nil, `{"kind": "cniCacheV1", "cniArgs": [["K8S_POD_UID", %q], ["K8S_POD_NAMESPACE", %q]],
		"result": {"interfaces": [{"name": %q}, {"name": "eth0", "sandbox": "/run/netns/x"}], "ips": [%s]}}`,
		pod.UID, pod.Namespace, link, strings.Join(ips, ","))
	if err := os.WriteFile(file, result, 0o600); err != nil {
		l.Fatal(err)
	}
	return file
}

func (l *lab) send(p packet, text string) {
	// A new socket makes a new connection.
	l.sent++
	l.places[p.from].do(l, func() error {
		from, to := netip.AddrPortFrom(p.from, uint16(1024+l.sent)), netip.AddrPortFrom(p.to, uint16(p.port))
		socket, err := net.DialUDP("udp", net.UDPAddrFromAddrPort(from), net.UDPAddrFromAddrPort(to))
		if err != nil {
			return err
		}
		defer socket.Close()
		_, err = socket.Write([]byte(text))
		return err
	})
}

// expect sends each packet once, and fails unless just the allowed ones arrive.
func (l *lab) expect(when string, allowed map[packet]bool) {
	l.Helper()
	awaited := map[string]bool{}
	for p, passes := range allowed {
		l.send(p, fmt.Sprint(p))
		if passes {
			awaited[fmt.Sprint(p)] = true
		}
	}
	l.await(when, awaited)
}

func (l *lab) await(when string, awaited map[string]bool) {
	l.Helper()
	for {
		patience := 20 * time.Second
		if len(awaited) == 0 {
			patience = 20 * time.Millisecond
		}
		select {
		case text := <-l.arrivals:
			if !awaited[text] {
				l.Fatalf("%s: %s got through", when, text)
			}
			delete(awaited, text)
		case <-time.After(patience):
			if len(awaited) > 0 {
				l.Fatalf("%s: these did not arrive: %v", when, slices.Collect(maps.Keys(awaited)))
			}
			return
		}
	}
}

// One enforcer goes from each model to the next, so this also tests that changing only some chains is enough.
func TestRealPacketsAgreeWithTheAPIsSemantics(t *testing.T) {
	l, pods := newLab(t, testSubnets...), 6
	elsewhere := slices.Clone(outsiders)
	for i := 0; i < pods; i += 2 {
		l.startPod(testPod(i, "a", nil), addressesOf(i)...)
		elsewhere = append(elsewhere, addressesOf(i+1)...)
	}
	l.connect("uplink", elsewhere...)
	for seed := range uint64(8) {
		m := randomModel(seed, pods, 5, 3)
		l.sync(m.world(t), time.Now())
		allowed := map[packet]bool{}
		for _, p := range m.packets(corev1.ProtocolUDP) {
			allowed[p] = m.allows(p)
		}
		l.expect(fmt.Sprint("seed ", seed), allowed)
	}
	l.restartAgent()
	l.sync(model{}.world(t), time.Now())
	if left := l.node.run(t, "", "sh", "-ec", "iptables-save; ip6tables-save"); strings.Contains(left, chainPrefix) {
		t.Errorf("with no policy, there is still:\n%s", left)
	}
}

// friendsOnly denies all in the namespace a, but that friends may send.
func friendsOnly(pods ...corev1.Pod) model {
	both := []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress}
	a := metav1.ObjectMeta{Namespace: "a"}
	return model{pods: pods, policies: []networkingv1.NetworkPolicy{
		{ObjectMeta: a, Spec: networkingv1.NetworkPolicySpec{PolicyTypes: both}},
		{ObjectMeta: a, Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: friend}, PolicyTypes: both, Egress: []networkingv1.NetworkPolicyEgressRule{{}},
		}},
	}}
}

var friend = labels.Set{"role": "friend"}

// unreported is a pod of thisNode whose status has no address yet.
func unreported(index int, namespace string, set labels.Set) corev1.Pod {
	pod := testPod(2*index, namespace, set)
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending}
	return pod
}

// ipv4Lab has one outsider. ways says whether an address may send to it, and be sent to.
func ipv4Lab(t *testing.T) (l *lab, ways func(address netip.Addr, out, in bool) map[packet]bool) {
	l = newLab(t, testSubnets[0])
	l.connect("uplink", outsiders[0])
	return l, func(address netip.Addr, out, in bool) map[packet]bool {
		return map[packet]bool{{from: address, to: outsiders[0], port: 80}: out, {from: outsiders[0], to: address, port: 80}: in}
	}
}

func TestANewPodIsHeldUntilItsPoliciesAreKnown(t *testing.T) {
	l, ways := ipv4Lab(t)
	early, late, free := addressesOf(0)[0], addressesOf(2)[0], addressesOf(4)[0]
	pods := []corev1.Pod{unreported(0, "b", nil), unreported(1, "a", friend), unreported(2, "b", nil)}
	l.startPod(pods[0], early)
	// This is what happens before the kubelet starts, and when the first policy comes.
	l.node.do(t, func() error { return l.enforcer.tables[0].holdNewLinks(l.enforcer.subnets) })
	l.startPod(pods[1], late)
	l.expect("a pod from before the hold", ways(early, true, true))
	l.expect("with no agent", ways(late, false, false))
	l.restartAgent()
	l.sync(world{}, time.Now())
	l.expect("with no API", ways(late, false, false))
	l.sync(world{policies: friendsOnly().world(t).policies}, time.Now())
	l.expect("with no list of pods", ways(late, false, false))
	l.startPod(pods[2], free)
	l.sync(friendsOnly().world(t), time.Now())
	l.expect("before the pod is listed", ways(late, false, false))
	l.expect("in a namespace with no policies", ways(free, true, true))
	unbound := pods[1]
	unbound.Spec.NodeName = ""
	l.sync(friendsOnly(unbound).world(t), time.Now())
	l.expect("before the pod is seen to be bound", ways(late, false, false))
	l.sync(friendsOnly(pods...).world(t), time.Now())
	l.expect("before the kubelet reports", ways(late, true, false))
	l.restartAgent()
	l.sync(world{}, time.Now())
	l.expect("after a restart with no API", ways(late, true, false))
	l.sync(friendsOnly(pods...).world(t), time.Now())
	for _, flushed := range []bool{true, false} {
		if flushed {
			l.node.run(t, "", "iptables", "-t", "mangle", "-F")
		}
		l.node.do(t, func() error {
			lost, err := l.enforcer.restoreLostRules()
			if err == nil && lost != flushed {
				err = fmt.Errorf("flushed: %v, but rules were lost: %v", flushed, lost)
			}
			return err
		})
		l.expect("after a flush, with no word from the API", ways(late, true, false))
	}
}

func TestAPodInheritsNothingWithAnAddress(t *testing.T) {
	l, ways := ipv4Lab(t)
	address, now := addressesOf(0)[0], time.Now()
	old, next := testPod(0, "a", friend), unreported(1, "a", nil)
	stop := l.startPod(old, address)
	l.sync(friendsOnly(old).world(t), now)
	near, far := netip.AddrPortFrom(address, 81), netip.AddrPortFrom(outsiders[0], 81)
	must(l.sockets[near].WriteToUDPAddrPort([]byte("request"), far))
	must(l.sockets[far].WriteToUDPAddrPort([]byte("reply"), near))
	l.await("an allowed connection", map[string]bool{"request": true, "reply": true})

	stop()
	l.startPod(next, address)
	l.expect("with no agent", ways(address, false, false))
	l.restartAgent()
	l.sync(friendsOnly(next).world(t), now)
	must(l.sockets[near].WriteToUDPAddrPort([]byte("a request on the old connection"), far))
	must(l.sockets[far].WriteToUDPAddrPort([]byte("a reply on the old connection"), near))
	l.expect("under its own policies", ways(address, false, false))
}

func TestAPodWaitsWhileOtherNodesTakeItForAnother(t *testing.T) {
	l, ways := ipv4Lab(t)
	address, now := addressesOf(0)[0], time.Now()
	// After a restart, the API still has the address in the old pod's status.
	w := friendsOnly(testPod(0, "a", friend), unreported(1, "b", nil)).world(t)
	w.addresses = []apiConfigMap{{}}
	l.sync(w, now)
	l.startPod(unreported(1, "b", nil), address)
	l.sync(w, now)
	l.sync(w, now.Add(time.Hour))
	l.expect("before the address is published", ways(address, false, false))
	w.addresses[0].Data = map[string]string{thisNode: fmt.Sprintf(`{"%s": %q}`, address, l.published[address])}
	l.sync(w, now.Add(time.Hour))
	l.expect("as it is published", ways(address, false, false))
	l.sync(w, now.Add(time.Hour+reuseDelay))
	l.expect("later", ways(address, true, true))
}

// policyPerPod has policies that each select one pod, and allow its namespace on one port. All pods are on thisNode.
func policyPerPod(pods, policies int) (m model) {
	for i := range pods {
		m.pods = append(m.pods, testPod(2*i, "a", labels.Set{"app": fmt.Sprint(i)}))
	}
	for i := range policies {
		m.policies = append(m.policies, networkingv1.NetworkPolicy{
			ObjectMeta: metav1.ObjectMeta{Namespace: "a"},
			Spec: networkingv1.NetworkPolicySpec{
				PodSelector: metav1.LabelSelector{MatchLabels: m.pods[i%pods].Labels},
				PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
				Ingress: []networkingv1.NetworkPolicyIngressRule{{
					From:  []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{}}},
					Ports: []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt(1000 + i))}},
				}},
			},
		})
	}
	return m
}

// BenchmarkPolicyChange times how long a change takes to reach the kernel, with 100 pods on the node and 200 policies.
func BenchmarkPolicyChange(b *testing.B) {
	random := randomModel(1, 200, 200, 25)
	random.pods = slices.DeleteFunc(random.pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName != thisNode })
	for name, m := range map[string]model{"per-pod": policyPerPod(100, 200), "random": random} {
		l, whole := newLab(b, testSubnets[0]), m.world(b)
		for i, pod := range m.pods {
			link := fmt.Sprintf("veth%08x", i)
			l.node.run(b, "", "ip", "link", "add", "name", link, "type", "veth", "peer", "name", fmt.Sprint("far", i))
			l.writeResult(pod, link, addressesOf(2 * i)[:1])
		}
		for change, other := range map[string]world{
			"one-policy":   model{m.namespaces, m.pods, m.policies[1:]}.world(b),
			"one-pod":      model{m.namespaces, m.pods[1:], m.policies}.world(b),
			"all-policies": model{m.namespaces, m.pods, nil}.world(b),
		} {
			b.Run(name+"/"+change, func(b *testing.B) {
				l.TB = b
				for b.Loop() {
					b.StopTimer()
					l.sync(other, time.Now())
					b.StartTimer()
					l.sync(whole, time.Now())
				}
				b.ReportMetric(float64(l.enforcer.tables[0].installed.size()), "lines")
			})
		}
	}
}
