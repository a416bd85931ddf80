//go:build e2e

package e2e

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
)

var _ = Describe("Other networks:", func() {
	It("IPv6 alone, with kube-proxy on nftables and no search domains", Label("full"), func() {
		u, name := newUser(), clusterName("ipv6")
		const config = "networking: {ipFamily: ipv6, kubeProxyMode: nftables, dnsSearch: []}\nnodes: [{}, {role: worker}]"
		u.createFrom(name, config)
		k := u.api(name)
		Expect(u.kubeconfigText()).To(ContainSubstring("server: https://[::1]:"))
		Expect(addressOf(k.nodes()[1])).To(ContainSubstring(":"))
		answer := k.runPod(pod("", "nslookup -type=aaaa kubernetes.default.svc.cluster.local"))
		Expect(answer).To(ContainSubstring("fd00:10:96::1\n"))
		found := u.onNode(name+"-worker", "nft list tables; cat /etc/resolv.conf")
		Expect(found).To(And(ContainSubstring("ip6 kube-proxy"), containNone("\nsearch")))
		k.expectNoRestarts()
		expectPoliciesEnforced(u, k, name+"-control-plane", name+"-worker")
	})

	It("none, and no kube-proxy: create waits only for the kubelets", func() {
		u, name := newUser(), clusterName("no-cni")
		const config = "networking: {disableDefaultCNI: true, kubeProxyMode: none}\nnodes: [{}, {role: worker}]"
		said := u.createFrom(name, config).Stderr
		Expect(said).To(ContainSubstring("Not waiting for nodes to be Ready"))
		Expect(u.api(name).nodes()).To(And(HaveLen(2), HaveEach(HaveField("Status.Conditions",
			ContainElement(And(HaveField("Type", corev1.NodeReady), HaveField("Status", corev1.ConditionFalse)))))))
		Expect(u.onNode(name+"-control-plane", "kubectl get daemonsets -A -o name; ls /etc/cni/net.d")).To(BeEmpty())
		Eventually(u.api(name).nodes).Should(HaveEach(HaveField("Spec.PodCIDR", HavePrefix("10.244."))))
		Expect(u.api(name).getServiceAccount("default")).To(Succeed())
	})

	DescribeTable("create does not wait for DNS that cannot come",
		func(config, reason, taint string) {
			u, name := newUser(), clusterName("no-dns")
			Expect(u.createFrom(name, config).Stderr).To(MatchRegexp("Not waiting for DNS: .*" + reason))
			Expect(u.api(name).nodes()[0].Spec.Taints).To(ContainElement(HaveField("Key", taint)))
		},
		Entry("with taints on every node, and an endpoint of the user's own",
			`nodes: [{taints: [{key: closed, effect: NoSchedule}]}]
kubeadmConfigPatches: ["kind: ClusterConfiguration\ncontrolPlaneEndpoint: `+prefix+`-no-dns-control-plane:6443"]`,
			"taints", "closed"),
		Entry("with an external cloud provider, set by a JSON patch for kind's format",
			`kubeadmConfigPatchesJSON6902:
- {group: kubeadm.k8s.io, version: v1beta3, kind: InitConfiguration,
   patch: '[{op: add, path: /nodeRegistration/kubeletExtraArgs/cloud-provider, value: external}]'}`,
			"cloud provider", "node.cloudprovider.kubernetes.io/uninitialized"),
	)

	It("subnets that overlap the container network are refused", func() {
		u, name := newUser(), clusterName("overlap")
		Expect(u.failCreateFrom(name, kindHeader+"networking: {podSubnet: "+subnetOf(suite.network)+"}")).
			To(containAll("overlaps", suite.network))
		Expect(containersOf(name)).To(BeEmpty())
	})
})
