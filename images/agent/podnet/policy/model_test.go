//go:build linux

package policy

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kindlike/kindlike/images/agent/nettest"
)

// model is a cluster in Kubernetes' own types. It judges packets by the API's rules, and shares no code with the agent.
type model struct {
	namespaces []corev1.Namespace
	pods       []corev1.Pod
	policies   []networkingv1.NetworkPolicy
}

// packet is the first of a connection.
type packet struct {
	from, to netip.Addr
	protocol corev1.Protocol
	port     int32
}

func (p packet) String() string { return fmt.Sprint(p.from, " > ", p.to, " ", p.protocol, ":", p.port) }

const thisNode = "here"

var (
	testSubnets = []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:244::/56")}
	outsiders   = []netip.Addr{netip.MustParseAddr("192.0.2.7"), netip.MustParseAddr("2001:db8::7")}
)

// allows is the verdict of thisNode, which answers for its own pods.
func (m model) allows(p packet) bool {
	sender, receiver := m.podAt(p.from), m.podAt(p.to)
	return m.podAllows(sender, networkingv1.PolicyTypeEgress, p.to, p) &&
		m.podAllows(receiver, networkingv1.PolicyTypeIngress, p.from, p)
}

func (m model) podAt(address netip.Addr) *corev1.Pod {
	text := address.String()
	for i := range m.pods {
		pod := &m.pods[i]
		running := !pod.Spec.HostNetwork && pod.Status.Phase == corev1.PodRunning
		if running && slices.Contains(pod.Status.PodIPs, corev1.PodIP{IP: text}) {
			return pod
		}
	}
	return nil
}

func (m model) podAllows(pod *corev1.Pod, kind networkingv1.PolicyType, other netip.Addr, p packet) bool {
	if pod == nil || pod.Spec.NodeName != thisNode || p.from == p.to {
		return true
	}
	isolated := false
	for _, policy := range m.policies {
		if policy.Namespace != pod.Namespace || !slices.Contains(policy.Spec.PolicyTypes, kind) ||
			!selects(&policy.Spec.PodSelector, pod.Labels) {
			continue
		}
		isolated = true
		for _, r := range policy.Spec.Ingress {
			if kind == networkingv1.PolicyTypeIngress && m.hasPort(r.Ports, p) && m.hasPeer(r.From, policy.Namespace, other) {
				return true
			}
		}
		for _, r := range policy.Spec.Egress {
			if kind == networkingv1.PolicyTypeEgress && m.hasPort(r.Ports, p) && m.hasPeer(r.To, policy.Namespace, other) {
				return true
			}
		}
	}
	return !isolated
}

func (m model) hasPort(ports []networkingv1.NetworkPolicyPort, p packet) bool {
	return len(ports) == 0 || slices.ContainsFunc(ports, func(port networkingv1.NetworkPolicyPort) bool {
		switch {
		case *port.Protocol != p.protocol:
			return false
		case port.Port == nil:
			return true
		case port.EndPort != nil:
			return port.Port.IntVal <= p.port && p.port <= *port.EndPort
		case port.Port.Type == intstr.Int:
			return port.Port.IntVal == p.port
		}
		receiver := m.podAt(p.to)
		named := corev1.ContainerPort{Name: port.Port.StrVal, Protocol: p.protocol, ContainerPort: p.port}
		return receiver != nil && slices.Contains(receiver.Spec.Containers[0].Ports, named)
	})
}

func (m model) hasPeer(peers []networkingv1.NetworkPolicyPeer, namespace string, address netip.Addr) bool {
	within := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(address) }
	return len(peers) == 0 || slices.ContainsFunc(peers, func(peer networkingv1.NetworkPolicyPeer) bool {
		if peer.IPBlock != nil {
			return within(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, within)
		}
		pod := m.podAt(address)
		if pod == nil || (peer.PodSelector != nil && !selects(peer.PodSelector, pod.Labels)) {
			return false
		}
		if peer.NamespaceSelector == nil {
			return pod.Namespace == namespace
		}
		return slices.ContainsFunc(m.namespaces, func(n corev1.Namespace) bool {
			return n.Name == pod.Namespace && selects(peer.NamespaceSelector, n.Labels)
		})
	})
}

