//go:build e2e

package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (u user) imageCache() (found cluster.Registry) {
	GinkgoHelper()
	for _, each := range decoded[[]cluster.Registry](u.mustRun("get", "registries", "-o", "json")) {
		if each.Cache != nil {
			found = each
		}
	}
	return found
}

func (a api) createPullSecret(registry string) corev1.LocalObjectReference {
	GinkgoHelper()
	login := base64.StdEncoding.EncodeToString([]byte(registryLogin))
	auths := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, registry, login)
	secret := &corev1.Secret{ObjectMeta: named("login"), Type: corev1.SecretTypeDockerConfigJson}
	secret.StringData = map[string]string{corev1.DockerConfigJsonKey: auths}
	must(a.Secrets("default").Create(context.Background(), secret, metav1.CreateOptions{}))
	return corev1.LocalObjectReference{Name: secret.Name}
}

var _ = Describe("The image cache", Label("full", "production"), Ordered, func() {
	const cache = cluster.ImageCacheName
	var (
		u                     user
		corp                  *company
		c                     testCluster
		k                     api
		node, worker          string
		public, private, kept string
	)
	BeforeAll(func() {
		needImageCache()
		u, corp = newUser().with("LAB_LOGIN="+registryLogin), newCompany(suite.network)
		c = testCluster{u, clusterName("cached")}
		node, worker = c.name+"-control-plane", c.name+"-worker"
		public, private = corp.push(corp.public+"/app:1", "public"), corp.push(corp.private+"/app:1", "private")
		kept = corp.push(corp.public+"/kept:1", "kept")
	})
	prunable := func() string { return u.mustRun("prune", "--all", "--dry-run").Stdout }

	It("is filled by a cluster that trusts a private CA, and outlives that", func() {
		first := clusterName("first")
		config := header + fmt.Sprintf("registries: [{name: %q, credentialsEnv: LAB_LOGIN}]\nmanifests: [%q]\n",
			corp.private, corp.serveManifest("downloaded"))
		Expect(u.failCreateFrom(first, config)).To(containAll("unknown authority", "--trusted-ca"))
		ca := u.save("ca.der", corp.ca)
		u.typing(config).create(first, "--config", "-", "--image-cache-size", "1Gi", "--trusted-ca", ca)
		k := u.api(first)
		must(k.ConfigMaps("default").Get(context.Background(), "downloaded", metav1.GetOptions{}))
		for image, words := range map[string]string{public: "public", private: "private", kept: "kept"} {
			Expect(k.pullAndRun(image, first+"-control-plane")).To(Equal(words))
		}
		Expect(corp.blobsSent()).To(BeNumerically(">=", 6))
		Expect(u.imageCache().Clusters).To(ConsistOf(first))
		Expect(prunable()).NotTo(ContainSubstring(cache))
		Expect(u.mustFail("delete", "registry", cache)).To(containAll(first, "--force"))

		u.mustRun("delete", "cluster", "-n", first)
		Expect(u.imageCache()).To(And(HaveField("State", "running"), HaveField("Clusters", BeEmpty()),
			HaveField("Cache.Size", BeNumerically(">", bulkSize))))
		Expect(prunable()).To(ContainSubstring(cache))
	})

	It("serves a second cluster with no layer sent again, and its private image only to a pull secret", func() {
		sent, ca := corp.blobsSent(), u.save("ca.pem", corp.caPEM())
		u.create(c.name, "--image-cache", "--trusted-ca", ca)
		Expect(os.Remove(ca)).To(Succeed())
		k = u.api(c.name)
		Expect(k.pullAndRun(public, node)).To(Equal("public"))
		Expect(k.pullError(private, node)).To(ContainSubstring("no basic auth credentials"))
		Expect(k.pullAndRun(private, node, k.createPullSecret(corp.private))).To(Equal("private"))
		Expect(corp.blobsSent()).To(Equal(sent))
		AddReportEntry("blobs sent to two clusters", sent)
		AddReportEntry("get registries", u.mustRun("get", "registries", "-o", "wide").Stdout)
		Expect(u.imageCache().Cache.Limit).To(BeEquivalentTo(1 << 30))
		u.onNode(node, "curl --fail --silent --show-error https://"+corp.public+"/v2/")
	})

	It("notices a moved tag", func() {
		Expect(k.pullAndRun(corp.push(public, "moved"), node)).To(Equal("moved"))
	})

	It("is not needed for a pull, and starts with the cluster", func() {
		docker("stop", cache)
		Expect(k.pullAndRun(corp.push(corp.public+"/other:1", "direct"), node)).To(Equal("direct"))
		u.mustRun("stop", "cluster", "-n", c.name, "--kill")
		Expect(u.imageCache()).To(And(HaveField("State", "exited"), HaveField("Clusters", ConsistOf(c.name))))
		u.mustRun("start", "cluster", "-n", c.name)
		Expect(u.imageCache().State).To(Equal("running"))
	})

	It("serves a later node after a reset, while the registries are down", func() {
		docker("kill", corp.container)
		DeferCleanup(func() { docker("start", corp.container) })
		u.mustRun("reset", "cluster", "-n", c.name)
		u.mustRun("create", "node", "-n", c.name)
		began := time.Now()
		Expect(k.pullAndRun(kept, worker)).To(Equal("kept"))
		AddReportEntry("a pod with its registry down", time.Since(began))
		Expect(k.pullAndRun(public, worker)).To(Equal("moved"))
		Expect(k.pullError(private, worker)).To(ContainSubstring("no basic auth credentials"))
		Expect(k.pullAndRun(private, worker, k.createPullSecret(corp.private))).To(Equal("private"))
	})

	It("follows apply: a CA that is withdrawn counts no more, and the cache can be turned off", func() {
		nodes := c.configWith("role: control-plane", "role: worker")
		c.apply(nodes + "imageCache: true\n")
		message := k.pullError(public, worker)
		Expect(message).To(containAll("unknown authority", "--trusted-ca"))
		AddReportEntry("the pod's message", message)

		c.apply(nodes, "--trusted-ca", u.save("ca.der", corp.ca))
		Expect(u.imageCache().Clusters).To(BeEmpty())
		u.mustRun("delete", "registry", cache)
		Expect(inventory()).NotTo(ContainElement(cache))
		Expect(k.pullAndRun(public, worker)).To(Equal("moved"))
	})
})

