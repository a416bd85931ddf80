//go:build e2e

package e2e

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
)

var _ = Describe("A cluster whose changes go wrong", Label("full"), Ordered, func() {
	var (
		c         testCluster
		one, cp1  string
		unchanged func()
	)
	BeforeAll(func() {
		c = testCluster{newUser(), clusterName("cut")}
		one, cp1 = c.configWith(aControlPlane), c.name+"-control-plane"
		unchanged = func() {
			GinkgoHelper()
			c.expectHealthy(1, 0)
			Expect(c.apply(one).Stderr).To(And(ContainSubstring("is as the config says"), containNone("Keeping")))
		}
	})

	It("is made by a second apply, after the first was killed while it started the control plane", func() {
		c.killApplyAt("Starting the control plane", one)
		Expect(c.status().Problems).To(ConsistOf(ContainSubstring("was never finished")))
		c.apply(one)
		c.expectHealthy(1, 0)
		c.api(c.name).storeData()
	})

	It("is as it was after a worker fails to join", func() {
		image := variantImage("no-join", "/usr/bin/kubeadm", "echo 'no joining today' >&2; exit 1")
		config := c.configWith(aControlPlane, "{role: worker, image: '"+image+"'}")
		Expect(c.failApply(config)).To(containAll(c.name+"-worker", "no joining today"))
		unchanged()
	})

	It("is as it was after a node cannot reach the API", func() {
		// Of all who connect to the load balancer, only a new node is turned away.
		balancer := c.name + "-external-load-balancer"
		own := addressOf(c.api(c.name).nodes()[0])
		firewall := func(rules string) {
			docker("run", "--rm", "--cap-add=NET_ADMIN", "--network=container:"+balancer,
				"--entrypoint=sh", suite.nodeImage, "-ec", rules)
		}
		firewall("iptables -A INPUT -p tcp --dport 6443 ! -s " + own + " -j REJECT --reject-with tcp-reset")
		said := c.mustFail("create", "node", "-n", c.name)
		firewall("iptables -F INPUT")
		Expect(said).To(containAll("cannot reach the API at", "check the firewall"))
		unchanged()
	})

	It("is as it was after a second control plane dies with the vote", func() {
		session := c.start("create", "node", "--role", "control-plane", "-n", c.name)
		Eventually(session.Err).WithPolling(watchClosely).Should(gbytes.Say("✓ Adding to etcd"))
		docker("kill", cp1+"2")
		Expect(finish(session).Status).To(Equal(1))
		// Its controllers may have lost their lease with the quorum.
		Eventually(c.status).Should(HaveField("Healthy", true))
		unchanged()
	})

	It("finishes the join of a worker that a killed apply began", func() {
		config := c.configWith(aControlPlane, aWorker)
		c.killApplyAt("Joining workers", config)
		Expect(c.status().Problems).To(ContainElement(ContainSubstring("has not finished joining")))
		c.apply(config)
		c.expectHealthy(1, 1)
	})

	It("finishes the join of a control plane that a killed apply began", func() {
		config := c.configWith(aControlPlane, aControlPlane, aWorker)
		c.killApplyAt("Adding to etcd", config)
		c.apply(config)
		c.expectHealthy(2, 1)
	})

	It("finishes the removal that a killed apply began, and has kept its data", func() {
		config := c.configWith("{name: "+cp1+"2}", aWorker)
		c.killApplyAt("Removing etcd members", config, "--prune")
		c.apply(config)
		c.expectHealthy(1, 1)
		c.api(c.name).expectData()
	})

	It("is started by apply, and deleted while stopped", func() {
		c.mustRun("stop", "cluster", "--kill", "-n", c.name)
		Expect(c.mustFail("create", "node", "-n", c.name)).To(ContainSubstring("kindlike start cluster"))
		Expect(c.apply(c.configWith("{name: "+cp1+"2}", aWorker)).Stderr).To(ContainSubstring("Started " + cp1 + "2"))
		c.expectHealthy(1, 1)
		c.mustRun("stop", "cluster", "--kill", "-n", c.name)
		c.mustRun("delete", "cluster", "-n", c.name)
		Expect(docker("ps", "--all", "--quiet", "--filter", "name="+c.name)).To(BeEmpty())
	})
})