func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	return must(metav1.LabelSelectorAsSelector(selector)).Matches(set)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// cache is the model as the agent would read it.
func (m model) cache(t testing.TB) cache {
	c := cache{addresses: []apiConfigMap{}}
	reread(t, m.namespaces, &c.namespaces)
	reread(t, m.pods, &c.pods)
	reread(t, m.policies, &c.policies)
	return c
}

func reread[From, To any](t testing.TB, from []From, to *[]To) {
	if err := json.Unmarshal(must(json.Marshal(append([]From{}, from...))), to); err != nil {
		t.Fatal(err)
	}
}

// addressesOf gives the even pods to thisNode's range, and the odd ones to another's.
func addressesOf(index int) []netip.Addr {
	return []netip.Addr{
		netip.MustParseAddr(fmt.Sprintf("10.244.%d.%d", index%2, 2+index/2)),
		netip.MustParseAddr(fmt.Sprintf("fd00:244:0:%d::%x", index%2, 2+index/2)),
	}
}

func testPod(index int, namespace string, set labels.Set) corev1.Pod {
	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, UID: types.UID(fmt.Sprint("pod-", index)), Labels: set},
		Spec:       corev1.PodSpec{NodeName: []string{thisNode, "there"}[index%2], Containers: []corev1.Container{{}}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	}
	for _, address := range addressesOf(index) {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: address.String()})
	}
	return pod
}

// dice draws the parts of a model. Labels take one of so many values.
type dice struct {
	*rand.Rand
	values int
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func some[T any](d dice, most int, draw func() T) (drawn []T) {
	for range d.IntN(most + 1) {
		drawn = append(drawn, draw())
	}
	return drawn
}

func randomModel(seed uint64, pods, policies, values int) (m model) {
	d, names := dice{rand.New(rand.NewPCG(seed, 0)), values}, []string{"a", "b", "c"}
	for _, name := range names {
		set := d.labels()
		set[corev1.LabelMetadataName] = name
		m.namespaces = append(m.namespaces, corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set}})
	}
	for i := range pods {
		pod := testPod(i, pick(d, "a", "a", "b", "c"), d.labels())
		for _, name := range []string{"web", "admin"}[d.IntN(3):] {
			pod.Spec.Containers[0].Ports = append(pod.Spec.Containers[0].Ports,
				corev1.ContainerPort{Name: name, Protocol: d.protocol(), ContainerPort: pick(d, nettest.Ports...)})
		}
		if i%2 == 1 {
			pod.Spec.HostNetwork = d.IntN(10) == 0
			pod.Status.Phase = pick(d, corev1.PodRunning, corev1.PodRunning, corev1.PodRunning, corev1.PodSucceeded)
		}
		m.pods = append(m.pods, pod)
	}
	for range policies {
		m.policies = append(m.policies, d.policy(pick(d, "a", "a", "b")))
	}
	return m
}

// value may be empty, which is not the same as a missing label.
func (d dice) value() string {
	if n := d.IntN(d.values); n > 0 {
		return fmt.Sprint("v", n)
	}
	return ""
}

func (d dice) protocol() corev1.Protocol {
	return pick(d, corev1.ProtocolUDP, corev1.ProtocolUDP, corev1.ProtocolTCP, corev1.ProtocolSCTP)
}

func (d dice) labels() labels.Set {
	set := labels.Set{}
	for _, key := range []string{"app", "tier"} {
		if d.IntN(4) > 0 {
			set[key] = d.value()
		}
	}
	return set
}

