//go:build e2e

package e2e

import (
	"net/netip"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var _ = Describe("A cluster of three control planes and two workers", func() {
	Context("on a network like kind's, that another container uses", Ordered, func() { describeHA("kinds", false) })
	Context("on a network with a named subnet", Ordered, Label("full"), func() { describeHA("named", true) })
})

func describeHA(networkName string, namedSubnet bool) {
	var (
		u             user
		k             api
		name, network string
		controlPlanes []string
	)
	BeforeAll(func() {
		network, name = newNetwork(networkName, namedSubnet), clusterName("ha")
		neighbour := docker("run", "--detach", "--name", name+"-neighbour", "--network", network,
			"--entrypoint", "sleep", suite.nodeImage, "infinity")
		DeferCleanup(removeContainers, []string{neighbour})
		u = newUser().onNetwork(network)
		u.create(name, "--control-planes", "3", "--workers", "2", "--timeout", "10m")
		k = u.api(name)
		controlPlanes = []string{name + "-control-plane", name + "-control-plane2", name + "-control-plane3"}
	})

	It("is usable when create returns", func() {
		k.expectUsable(5)
		k.expectNoRestarts()
		others := []string{name + "-external-load-balancer", name + "-worker", name + "-worker2"}
		Expect(u.mustRun("get", "nodes", "-n", name).lines()).To(Equal(slices.Concat(controlPlanes, others)))
	})

	It("has the same CAs and a working admin.conf on every control plane, and one etcd", func() {
		const shared = "cd /etc/kubernetes/pki; sha256sum ca.* sa.* front-proxy-ca.* etcd/ca.*"
		for _, node := range controlPlanes {
			Expect(u.onNode(node, shared)).To(Equal(u.onNode(controlPlanes[0], shared)))
			nodes := u.onNode(node, "kubectl --kubeconfig /etc/kubernetes/admin.conf get nodes -o name")
			Expect(strings.Fields(nodes)).To(HaveLen(5))
		}
		Expect(u.etcdMembers(controlPlanes[1])).To(And(HaveLen(3), HaveEach(ContainSubstring(", started,"))))
		uploaded := u.onNode(controlPlanes[0], "kubectl -n kube-system get configmap kubeadm-config -o yaml")
		Expect(uploaded).NotTo(ContainSubstring("initial-cluster"))
	})

	It("has its addresses in the middle of the subnet", func() {
		subnet := netip.MustParsePrefix(subnetOf(network))
		for _, node := range k.nodes() {
			address := netip.MustParseAddr(addressOf(node))
			Expect(subnet.Contains(address)).To(BeTrue())
			octets := address.As4()
			number := uint32(octets[1])<<16 | uint32(octets[2])<<8 | uint32(octets[3])
			quarter := number >> (30 - subnet.Bits()) & 3
			Expect(quarter).To(BeElementOf(uint32(1), uint32(2)), "the quarter of %s that has %s", subnet, address)
		}
	})

	It("goes on answering after the first control plane is killed, and takes it back", func(ctx SpecContext) {
		address := addressOf(k.nodes()[0])
		docker("kill", controlPlanes[0])
		write := func() error { return k.createConfigMap(ctx, metav1.ObjectMeta{GenerateName: "after-"}) }
		Eventually(write).MustPassRepeatedly(5).Should(Succeed())
		fresh := newUser()
		fresh.mustRun("export", "kubeconfig", "-n", name)
		Expect(fresh.api(name).runPod(pod(name+"-worker", "echo alive"))).To(Equal("alive\n"))

		docker("start", controlPlanes[0])
		Eventually(func() string {
			server := "--server=https://" + address + ":6443"
			return u.run("exec", controlPlanes[0], "--", "kubectl", server, "get", "configmaps", "-o", "name").Stdout
		}).Should(ContainSubstring("configmap/after-"))
	})
}
