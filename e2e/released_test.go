//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// releasedCommit is the first release. What it stored, and what its manual shows, must keep working.
const releasedCommit = "e0c66ad7964df0b911df1cdd607c04dd86e87dff"

// releasedGit runs a git command that needs releasedCommit.
func releasedGit(args ...string) string {
	GinkgoHelper()
	output, err := exec.Command("git", "cat-file", "-e", releasedCommit).CombinedOutput()
	Expect(err).NotTo(HaveOccurred(),
		"this clone lacks commit %s; fetch its history with 'git fetch --unshallow'\n%s", releasedCommit, output)
	return host("git", append([]string{"-C", ".."}, args...)...)
}

// release is the first release's binary, with a cache of its own so that it builds its own bundle.
type release struct{ binary, cache string }

func buildRelease() release {
	GinkgoHelper()
	r := release{binary: os.Getenv("KINDLIKE_E2E_RELEASED"), cache: sharedTempDir()}
	if r.binary == "" {
		source := sharedTempDir()
		archive := filepath.Join(source, "source.tar")
		releasedGit("archive", "--output", archive, releasedCommit)
		host("tar", "-xf", archive, "-C", source)
		host("make", "-C", source, "build")
		r.binary = filepath.Join(source, "bin", "kindlike")
	}
	// Other projects' files are the same for both binaries, and slow to get again.
	for _, name := range []string{"downloads", "parts"} {
		Expect(os.MkdirAll(filepath.Join(cacheDir(), name), 0o755)).To(Succeed())
		Expect(os.Symlink(filepath.Join(cacheDir(), name), filepath.Join(r.cache, name))).To(Succeed())
	}
	return r
}

// runBy returns the same user, running the release in place of today's binary.
func (r release) runBy(u user) user { return u.running(r.binary).with("KINDLIKE_CACHE_DIR=" + r.cache) }

// create makes a cluster with the release, and writes to a volume on its first worker.
func (r release) create(c testCluster, config string, flags ...string) {
	GinkgoHelper()
	testCluster{r.runBy(c.user), c.name}.apply(config, flags...)
	c.api(c.name).storeDataOn(map[string]string{corev1.LabelHostname: c.name + "-worker"})
}

// replaceWorkerAndLoad adds a node, deletes the worker that has the volume, and loads an image into the nodes left.
func (c testCluster) replaceWorkerAndLoad(createFlags ...string) {
	GinkgoHelper()
	k := c.api(c.name)
	added := c.mustRun(append([]string{"create", "node", "-n", c.name}, createFlags...)...).line()
	deleted := c.mustRun("delete", "node", c.name+"-worker", "--yes")
	Expect(deleted.Stderr).To(ContainSubstring("Moved the volume default/data"))
	c.loadImage("loaded:1", "loaded", "-n", c.name)
	for _, node := range []string{c.name + "-control-plane", added} {
		Expect(k.outputOf("loaded:1", node)).To(Equal("loaded"))
	}
}

var _ = Describe("What the first release made", Label("full", "released"), Ordered, ContinueOnFailure, func() {
	var old release
	BeforeAll(func() { old = buildRelease() })

	Context("for containers", func() {
		var image string
		BeforeAll(func() {
			removeNewImagesLater()
			image = old.runBy(newUser()).mustRun("build", "node-image").line()
			Expect(image).NotTo(Equal(suite.nodeImage))
		})

		It("is a cluster that every command manages, with its data intact", func() {
			c := testCluster{newUser(), clusterName("old")}
			worker := c.name + "-worker"
			old.create(c, c.configWith(aControlPlane, aWorker))
			Expect(c.status().Problems).To(BeEmpty())

			old.runBy(c.user).mustRun("stop", "cluster", "-n", c.name)
			c.mustRun("start", "cluster", "-n", c.name)
			c.apply(c.configWith(aControlPlane, "{role: worker, labels: {tier: web}}"))
			Expect(c.api(c.name).node(worker).Labels).To(HaveKeyWithValue("tier", "web"))

			c.replaceWorkerAndLoad()
			c.expectHealthy(1, 1)
			c.api(c.name).expectData()
			c.mustRun("delete", "cluster", "-n", c.name)
			Expect(containersOf(c.name)).To(BeEmpty())
			Expect(c.kubeconfigText()).To(containNone(c.name))
		})

		It("is a cluster that is told to take a snapshot, and resets to one", Label("snapshots"), func() {
			c := testCluster{newUser(), clusterName("old-reset")}
			old.create(c, c.configWith(aControlPlane, aWorker))
			Expect(c.mustFail(c.resetArgs()...)).To(containAll("has no baseline", "kindlike create snapshot"))
			c.expectDataToComeBack("clean")
			c.expectHealthy(1, 1)
		})

		It("is a node image that still makes a cluster", func() {
			c := testCluster{newUser(), clusterName("old-image")}
			c.create(c.name, "--image", image, "--workers", "1")
			Expect(inspect("{{.Config.Image}}", c.name+"-worker")).To(Equal(image))
			c.expectHealthy(1, 1)
		})

		It("is a bundle that still makes a cluster", func() {
			c := testCluster{newUser(), clusterName("old-bundle")}
			bundle := old.runBy(c.user).mustRun("build", "bundle", filepath.Join(c.dir, "bundle")).line()
			c.create(c.name, "--source", bundle)
			Expect(inspect("{{.Config.Image}}", c.name+"-control-plane")).NotTo(Equal(suite.nodeImage))
			c.expectHealthy(1, 0)
		})
	})

	DescribeTable("on hosts is a cluster that gets the guard, keeps VXLAN, and is managed with its data intact",
		func(distro string) { expectOldHostsManaged(old, distro) },
		Entry("with kubeadm, which apply updates", "kubeadm"),
		Entry("with k0s, which start updates", "k0s"),
	)
})