func (d dice) selector() *metav1.LabelSelector {
	selector := &metav1.LabelSelector{MatchExpressions: some(d, 1+d.IntN(2), func() metav1.LabelSelectorRequirement {
		r := metav1.LabelSelectorRequirement{Key: pick(d, "app", "tier"), Operator: pick(d, metav1.LabelSelectorOpIn,
			metav1.LabelSelectorOpNotIn, metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist)}
		if r.Operator == metav1.LabelSelectorOpIn || r.Operator == metav1.LabelSelectorOpNotIn {
			r.Values = append(some(d, 1, d.value), d.value())
		}
		return r
	})}
	if d.IntN(4) == 0 {
		selector.MatchLabels = d.labels()
	}
	return selector
}

func (d dice) peer() networkingv1.NetworkPolicyPeer {
	return pick(d,
		networkingv1.NetworkPolicyPeer{PodSelector: d.selector()},
		networkingv1.NetworkPolicyPeer{NamespaceSelector: d.selector()},
		networkingv1.NetworkPolicyPeer{NamespaceSelector: d.selector(), PodSelector: d.selector()},
		networkingv1.NetworkPolicyPeer{IPBlock: pick(d,
			&networkingv1.IPBlock{CIDR: "0.0.0.0/0", Except: []string{"10.244.0.0/16"}},
			&networkingv1.IPBlock{CIDR: "10.244.0.0/23", Except: []string{"10.244.0.2/31", "10.244.1.3/32"}},
			&networkingv1.IPBlock{CIDR: "10.244.1.0/30"},
			&networkingv1.IPBlock{CIDR: "::/0", Except: []string{"fd00:244:0:1::/64"}},
		)})
}

func (d dice) port() networkingv1.NetworkPolicyPort {
	protocol := new(d.protocol())
	return pick(d,
		networkingv1.NetworkPolicyPort{Protocol: protocol},
		networkingv1.NetworkPolicyPort{Protocol: protocol, Port: new(intstr.FromInt32(pick(d, nettest.Ports...)))},
		networkingv1.NetworkPolicyPort{
			Protocol: protocol, Port: new(intstr.FromInt32(81)), EndPort: new(pick(d, nettest.Ports[1:]...)),
		},
		networkingv1.NetworkPolicyPort{Protocol: protocol, Port: new(intstr.FromString(pick(d, "web", "admin")))})
}

func (d dice) policy(namespace string) networkingv1.NetworkPolicy {
	in, out := networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress
	type directions = []networkingv1.PolicyType
	meta := metav1.ObjectMeta{Namespace: namespace}
	return networkingv1.NetworkPolicy{ObjectMeta: meta, Spec: networkingv1.NetworkPolicySpec{
		PodSelector: *d.selector(),
		PolicyTypes: pick(d, directions{in}, directions{out}, directions{in, out}),
		Ingress: some(d, 2, func() networkingv1.NetworkPolicyIngressRule {
			return networkingv1.NetworkPolicyIngressRule{From: some(d, 3, d.peer), Ports: some(d, 2, d.port)}
		}),
		Egress: some(d, 2, func() networkingv1.NetworkPolicyEgressRule {
			return networkingv1.NetworkPolicyEgressRule{To: some(d, 3, d.peer), Ports: some(d, 2, d.port)}
		}),
	}}
}

// packets has one for each port between any two addresses of a family, where one is a pod's on thisNode.
func (m model) packets(protocols ...corev1.Protocol) (all []packet) {
	addresses, local := slices.Clone(outsiders), map[netip.Addr]bool{}
	for i, pod := range m.pods {
		for _, address := range addressesOf(i) {
			addresses = append(addresses, address)
			local[address] = pod.Spec.NodeName == thisNode
		}
	}
	for _, from := range addresses {
		for _, to := range addresses {
			if from.Is4() != to.Is4() || (!local[from] && !local[to]) {
				continue
			}
			for _, protocol := range protocols {
				for _, port := range nettest.Ports {
					all = append(all, packet{from, to, protocol, port})
				}
			}
		}
	}
	return all
}
