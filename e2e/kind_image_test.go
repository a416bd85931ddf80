//go:build e2e

package e2e

import (
	"os"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

const kindImageVariable = "KINDLIKE_E2E_KIND_IMAGE"

// expectRoutes does not wait, although kindnetd adds routes only every ten seconds.
func (c testCluster) expectRoutes() {
	GinkgoHelper()
	nodes := c.api(c.name).nodes()
	for _, from := range nodes {
		routes := docker("exec", from.Name, "ip", "route")
		for _, to := range nodes {
			if to.Name != from.Name {
				Expect(routes).To(ContainSubstring("%s via %s ", to.Spec.PodCIDR, addressOf(to)), "on "+from.Name)
			}
		}
	}
}

// loadBusybox is needed because kind's images lack it, and nodes reach no registry.
func (c testCluster) loadBusybox(archive string) {
	GinkgoHelper()
	c.typing(archive).mustRun("load", "image-archive", "-n", c.name, "-")
}

var _ = Describe("A node image of kind's", Ordered, Label("full"), func() {
	var image, busyboxArchive string
	BeforeAll(func() {
		image = os.Getenv(kindImageVariable)
		if image == "" {
			Skip(kindImageVariable + " names no image")
		}
		busyboxArchive = dockerArchive(busybox, bulkyBase())
	})

	Context("with one node", Ordered, func() {
		var (
			c                    testCluster
			controlPlane, worker string
		)
		BeforeAll(func() {
			// Like the network that kind makes, this one has no named subnet.
			network := newNetwork("kinds", false)
			DeferCleanup(removeNetwork, network)
			c = testCluster{newUser().onNetwork(network), clusterName("kinds")}
			controlPlane = c.name + "-control-plane"
		})

		It("boots, with kind's own pod network and storage", func() {
			c.create(c.name, "--image", image)
			c.loadBusybox(busyboxArchive)
			c.expectHealthy(1, 0)
			images := c.kubectl(controlPlane, "", "get", "daemonsets,deployments", "-A", "--output=jsonpath={..image}")
			Expect(images).To(containAll("kindest/kindnetd:", "kindest/local-path-provisioner:"))
		})

		It("takes a node, an image and a volume", func() {
			worker = c.mustRun("create", "node", "-n", c.name).line()
			c.expectRoutes()
			c.loadBusybox(busyboxArchive)
			putInEngine(prefix+"/kinds:v1", "loaded")
			c.mustRun("load", "docker-image", "-n", c.name, prefix+"/kinds:v1")
			k := c.api(c.name)
			Expect(k.outputOf(prefix+"/kinds:v1", worker)).To(Equal("loaded"))
			k.storeDataOn(map[string]string{"kubernetes.io/hostname": worker})
		})

		It("stops and starts", func() {
			// On this network the engine's own address for a node can change. kind's entrypoint notes it here,
			// and after a change makes the API server's certificate again, from our kubeadm config.
			docker("exec", controlPlane, "sh", "-ec", "test -s /kind/old-ipv4; echo 192.0.2.1 >/kind/old-ipv4")
			Expect(c.mustRun("stop", "cluster", "-n", c.name).Stderr).NotTo(ContainSubstring("Warning"))
			Expect(inspect("{{.State.ExitCode}}", controlPlane, worker)).NotTo(ContainSubstring("137"))
			c.mustRun("start", "cluster", "-n", c.name)
			c.expectRoutes()
			c.expectHealthy(1, 1)
		})

		It("moves the volume off a node that it deletes", func() {
			c.mustRun("delete", "node", worker, "--yes")
			c.api(c.name).expectData()
		})

		It("resets to a snapshot, and to the baseline", Label("snapshots"), func() {
			c.expectDataToComeBack("data")
			c.expectDataToGo()
			c.expectHealthy(1, 0)
		})
	})

	It("boots several nodes", func() {
		c := testCluster{newUser(), clusterName("kinds-ha")}
		c.createFrom(c.name, "nodes: [{}, {}, {role: worker}]", "--image", image, "--timeout", "10m")
		c.expectRoutes()
		c.loadBusybox(busyboxArchive)
		c.expectHealthy(2, 1)
	})
})
