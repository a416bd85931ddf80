//go:build linux

package policy

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kindlike/kindlike/images/agent/nettest"
	"github.com/kindlike/kindlike/images/agent/protocol"
)

// lab is a node with an enforcer.
type lab struct {
	*nettest.Lab
	enforcer  *enforcer
	published owners
	links     int
	sent      int
}

func newLab(t testing.TB, subnets ...netip.Prefix) *lab {
	l := &lab{Lab: nettest.NewLab(t)}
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

func (l *lab) sync(c cache, now time.Time) {
	l.Helper()
	l.Node.Do(l, func() error {
		_, err := l.enforcer.sync(c, now)
		return err
	})
}

// startPod does what the runtime does. It returns what ends the pod.
func (l *lab) startPod(pod corev1.Pod, addresses ...netip.Addr) (stop func()) {
	l.links++
	link := fmt.Sprintf("veth%08x", l.links)
	l.Connect(link, addresses...)
	file := l.writeResult(pod, link, addresses)
	return func() {
		l.Node.Run(l, "", "ip", "link", "delete", link)
		l.Node.Do(l, func() error { return os.Remove(file) })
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
	l.Places[p.from].Do(l, func() error {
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
		timeout := 20 * time.Second
		if len(awaited) == 0 {
			timeout = 20 * time.Millisecond
		}
		select {
		case text := <-l.Arrivals:
			if !awaited[text] {
				l.Fatalf("%s: %s got through", when, text)
			}
			delete(awaited, text)
		case <-time.After(timeout):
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
	l.Connect("uplink", elsewhere...)
	for seed := range uint64(8) {
		m := randomModel(seed, pods, 5, 3)
		l.sync(m.cache(t), time.Now())
		allowed := map[packet]bool{}
		for _, p := range m.packets(corev1.ProtocolUDP) {
			allowed[p] = m.allows(p)
		}
		l.expect(fmt.Sprint("seed ", seed), allowed)
	}
	l.restartAgent()
	l.sync(model{}.cache(t), time.Now())
	left := l.Node.Run(t, "", "sh", "-ec", "iptables-save; ip6tables-save")
	if strings.Contains(left, protocol.ChainPrefix) {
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
			PodSelector: metav1.LabelSelector{MatchLabels: friend}, PolicyTypes: both,
			Egress: []networkingv1.NetworkPolicyEgressRule{{}},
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
	l.Connect("uplink", outsiders[0])
	return l, func(address netip.Addr, out, in bool) map[packet]bool {
		return map[packet]bool{
			{from: address, to: outsiders[0], port: 80}: out,
			{from: outsiders[0], to: address, port: 80}: in,
		}
	}
}

func TestANewPodIsHeldUntilItsPoliciesAreKnown(t *testing.T) {
	l, ways := ipv4Lab(t)
	early, late, free := addressesOf(0)[0], addressesOf(2)[0], addressesOf(4)[0]
	pods := []corev1.Pod{unreported(0, "b", nil), unreported(1, "a", friend), unreported(2, "b", nil)}
	l.startPod(pods[0], early)
	// This is what happens before the kubelet starts, and when the first policy comes.
	l.Node.Do(t, func() error { return l.enforcer.tables[0].holdNewLinks(l.enforcer.subnets) })
	l.startPod(pods[1], late)
	l.expect("a pod from before the hold", ways(early, true, true))
	l.expect("with no agent", ways(late, false, false))
	l.restartAgent()
	l.sync(cache{}, time.Now())
	l.expect("with no API", ways(late, false, false))
	l.sync(cache{policies: friendsOnly().cache(t).policies}, time.Now())
	l.expect("with no list of pods", ways(late, false, false))
	l.startPod(pods[2], free)
	l.sync(friendsOnly().cache(t), time.Now())
	l.expect("before the pod is listed", ways(late, false, false))
	l.expect("in a namespace with no policies", ways(free, true, true))
	unbound := pods[1]
	unbound.Spec.NodeName = ""
	l.sync(friendsOnly(unbound).cache(t), time.Now())
	l.expect("before the pod is seen to be bound", ways(late, false, false))
	l.sync(friendsOnly(pods...).cache(t), time.Now())
	l.expect("before the kubelet reports", ways(late, true, false))
	l.restartAgent()
	l.sync(cache{}, time.Now())
	l.expect("after a restart with no API", ways(late, true, false))
	l.sync(friendsOnly(pods...).cache(t), time.Now())
	for _, flushed := range []bool{true, false} {
		if flushed {
			l.Node.Run(t, "", "iptables", "-t", "mangle", "-F")
		}
		l.Node.Do(t, func() error {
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
	l.sync(friendsOnly(old).cache(t), now)
	near, far := netip.AddrPortFrom(address, 81), netip.AddrPortFrom(outsiders[0], 81)
	must(l.Sockets[near].WriteToUDPAddrPort([]byte("request"), far))
	must(l.Sockets[far].WriteToUDPAddrPort([]byte("reply"), near))
	l.await("an allowed connection", map[string]bool{"request": true, "reply": true})

	stop()
	l.startPod(next, address)
	l.expect("with no agent", ways(address, false, false))
	l.restartAgent()
	l.sync(friendsOnly(next).cache(t), now)
	must(l.Sockets[near].WriteToUDPAddrPort([]byte("a request on the old connection"), far))
	must(l.Sockets[far].WriteToUDPAddrPort([]byte("a reply on the old connection"), near))
	l.expect("under its own policies", ways(address, false, false))
}

func TestAPodWaitsWhileOtherNodesTakeItForAnother(t *testing.T) {
	l, ways := ipv4Lab(t)
	address, now := addressesOf(0)[0], time.Now()
	// After a restart, the API still has the address in the old pod's status.
	c := friendsOnly(testPod(0, "a", friend), unreported(1, "b", nil)).cache(t)
	c.addresses = []apiConfigMap{{}}
	l.sync(c, now)
	l.startPod(unreported(1, "b", nil), address)
	l.sync(c, now)
	l.sync(c, now.Add(time.Hour))
	l.expect("before the address is published", ways(address, false, false))
	c.addresses[0].Data = map[string]string{thisNode: fmt.Sprintf(`{"%s": %q}`, address, l.published[address])}
	l.sync(c, now.Add(time.Hour))
	l.expect("as it is published", ways(address, false, false))
	l.sync(c, now.Add(time.Hour+reuseDelay))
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
		l, whole := newLab(b, testSubnets[0]), m.cache(b)
		for i, pod := range m.pods {
			link := fmt.Sprintf("veth%08x", i)
			l.Node.Run(b, "", "ip", "link", "add", "name", link, "type", "veth", "peer", "name", fmt.Sprint("far", i))
			l.writeResult(pod, link, addressesOf(2 * i)[:1])
		}
		for change, other := range map[string]cache{
			"one-policy":   model{m.namespaces, m.pods, m.policies[1:]}.cache(b),
			"one-pod":      model{m.namespaces, m.pods[1:], m.policies}.cache(b),
			"all-policies": model{m.namespaces, m.pods, nil}.cache(b),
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
