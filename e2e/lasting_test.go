//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// withFlags are the config lines that give the API server a flag and a name, and the kubelets a limit of 50 pods.
var withFlags = map[string]string{
	"kubeadm": `kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  apiServer: {certSANs: [api.example.test], extraArgs: {%s}}
- |
  kind: KubeletConfiguration
  maxPods: 50
`,
	"k0s": `distroConfig:
  spec:
    api: {sans: [api.example.test], extraArgs: {%s}}
    workerProfiles: [{name: default, values: {maxPods: 50}}]
`,
	"k3s": "distroConfig: {tls-san: [api.example.test], kubelet-arg: [max-pods=50], kube-apiserver-arg: [%s]}\n",
}

func settingsWith(distro, flag, value string) string {
	if distro == "k3s" {
		return fmt.Sprintf(withFlags[distro], flag+"="+value)
	}
	return fmt.Sprintf(withFlags[distro], fmt.Sprintf("%s: %q", flag, value))
}

// destroy takes machines away for good, with their disks.
func (r *row) destroy(machines ...int) {
	for _, n := range machines {
		if r.hosts == nil {
			removeContainers([]string{r.nodeName(n)})
		} else {
			removeContainers([]string{r.hosts[n]})
			delete(r.before, r.hosts[n])
		}
	}
}

// expectLowNodePorts needs the flag service-node-port-range, which the default would refuse port 20000.
func (a api) expectLowNodePorts() {
	GinkgoHelper()
	service := &corev1.Service{ObjectMeta: named("low"), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80, NodePort: 20000}},
	}}
	dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	// Each call may reach another API server.
	for range 6 {
		Expect(a.Services("default").Create(GinkgoT().Context(), service, dryRun)).Error().NotTo(HaveOccurred())
	}
}

var _ = DescribeTableSubtree("A cluster that lasts", Ordered, Label("full", "lasting"), func(distro, provider string) {
	var (
		r                  *row
		nodes              []string
		registry, settings string
	)
	controlPlane := func(n int) string { return r.node(n, "role: control-plane") }
	BeforeAll(func() {
		r = newRow(distro, provider)
		for r.hosts != nil && len(r.hosts) < 6 {
			r.addHost(hostImage("trixie"))
		}
		registry = r.lab.startRegistry()
		nodes = []string{controlPlane(0), controlPlane(1), controlPlane(2), r.node(3, "role: worker")}
		r.applyNodes("", nodes...)
		r.api(r.name).storeData()
	})

	It("takes flags, a feature gate, a certificate name, kubelet settings and registries while a client writes", func() {
		settings = settingsWith(distro, "service-node-port-range", "20000-32767") +
			"featureGates: {ContextualLogging: false}\n" + registriesConfig(registry, filepath.Join(r.lab.dir, "ca.pem"))
		planned := r.apply(r.configWith(nodes...)+r.settings+settings, "--dry-run").Stdout
		Expect(planned).To(containAll("20000-32767", "ContextualLogging", "restart"))
		k := r.api(r.name)
		w := k.startWriter()
		r.applyNodes(settings, nodes...)
		w.expectNothingLost()
		AddReportEntry("longest gap between writes", longestGap(w.times))

		k.expectLowNodePorts()
		for _, node := range k.nodes() {
			Expect(node.Status.Capacity.Pods().Value()).To(BeEquivalentTo(50), node.Name)
		}
		for n := range 3 {
			script := "kubectl --server https://localhost:6443 --tls-server-name api.example.test get --raw /metrics"
			Expect(r.onNode(r.nodeName(n), script)).To(ContainSubstring(`name="ContextualLogging",stage="BETA"} 0`))
		}
		k.expectToPullFrom(registry, r.nodeName(3), r.nodeName(1))
		Expect(r.applyNodes(settings, nodes...).Stderr).To(ContainSubstring("is as the config says"))
		r.expectWell(3, 1)
	})

	It("rolls a bad flag back, and quotes the API server", func() {
		said := r.failApply(r.configWith(nodes...) + r.settings + settingsWith(distro, "unheard-of", "yes"))
		Expect(said).To(containAll("unknown flag: --unheard-of", "rolled back"))
		k := r.expectWell(3, 1)
		k.expectLowNodePorts()
		Expect(r.applyNodes(settings, nodes...).Stderr).To(ContainSubstring("is as the config says"))
		Expect(r.failApply(r.configWith(nodes...) + r.settings + settings + "networking: {podSubnet: 10.9.0.0/16}")).
			To(containAll("networking.podSubnet", "cannot be changed"))
	})

	Context("with certificates that end", func() { certificateSpecs(func() *row { return r }) })

	It("is recovered from the last of three control planes, and grows back", func() {
		Expect(r.mustFail("recover", "cluster", "-n", r.name, "--yes")).To(ContainSubstring("quorum"))
		r.createSnapshot("before")
		Expect(r.api(r.name).createConfigMap(GinkgoT().Context(), named("later"))).To(Succeed())
		r.destroy(0, 1)
		Expect(r.status().Problems).To(ContainElement(ContainSubstring("kindlike recover cluster")))
		Expect(r.mustFail("recover", "cluster", "-n", r.name)).To(containAll("may be lost", "--yes"))
		r.mustRun("recover", "cluster", "-n", r.name, "--yes")
		r.mustRun("export", "kubeconfig", "-n", r.name)
		k := r.expectWell(1, 1)
		Expect(k.listObjects()).To(HaveKey("configmaps default/later"))
		Expect(r.onNode(r.nodeName(2), "ls /var/lib/kindlike/etcd-*/member")).To(ContainSubstring("wal"))

		nodes = []string{controlPlane(2), nodes[3], controlPlane(4), controlPlane(5)}
		r.applyNodes(settings, nodes...)
		r.expectWell(3, 1)
	})

	It("is recovered from a snapshot when no member has any data", func() {
		r.destroy(4)
		r.onNode(r.nodeName(2), wipeEtcd)
		r.onNode(r.nodeName(5), wipeEtcd)
		Expect(r.mustFail("recover", "cluster", "-n", r.name, "--yes")).To(ContainSubstring("--snapshot"))
		r.mustRun("recover", "cluster", "-n", r.name, "--yes", "--snapshot", "before")
		k := r.expectWell(2, 1)
		Expect(k.listObjects()).NotTo(HaveKey("configmaps default/later"))
		// This node is younger than the snapshot.
		Expect(k.node(r.nodeName(5)).Labels).To(HaveKey(controlPlaneTaint))
		Expect(k.node(r.nodeName(5)).Spec.Taints).To(ContainElement(HaveField("Key", controlPlaneTaint)))
		k.expectTrafficBetween(r.nodeName(3), r.nodeName(5))
	})

	It("still has its data, and leaves nothing behind", func() {
		r.api(r.name).expectData()
		r.delete()
	})
},
	Entry("with kubeadm on Docker", "kubeadm", "docker"),
	Entry("with kubeadm over SSH", "kubeadm", "ssh"),
	Entry("with k0s on Docker", "k0s", "docker"),
	Entry("with k3s on Docker", "k3s", "docker"),
)

