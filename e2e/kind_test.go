//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// running returns the same user, with another program in kindlike's place.
func (u user) running(binary string) user {
	u.binary = binary
	return u
}

var _ = Describe("Beside kind", Ordered, ContinueOnFailure, func() {
	var realKind string
	BeforeAll(func() {
		dir := sharedTempDir()
		host("env", "GOBIN="+dir, "go", "install", "sigs.k8s.io/kind@v0.33.0")
		realKind = filepath.Join(dir, "kind")
	})

	It("answers to kind's name with kind's version", func() {
		u := newUser()
		link := filepath.Join(u.dir, "kind")
		Expect(os.Symlink(suite.binary, link)).To(Succeed())
		Expect(u.running(link).mustRun("version").lines()[:2]).To(Equal(u.running(realKind).mustRun("version").lines()[:2]))
		for _, args := range [][]string{{"version", "-q"}, {"--version"}} {
			Expect(u.running(link).mustRun(args...).Stdout).To(Equal(u.running(realKind).mustRun(args...).Stdout))
		}
	})

	It("kind boots our image, and we manage the cluster that it made", func() {
		u, name := newUser(), clusterName("by-kind")
		const nodes = "nodes: [{role: control-plane}, {role: worker}]"
		u.running(realKind).createFrom(name, nodes, "--image", suite.nodeImage, "--wait", "3m")

		ours := newUser().with("KIND_CLUSTER_NAME=" + name)
		theirs := u.running(realKind).mustRun("get", "nodes", "-n", name).lines()
		Expect(ours.mustRun("get", "nodes").lines()).To(ConsistOf(theirs))
		ours.mustRun("export", "kubeconfig")
		k := ours.api(name)
		Expect(k.runPod(pod(name+"-worker", "until "+lookUpAPI+"; do sleep 1; done"))).To(ContainSubstring("10.96.0.1\n"))

		// kind's own images have no agent.
		docker("exec", name+"-worker", "rm", "/usr/local/bin/kindlike-agent")
		putInEngine(prefix+"/into-kind:v1", "into kind")
		ours.mustRun("load", "docker-image", prefix+"/into-kind:v1")
		Expect(k.outputOf(prefix+"/into-kind:v1", name+"-worker")).To(Equal("into kind"))
		logs := ours.with("TMPDIR="+u.dir).mustRun("export", "logs").line()
		Expect(filepath.Join(logs, name+"-worker", "kubelet.log")).To(BeARegularFile())

		u.mustRun("delete", "cluster", "-n", name)
		Expect(containersOf(name)).To(BeEmpty())
		Expect(u.kubeconfigText()).NotTo(ContainSubstring(name))
	})

	It("we boot a pinned image by kind's contract alone, with HA, and kind manages the cluster that we made", func() {
		u, name := newUser(), clusterName("pinned")
		image := contractOnlyImage()
		u.createFrom(name, "nodes: [{image: "+image+"}, {}, {role: worker}]", "--timeout", "10m")
		testCluster{u, name}.expectRoutes()
		k := u.api(name)
		k.expectUsable(3)
		Expect(inspect("{{.Config.Image}}", name+"-worker")).To(Equal(image))
		installed := u.onNode(name+"-control-plane2", "kubectl get daemonsets,storageclasses -A -o name")
		Expect(installed).To(containAll("/the-images-own", "/standard"))
		putInEngine(prefix+"/pinned:v1", "by us")
		u.mustRun("load", "docker-image", "-n", name, prefix+"/pinned:v1")
		Expect(k.outputOf(prefix+"/pinned:v1", name+"-worker")).To(Equal("by us"))

		kind := newUser().running(realKind).with("KIND_CLUSTER_NAME=" + name)
		Expect(kind.mustRun("get", "clusters").lines()).To(ContainElement(name))
		Expect(kind.mustRun("get", "nodes").lines()).To(ConsistOf(containersOf(name)))
		kind.mustRun("export", "kubeconfig")
		putInEngine(prefix+"/pinned:v2", "by kind")
		kind.mustRun("load", "docker-image", prefix+"/pinned:v2")
		Expect(kind.api(name).outputOf(prefix+"/pinned:v2", name+"-worker")).To(Equal("by kind"))
	})

	It("an image that is too old is refused, whatever it is called", func() {
		image := contractOnlyImage("echo v1.24.17 >/kind/version")
		said := newUser().failCreate(clusterName("old"), "--image", image)
		Expect(said).To(containAll("1.24.17", "oldest that kindlike boots is 1.25"))
	})
})

// likeKinds gives the node image the awkward details of kind v0.20.0 and v0.33.0. Each comment names kind's file.
const likeKinds = `
mv /usr/local/bin/kindlike-agent /usr/local/bin/theirs
cd /kind/manifests

# pkg/build/nodeimage/const_storage.go: the StorageClass has a namespace, which kubectl drops.
sed -i 's/^  name: standard$/&\n  namespace: kube-system/' default-storage.yaml
grep -q '^  namespace: kube-system$' default-storage.yaml

# pkg/build/nodeimage/const_cni.go: the pods run kindnetd, the template is no YAML,
# and the first and last documents are empty.
agent=$(grep -o 'kindlike.invalid/agent:[^"]*' default-cni.yaml) kindnetd=docker.io/kindest/kindnetd:look-alike
sed -i -e "s|$agent|$kindnetd|" -e 's/"\({{.*}}\)"/\1/' -e '/kindly patch/a ---' -e '$a ---' \
  -e '/^kind: DaemonSet/,/^spec/s/name: kindnet/name: the-images-own/' default-cni.yaml

# images/base/files/etc/systemd/system/kubelet.service: nothing holds the kubelet back, and a stop spares its children.
sed -i -e s/kindlike-agent/theirs/ -e /kubelet-held/d -e '/^Restart=/a KillMode=process' \
  -e "/^ExecStartPre=/i ExecStartPre=/usr/local/bin/ctr -n k8s.io images tag --force $agent $kindnetd" \
  /etc/systemd/system/kubelet.service

# images/base/files/etc/containerd/config.toml
sed -i '/discard_unpacked_layers/s/false/true/' /etc/containerd/config.toml
`

// contractOnlyImage is the node image without what kind's images lack: our labels, and the agent at our path.
// As in kind's pkg/build/nodeimage/buildcontext.go, init is part of the entrypoint, and the proxy variables are empty.
func contractOnlyImage(edits ...string) string {
	script := strings.Join(append([]string{likeKinds}, edits...), "\n")
	container, image := prefix+"-contract", prefix+"/contract:latest"
	docker("run", "--name", container, "--network", "none", "--entrypoint", "sh", suite.nodeImage, "-ec", script)
	defer removeContainers([]string{container})
	docker("commit", "--change", `ENTRYPOINT ["/usr/local/bin/theirs", "boot", "/sbin/init"]`, "--change", "CMD []",
		"--change", `ENV HTTP_PROXY="" HTTPS_PROXY="" NO_PROXY=""`,
		"--change", "LABEL kindlike.bundle= kindlike.agent-version=", container, image)
	DeferCleanup(func() { docker("rmi", "--force", image) })
	return image
}
