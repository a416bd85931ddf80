//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// distroSettings returns the config lines that choose a distribution. It skips the spec if there is no binary to run.
func distroSettings(distro string) string {
	variable := "KINDLIKE_E2E_" + strings.ToUpper(distro)
	switch binary := os.Getenv(variable); {
	case distro == "kubeadm" || binary == "download" || (binary == "" && suite.source == "release"):
		return "distro: " + distro + "\n"
	case binary != "":
		return fmt.Sprintf("distro: %s\ndistroBinary: %q\n", distro, binary)
	}
	Skip(fmt.Sprintf("there is no %s to run; set %s to a binary, or to \"download\"", distro, variable))
	return ""
}

// row is a distribution on a provider, with four machines to be had.
type row struct {
	testCluster
	lab      *lab
	settings string
	// hosts and before are empty on Docker.
	hosts  []string
	before map[string][]string
}

func newRow(distro, provider string) *row {
	GinkgoHelper()
	r := &row{settings: distroSettings(distro), lab: newLab(distro), before: map[string][]string{}}
	u := r.lab.with("LAB_LOGIN=" + registryLogin).onNetwork(r.lab.networks[0])
	r.testCluster = testCluster{u, clusterName(distro + "-" + provider)}
	if provider == "ssh" {
		r.settings += directSSH
		for _, image := range []string{bookwormImage(), hostImage("trixie"), hostImage("trixie"), bookwormImage()} {
			r.addHost(image)
		}
	}
	return r
}

func (r *row) addHost(image string) {
	GinkgoHelper()
	host := r.lab.addHost(fmt.Sprint("h", len(r.hosts)), image, 0)
	r.hosts = append(r.hosts, host)
	r.before[host] = listing(host)
}

// node is the config of the nth machine, named "<cluster>-n<n>".
func (r *row) node(n int, fields string) string {
	if r.hosts != nil {
		fields += ", ssh: {host: " + r.lab.address(0, 11+n) + "}"
	}
	return fmt.Sprintf("{name: %s, %s}", r.nodeName(n), fields)
}

func (r *row) nodeName(n int) string { return fmt.Sprint(r.name, "-n", n) }

func (r *row) flags(more ...string) []string {
	return append(more, "--accept-new-host-keys", "--timeout", "10m")
}

func (r *row) applyNodes(settings string, nodes ...string) result {
	GinkgoHelper()
	return r.apply(r.configWith(nodes...)+r.settings+settings, r.flags()...)
}

func (a api) expectNoTokens() {
	GinkgoHelper()
	ours := HaveField("Data", HaveKeyWithValue("description", ContainSubstring("kindlike")))
	Expect(a.systemSecrets()).NotTo(ContainElement(ours))
}

func (r *row) expectNothingLeft() {
	GinkgoHelper()
	Expect(containersOf(r.name)).To(BeEmpty())
	for host, listed := range r.before {
		expectAsBefore(host, listed)
	}
}

func (r *row) delete() {
	GinkgoHelper()
	r.mustRun("delete", "cluster", "-n", r.name, "--yes")
	r.expectNothingLeft()
}

