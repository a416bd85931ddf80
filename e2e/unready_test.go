//go:build e2e

package e2e

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
)

const externalCloudProvider = `kubeadmConfigPatchesJSON6902:
- group: kubeadm.k8s.io
  version: v1beta3
  kind: InitConfiguration
  patch: '[{op: add, path: /nodeRegistration/kubeletExtraArgs/cloud-provider, value: external}]'
`

var _ = Describe("In a cluster that cannot become ready,", Label("full"), Ordered, ContinueOnFailure, func() {
	var (
		crashing     *gexec.Session
		crashingName string
	)
	// This create mostly waits for the kubelet's back-off, so the other specs run meanwhile.
	BeforeAll(func() {
		crashingName = clusterName("crashing")
		crashing = newUser().typing(unknownFlag).start(createArgs(crashingName, "--config", "-")...)
	})

	It("with no CNI and no kube-proxy, a create waits only for the kubelets", func() {
		u, name := newUser(), clusterName("no-cni")
		const config = "networking: {disableDefaultCNI: true, kubeProxyMode: none}\nnodes: [{}, {role: worker}]"
		said := u.createFrom(name, config).Stderr
		Expect(said).To(ContainSubstring("Not waiting for nodes to be Ready"))
		Expect(u.api(name).nodes()).To(And(HaveLen(2), HaveEach(HaveField("Status.Conditions",
			ContainElement(And(HaveField("Type", corev1.NodeReady), HaveField("Status", corev1.ConditionFalse)))))))
		Expect(u.onNode(name+"-control-plane", "kubectl get daemonsets -A -o name; ls /etc/cni/net.d")).To(BeEmpty())
		Eventually(u.api(name).nodes).Should(HaveEach(HaveField("Spec.PodCIDR", HavePrefix("10.244."))))
		Expect(u.api(name).getServiceAccount("default")).To(Succeed())
	})

	It("a create does not wait for DNS with an external cloud provider, set by a JSON patch", func() {
		u, name := newUser(), clusterName("cloud")
		Expect(u.createFrom(name, externalCloudProvider).Stderr).To(MatchRegexp("Not waiting for DNS: .*cloud provider"))
		const uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
		Expect(u.api(name).nodes()[0].Spec.Taints).To(ContainElement(HaveField("Key", uninitialized)))
	})

	Context("with a taint on its only node, and the user's own endpoint,", func() {
		var (
			c              testCluster
			registry, node string
			created        result
		)
		BeforeAll(func() {
			l := newLab("pull")
			registry = l.startRegistry()
			c = testCluster{l.onNetwork(l.networks[0]), clusterName("pull")}
			node = c.name + "-control-plane"
			config := c.configWith(`{env: {GREETING: "a $b"}, taints: [{key: closed, effect: NoSchedule}]}`) +
				registriesConfig(registry, "ca.pem") +
				`kubeadmConfigPatches: ["kind: ClusterConfiguration\ncontrolPlaneEndpoint: ` + node + `:6443"]`
			Expect(c.failApply(config)).To(ContainSubstring("registries[0].credentialsEnv: LAB_LOGIN is unset"))
			c.user = c.with("LAB_LOGIN=" + registryLogin)
			created = c.apply(config)
		})

		It("a create does not wait for DNS", func() {
			Expect(created.Stderr).To(MatchRegexp("Not waiting for DNS: .*taints"))
			Expect(c.api(c.name).node(node).Spec.Taints).To(ContainElement(HaveField("Key", "closed")))
		})

		It("the node pulls from a private registry, and its services get env", func() {
			c.api(c.name).expectToPullFrom(registry, node, node)
			Expect(c.environOf(node, "containerd")).To(ContainSubstring("GREETING=a $b"))
		})
	})

	// The count stands for the time: the kubelet makes its third try some ten seconds after the first.
	It("a create ends at the API server's third exit, with its last lines", func() {
		ended := finish(crashing)
		Expect(ended).To(And(HaveField("Status", 1), HaveField("Stdout", "")))
		Expect(ended.Stderr).To(And(
			ContainSubstring("Starting the control plane: "),
			ContainSubstring("ERROR: kube-apiserver has exited 3 times on node "+crashingName+"-control-plane"),
			ContainSubstring("| Error: unknown flag: --no-such-flag"),
			containNone("raise --timeout")))
		Expect(containersOf(crashingName)).To(BeEmpty())
	})
})
