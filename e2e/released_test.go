//go:build e2e

package e2e

import (
	"fmt"
	"os"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var _ = DescribeTable("A cluster on hosts that the first release made gets the guard, and keeps VXLAN",
	Label("full"), func(distro, command string) {
		released := os.Getenv("KINDLIKE_E2E_RELEASED")
		if released == "" {
			Skip("KINDLIKE_E2E_RELEASED names no kindlike of the first release")
		}
		settings, l := distroSettings(distro)+directSSH, newLab("old")
		c := testCluster{l.user, prefix + "-old"}
		var hosts, nodes []string
		before := map[string][]string{}
		for i, role := range []string{"control-plane", "worker", "worker"} {
			hosts = append(hosts, l.addHost(fmt.Sprint("h", i), hostImage("trixie"), 0))
			nodes = append(nodes, fmt.Sprintf("{role: %s, ssh: {host: %s}}", role, l.address(0, 11+i)))
			before[hosts[i]] = listing(hosts[i])
		}
		bystander, _ := l.stockHost("bystander")
		old := c
		old.binary = released
		old.apply(c.configWith(nodes[:2]...)+settings, "--accept-new-host-keys")
		server := c.api(c.name).publish(c.name + "-worker")
		Eventually(server.reachedBy).WithArguments(bystander).Should(
			ConsistOf("route", "cluster-ip", "node-port", "host-port"))
		Expect(server.datagramsFrom(bystander, hosts[1])).To(ContainElement("spoofing"))
		if distro == "kubeadm" {
			Expect(server.datagramsFrom(bystander, hosts[1])).To(ContainElement("tunnel"))
		}
		Expect(c.mustRun("status", "-n", c.name).Stderr).To(ContainSubstring("an earlier pod network"))

		const certificate = "cat /var/lib/k0s/pki/server.crt"
		if command == "start" {
			issued := onHost(hosts[0], certificate)
			c.mustRun("stop", "cluster", "-n", c.name)
			c.mustRun("start", "cluster", "-n", c.name)
			Expect(onHost(hosts[0], certificate)).NotTo(Equal(issued), "k0s renews its certificates at each start")
		} else {
			c.apply(c.configWith(nodes[:2]...) + settings)
		}
		Eventually(func() []string {
			server.pod = must(c.api(c.name).Pods("default").Get(GinkgoT().Context(), server.pod.Name, metav1.GetOptions{}))
			return server.reachedBy(bystander)
		}).Should(ConsistOf("node-port", "host-port"))
		Expect(server.datagramsFrom(bystander, hosts[1])).To(BeEmpty())
		Expect(c.failApply(c.configWith(nodes[:2]...) + settings + "networking: {encryption: wireguard}\n")).To(
			ContainSubstring(`cannot be changed in a cluster that exists (it is "none")`))

		c.apply(c.configWith(nodes...)+settings, "--accept-new-host-keys")
		Expect(onHost(hosts[2], "ip -details link show kindlike4")).To(ContainSubstring("vxlan"))
		Expect(c.mustRun("status", "-n", c.name).Stderr).To(BeEmpty())
		c.mustRun("delete", "cluster", "-n", c.name, "--yes")
		expectAsBefore(hosts[2], before[hosts[2]])
		// That release did not note every setting that the kernel and k0s change.
		for _, host := range hosts[:2] {
			expectAsBefore(host, before[host], "net.")
		}
	},
	Entry("at apply", "kubeadm", "apply"),
	Entry("at start, with k0s", "k0s", "start"),
)