func expectOldHostsManaged(old release, distro string) {
	settings, l := distroSettings(distro)+directSSH, newLab("old")
	c := testCluster{l.user, prefix + "-old"}
	var hosts []string
	before := map[string][]string{}
	for i := range 3 {
		hosts = append(hosts, l.addHost(fmt.Sprint("h", i), hostImage("trixie"), 0))
		before[hosts[i]] = listing(hosts[i])
	}
	bystander, _ := l.stockHost("bystander")
	config := c.configWith("{ssh: {host: "+l.address(0, 11)+"}}", "{role: worker, ssh: {host: "+l.address(0, 12)+"}}") +
		settings
	old.create(c, config, "--accept-new-host-keys")
	k := c.api(c.name)

	server := k.publish(c.name + "-worker")
	Eventually(server.reachedBy).WithArguments(bystander).Should(
		ConsistOf("route", "cluster-ip", "node-port", "host-port"))
	Expect(server.datagramsFrom(bystander, hosts[1])).To(ContainElement("spoofing"))
	if distro == "kubeadm" {
		Expect(server.datagramsFrom(bystander, hosts[1])).To(ContainElement("tunnel"))
	}
	Expect(c.mustRun("status", "-n", c.name).Stderr).To(ContainSubstring("an earlier pod network"))

	apply := func() { c.apply(config) }
	restart := func() {
		c.mustRun("stop", "cluster", "-n", c.name)
		c.mustRun("start", "cluster", "-n", c.name)
	}
	expectGuarded := func() {
		Eventually(func() []string {
			server.pod = must(k.Pods("default").Get(GinkgoT().Context(), server.pod.Name, metav1.GetOptions{}))
			return server.reachedBy(bystander)
		}).Should(ConsistOf("node-port", "host-port"))
		Expect(server.datagramsFrom(bystander, hosts[1])).To(BeEmpty())
	}
	if distro == "k0s" {
		const certificate = "cat /var/lib/k0s/pki/server.crt"
		issued := onHost(hosts[0], certificate)
		restart()
		Expect(onHost(hosts[0], certificate)).NotTo(Equal(issued), "k0s renews its certificates at each start")
		expectGuarded()
		apply()
	} else {
		apply()
		expectGuarded()
		restart()
	}
	Expect(c.failApply(config + "networking: {encryption: wireguard}\n")).To(
		ContainSubstring(`cannot be changed in a cluster that exists (it is "none")`))

	c.replaceWorkerAndLoad("--host", l.address(0, 13), "--accept-new-host-keys")
	Expect(onHost(hosts[2], "ip -details link show kindlike4")).To(ContainSubstring("vxlan"))
	Expect(c.mustRun("status", "-n", c.name).Stderr).To(BeEmpty())
	c.expectWell(1, 1).expectData()

	c.mustRun("delete", "cluster", "-n", c.name, "--yes")
	expectAsBefore(hosts[2], before[hosts[2]])
	// That release did not record every setting that the kernel and k0s change.
	for _, host := range hosts[:2] {
		expectAsBefore(host, before[host], "net.")
	}
}

// fragmentFile makes a file of the manual's example that is only statements.
const fragmentFile = `package fragment

import (
	"context"
	"os"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

func _(ctx context.Context) ([]byte, error) {
%s
return kubeconfig, err
}
`

var _ = It("The Go examples in the first release's manual compile unchanged", Label("full", "released"), func() {
	const module = "github.com/kindlike/kindlike"
	show := func(path string) string { return releasedGit("show", releasedCommit+":"+path) }
	u := newUser()
	u.write("godoc/example_test.go", show("pkg/cluster/example_test.go"))
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(show("site/go-api.md")+show("README.md"), -1)
	Expect(blocks).To(HaveLen(2))
	for i, block := range blocks {
		code := block[1]
		if !strings.HasPrefix(code, "package ") {
			code = fmt.Sprintf(fragmentFile, code)
		}
		u.write(fmt.Sprintf("manual%d/example_test.go", i), code)
	}

	// The examples get a module of their own, as a user's would, with the dependencies that are already downloaded.
	u.write("go.mod", readFile("../go.mod"))
	u.write("go.sum", readFile("../go.sum"))
	host("go", "-C", u.dir, "mod", "edit", "-module", "example.invalid/app",
		"-require", module+"@v0.0.0", "-replace", module+"="+must(filepath.Abs("..")))
	host("go", "-C", u.dir, "vet", "./...")
})
