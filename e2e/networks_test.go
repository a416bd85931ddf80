//go:build e2e

package e2e

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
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

	It("subnets that overlap the container network are refused", func() {
		u, name := newUser(), clusterName("overlap")
		Expect(u.failCreateFrom(name, kindHeader+"networking: {podSubnet: "+subnetOf(suite.network)+"}")).
			To(containAll("overlaps", suite.network))
		Expect(containersOf(name)).To(BeEmpty())
	})
})