// wipeEtcd is a node's loss of etcd's disk.
const wipeEtcd = `systemctl stop 'kubelet*.service' 'k0s*.service' 'k3s*.service'
pkill -KILL -x 'etcd|kube-apiserver' || true
rm -rf /var/lib/etcd/member /var/lib/k0s/etcd/member /var/lib/rancher/k3s/server/db/etcd/member`

var _ = It("apply adds and removes the registry, the load balancer and a setting of containerd's",
	Label("full", "lasting"), func() {
		c := testCluster{newUser(), clusterName("settings")}
		plain, port := c.configWith(aControlPlane), freePort()
		DeferCleanup(func() { host(suite.binary, "delete", "registry", fmt.Sprint(port), "--force") })
		c.apply(plain)
		k := c.api(c.name)
		k.storeData()
		const containerdPatch = "containerdConfigPatches: ['[plugins.\"io.containerd.grpc.v1.cri\"]\n\n  %s']\n"
		c.apply(plain + fmt.Sprintf("registryPort: %d\nloadBalancer: true\n", port) +
			fmt.Sprintf(containerdPatch, "max_container_log_line_size = 4321"))
		Expect(c.onNode(c.name+"-control-plane", "crictl info")).To(ContainSubstring("4321"))
		Expect(http.Get(fmt.Sprintf("http://127.0.0.1:%d/v2/", port))).To(HaveHTTPStatus(http.StatusOK))
		k.createService("balanced", 80, corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer})
		Eventually(k.Services("default").Get).WithArguments(GinkgoT().Context(), "balanced", metav1.GetOptions{}).
			Should(HaveField("Status.LoadBalancer.Ingress", HaveLen(1)))

		said := c.failApply(plain + fmt.Sprintf(containerdPatch, `max_container_log_line_size = "long"`))
		Expect(said).To(containAll("containerd", "rolled back"))
		c.apply(plain)
		Expect(c.onNode(c.name+"-control-plane", "crictl info")).NotTo(ContainSubstring("4321"))
		Expect(c.status().Problems).To(BeEmpty())
		Expect(containersOf(c.name)).To(HaveLen(2), "the node and the API load balancer")
		k.expectData()
	})
