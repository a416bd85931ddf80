package readiness

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestEachOfANodesRangesMustLeadToThatNode(t *testing.T) {
	to := corev1.Node{
		Spec:   corev1.NodeSpec{PodCIDRs: []string{"10.244.1.0/24", "fd00:10:244:1::/64"}},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: "192.0.2.2"}, {Address: "2001:db8::2"}}},
	}
	const ipv6 = "fd00:10:244:1::/64 via 2001:db8::2 dev eth0 metric 1024 pref medium\n"
	for routes, want := range map[string]bool{
		"10.244.1.0/24 via 192.0.2.2 dev eth0 \n" + ipv6:  true,
		"10.244.1.0/24 via 192.0.2.2 dev eth0 \n":         false,
		"10.244.1.0/24 via 192.0.2.22 dev eth0 \n" + ipv6: false,
		"110.244.1.0/24 via 192.0.2.2 dev eth0 \n" + ipv6: false,
	} {
		if leadTo(routes, to) != want {
			t.Errorf("want %v for:\n%s", want, routes)
		}
	}
}