var _ = It("A host trusts a CA, follows its rotation, and is left as it was", Label("full", "production"), func() {
	l := newLab("trust")
	machine, corp := l.addHost("a", bookwormImage(), 0), newCompany(l.networks[0])
	c, image := testCluster{l.user, prefix + "-trust"}, corp.push(corp.public+"/app:1", "trusted")
	// The host has a CA already, under its hash, which the config will name too.
	const samples = "../pkg/internal/input/cabundle/testdata/"
	theirs := readFile(samples + "unusual.pem")
	onHost(machine, `mkdir -p /etc/ssl/certs; cd /etc/ssl/certs; echo "$1" >own.pem; ln -s own.pem c4e5521a.0`, theirs)
	before, node := listing(machine), c.name+"-control-plane"
	config := c.configWith("{ssh: {host: "+machine+"}}") + jumpSSH + "trustedCAs: [ca.crt]\n"

	c.save("ca.crt", []byte(readFile(samples+"plain.pem")))
	c.apply(config, "--accept-new-host-keys")
	k := c.api(c.name)
	Expect(k.pullError(image, node)).To(ContainSubstring("unknown authority"))
	Expect(c.mustRun("status", "-n", c.name).Stderr).To(containAll("cannot pull "+image, "--trusted-ca"))

	c.save("ca.crt", append(corp.caPEM(), theirs...))
	c.apply(config)
	Expect(k.pullAndRun(image, node)).To(Equal("trusted"))
	c.mustRun("delete", "cluster", "-n", c.name, "--yes")
	expectAsBefore(machine, before)
})
