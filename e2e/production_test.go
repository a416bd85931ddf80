//go:build e2e

package e2e

import (
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// needImageCache leaves alone one that a user has, and removes the suite's.
func needImageCache() {
	const cache = cluster.ImageCacheName
	if slices.Contains(inventory(), cache) {
		Skip("the engine has an image cache that is not the suite's")
	}
	DeferCleanup(func() {
		docker("rm", "--force", "--volumes", cache)
		docker("volume", "rm", "--force", cache)
	})
}

var _ = It("Add-ons, sizes, a fault, a forward, the cache and a CA outlast an upgrade and a renewal",
	Label("full", "production"), func() {
		needImageCache()
		removeNewImagesLater()
		name, corp := clusterName("production"), newCompany(suite.network)
		c, worker := newAddonCluster(testCluster{newUser(), name}, name+"-control-plane"), name+"-worker"
		c.noteURLs(c.create(name, "--kubernetes-version", "1.33", "--workers", "1", "--addon", "metrics,ingress",
			"--node-memory", "2Gi", "--image-cache", "--trusted-ca", c.save("ca.der", corp.ca)))
		k := c.api(name)
		c.applyManifest(c.manifest)
		forwarded := c.mustRun("forward", "add", "-n", name, "0", "deploy/app:8000").line()
		c.mustRun("fault", "rate", worker, "--bandwidth", "1gbit")

		c.mustRun("fault", "partition", worker)
		for _, verb := range [][]string{{"renew", "certs"}, {"recover", "cluster", "--yes"}} {
			Expect(c.mustFail(append(verb, "-n", name)...)).To(ContainSubstring("kindlike fault clear"))
		}
		Expect(c.mustFail(c.upgradeArgs("1.34")...)).To(ContainSubstring("kindlike fault clear"))
		c.mustRun("fault", "partition", worker, "--for", "1s")
		Eventually(c.status).Should(HaveField("Problems", BeEmpty()))

		c.upgrade("1.34")
		c.expectTop(2)
		c.mustRun("renew", "certs", "-n", name)
		c.expectVersion("1.34")
		later := c.mustRun("create", "node", "-n", name).line()
		c.expectTop(3)
		c.expectRoutes()
		Eventually(wordsAt(forwarded)).Should(Equal("routed\n"))
		Expect(c.faults()).To(ConsistOf(HaveField("Kind", cluster.Rate)))
		image := corp.push(corp.public+"/app:1", "cached")
		Expect(k.pullAndRun(image, worker)).To(Equal("cached"))
		sent := corp.blobsSent()
		Expect(k.pullAndRun(image, later)).To(Equal("cached"))
		Expect(corp.blobsSent()).To(Equal(sent))

		c.mustRun("reset", "cluster", "-n", name)
		c.expectVersion("1.34")
		c.expectTop(3)
		c.expectNoRoutes()
		Expect(c.faults()).To(BeEmpty())
		for _, node := range k.nodes() {
			Expect(k.allocatable(node.Name)).To(HaveSuffix(" 2Gi"))
		}
	})

var _ = It("A node joins beside a frozen one, and a clone has the add-ons, the routes and a size of its own",
	Label("full", "production"), func() {
		name := clusterName("original")
		c := newAddonCluster(testCluster{newUser(), name}, name+"-control-plane")
		config := c.configWith(aControlPlane, aWorker)
		c.apply(config + bothAddons)
		c.apply(config + "addons: [ingress]\n")
		c.apply(config + bothAddons)
		c.applyManifest(c.manifest)
		c.createSnapshot("routed")

		c.loadImage("loaded:1", "loaded", "-n", name)
		c.mustRun("fault", "pause", name+"-worker")
		Expect(c.api(name).outputOf("loaded:1", c.mustRun("create", "node", "-n", name).line())).To(Equal("loaded"))
		c.mustRun("delete", "cluster", "-n", name)

		c.noteURLs(c.create(name, "--from-snapshot", "routed", "--node-memory", "2Gi"))
		c.expectTop(2)
		c.expectRoutes()
		Expect(c.api(name).allocatable(name + "-worker")).To(HaveSuffix(" 2Gi"))
	})