var _ = DescribeTableSubtree("Each distribution and provider", Ordered, Label("full"), func(distro, provider string) {
	const controlPlane = "role: control-plane"
	var (
		r                         *row
		registry, settings, first string
		port                      int
	)
	BeforeAll(func() {
		r = newRow(distro, provider)
		registry, port = r.lab.startRegistry(), freePort()
		settings = "featureGates: {ContextualLogging: false}\nruntimeConfig: {storage.k8s.io/v1beta1: true}\n" +
			"networking: {podSubnet: 10.200.0.0/16, serviceSubnet: 10.201.0.0/24}\n" +
			registriesConfig(registry, filepath.Join(r.lab.dir, "ca.pem"))
		first = controlPlane + ", labels: {tier: first}, env: {GREETING: 'a $b'}"
		if provider == "docker" {
			first += fmt.Sprintf(", extraPortMappings: [{containerPort: 8080, hostPort: %d, listenAddress: 127.0.0.1}]", port)
			first += fmt.Sprintf(", extraMounts: [{hostPath: %q, containerPath: /lab, readOnly: true}]", r.lab.dir)
		}
	})
	nodeObject := func(n int) *corev1.Node { return r.api(r.name).node(r.nodeName(n)) }

	It("makes one node, as the config says", func() {
		r.applyNodes(settings, r.node(0, first))
		k := r.expectWell(1, 0)
		Expect(r.applyNodes(settings, r.node(0, first)).Stderr).To(ContainSubstring("is as the config says"))
		Expect(nodeObject(0).Labels).To(And(HaveKeyWithValue("tier", "first"), HaveKey(controlPlaneTaint)))
		Expect(nodeObject(0).Spec.PodCIDR).To(HavePrefix("10.200."))
		Expect(k.runPod(pod("", lookUpAPI))).To(ContainSubstring("10.201.0.1\n"))
		metrics := r.onNode(r.nodeName(0), "kubectl get --raw /metrics")
		Expect(metrics).To(ContainSubstring(`name="ContextualLogging",stage="BETA"} 0`))
		Expect(r.onNode(r.nodeName(0), "kubectl api-versions")).To(ContainSubstring("storage.k8s.io/v1beta1"))
		Expect(r.environOf(r.nodeName(0), "kubelet|k3s.*")).To(ContainSubstring("GREETING=a $b"))
		if distro != "kubeadm" {
			Expect(r.onNode(r.nodeName(0), "pgrep -a "+distro)).To(ContainSubstring(distro))
		}
		if provider == "docker" {
			server := pod("", "mkdir /www; echo mapped >/www/index.html; httpd -f -p 8080 -h /www")
			server.Spec.HostNetwork = true
			k.startPod(server, corev1.PodRunning)
			Eventually(http.Get).WithArguments(fmt.Sprint("http://127.0.0.1:", port)).Should(HaveHTTPBody("mapped\n"))
			Expect(r.onNode(r.nodeName(0), "ls /lab")).To(ContainSubstring("ca.pem"))
		}
		k.storeData()
	})

	It("grows to three control planes and a worker, with logs and exec through each", func() {
		worker := r.node(3, "role: worker, taints: [{key: own, effect: PreferNoSchedule}]")
		r.applyNodes(settings, r.node(0, first), r.node(1, controlPlane), r.node(2, controlPlane), worker)
		k := r.expectWell(3, 1)
		for n := range 3 {
			Expect(nodeObject(n).Spec.Taints).To(ConsistOf(HaveField("Key", controlPlaneTaint)))
		}
		Expect(nodeObject(3).Spec.Taints).To(ConsistOf(HaveField("Key", "own")))
		const talk = "echo spoken; mkdir /www; echo served >/www/index.html; httpd -f -p 0.0.0.0:8080 -h /www"
		talker := k.startPod(pod(r.nodeName(3), talk), corev1.PodRunning)
		for n := range 3 {
			script := "k='kubectl --server https://localhost:6443'; $k logs %s; $k exec %[1]s -- echo ran"
			Expect(r.onNode(r.nodeName(n), fmt.Sprintf(script, talker.Name))).To(Equal("spoken\nran"))
		}
		Expect(k.runPod(pod(r.nodeName(1), download(talker.Status.PodIP+":8080")))).To(Equal("served\n"))
		Expect(k.Pods("default").Delete(GinkgoT().Context(), talker.Name, *metav1.NewDeleteOptions(0))).To(Succeed())
	})

	It("loads images, pulls from a private registry, and exports logs", func() {
		r.loadImage("loaded:1", "loaded", "-n", r.name)
		Expect(r.api(r.name).outputOf("loaded:1", r.nodeName(3))).To(Equal("loaded"))
		r.api(r.name).expectToPullFrom(registry, r.nodeName(3), r.nodeName(1))
		logs := r.mustRun("export", "logs", filepath.Join(r.dir, "logs"), "-n", r.name).line()
		Expect(os.ReadFile(filepath.Join(logs, r.nodeName(3), "kubelet.log"))).To(ContainSubstring("Started kubelet"))
	})

	It("stops and comes back", func() {
		const certificate = "cat /var/lib/k0s/pki/server.crt 2>/dev/null || true"
		issued := r.onNode(r.nodeName(0), certificate)
		r.mustRun("stop", "cluster", "-n", r.name)
		Expect(r.status().Problems).To(ConsistOf(ContainSubstring("the cluster is stopped")))
		for _, host := range r.hosts {
			Expect(onHost(host, "pgrep -l 'kube|etcd|coredns|k0s|k3s' || true")).To(BeEmpty())
		}
		r.mustRun("start", "cluster", "-n", r.name, "--timeout", "10m")
		r.expectWell(3, 1).expectData()
		if distro == "k0s" {
			renewed := r.onNode(r.nodeName(0), certificate)
			Expect(renewed).To(And(ContainSubstring("CERTIFICATE"), Not(Equal(issued))), "a start renews it")
		}
	})

	It("loses its first control plane, takes it back, and shrinks to another", func() {
		r.mustRun("delete", "node", r.nodeName(0), "--yes")
		r.mustRun("export", "kubeconfig", "-n", r.name)
		r.expectWell(2, 1)
		r.applyNodes(settings, r.node(1, controlPlane), r.node(2, controlPlane), r.node(0, controlPlane))
		r.expectWell(3, 1)
		r.mustRun("stop", "node", r.nodeName(2), "--kill")
		r.apply(r.configWith(r.node(1, controlPlane))+r.settings+settings, r.flags("--prune", "--yes")...)
		r.expectWell(1, 0).expectData()
	})

	It("takes a snapshot, and resets to it", Label("snapshots"), func() {
		r.expectDataToComeBack("data")
		r.expectWell(1, 0)
	})

	It("is cloned into a container, with its data and its images", Label("snapshots"), func() {
		clone := testCluster{r.user, clusterName(distro + "-clone")}
		clone.createClone("data", distroSettings(distro))
		k := clone.expectWell(1, 0)
		k.expectData()
		Expect(k.outputOf("loaded:1", "")).To(Equal("loaded"))
		clone.mustRun("delete", "cluster", "-n", clone.name)
	})

	It("resets to the baseline, which a node that is gone has made", Label("snapshots"), func() {
		r.expectDataToGo()
		Expect(r.expectWell(1, 0).outputOf("loaded:1", "")).To(Equal("loaded"))
	})

	It("leaves nothing behind", func() { r.delete() })

	It("is made with several control planes at once, no CNI and no kube-proxy", func() {
		const bare = "networking: {disableDefaultCNI: true, kubeProxyMode: none}"
		made := r.applyNodes(bare, r.node(0, controlPlane), r.node(1, controlPlane), r.node(2, "role: worker"))
		Expect(made.Stderr).To(ContainSubstring("they need the CNI plugin that you install"))
		Expect(r.status().Etcd).To(HaveLen(2))
		Expect(r.api(r.name).nodes()).To(HaveLen(3))
		const network = "kubectl get ds -A -o name; ls /etc/cni/net.d 2>/dev/null; iptables-save | grep KUBE-SVC || true"
		Expect(r.onNode(r.nodeName(0), network)).To(BeEmpty())
		r.delete()
	})

	if distro == "kubeadm" {
		return
	}
	It("runs on its embedded containerd, with a data directory and a config of the user's", func() {
		own := "distroContainerd: embedded\ndistroDataDir: /var/their $data\n" + distroConfigs[distro] +
			registriesConfig(registry, filepath.Join(r.lab.dir, "ca.pem"))
		r.applyNodes(own, r.node(0, controlPlane), r.node(1, controlPlane), r.node(2, "role: worker"))
		k := r.expectWell(2, 1)
		Expect(nodeObject(2).Status.Capacity.Pods().Value()).To(BeEquivalentTo(50))
		found := r.onNode(r.nodeName(2), "systemctl is-active containerd || true; find '/var/their $data' -name meta.db")
		Expect(found).To(And(HavePrefix("inactive"), HaveSuffix("meta.db")))
		if distro == "k0s" {
			Expect(r.onNode(r.nodeName(0), "kubectl -n kube-system get clusterconfig -o name")).To(HaveSuffix("/k0s"))
		}
		r.loadImage("loaded:1", "loaded", "-n", r.name)
		Expect(k.outputOf("loaded:1", r.nodeName(2))).To(Equal("loaded"))
		k.expectToPullFrom(registry, r.nodeName(2), r.nodeName(1))
		r.mustRun("stop", "cluster", "-n", r.name)
		r.mustRun("start", "cluster", "-n", r.name, "--timeout", "10m")
		r.expectWell(2, 1)
		r.delete()
	})
},
	Entry("kubeadm on Docker", "kubeadm", "docker"),
	Entry("kubeadm over SSH", "kubeadm", "ssh"),
	Entry("k0s on Docker", "k0s", "docker"),
	Entry("k0s over SSH", "k0s", "ssh"),
	Entry("k3s on Docker", "k3s", "docker"),
	Entry("k3s over SSH", "k3s", "ssh"),
)

// distroConfigs move each distribution's API port, and limit a node to 50 pods.
var distroConfigs = map[string]string{
	"k0s": `dynamicConfig: true
distroConfig: {spec: {api: {port: 6444, k0sApiPort: 9444}, workerProfiles: [{name: default, values: {maxPods: 50}}]}}
`,
	"k3s": "distroConfig: {https-listen-port: 6446, kubelet-arg: [max-pods=50]}\n",
}
