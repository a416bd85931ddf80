//go:build e2e

package e2e

import (
	"strconv"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// sharedCluster is one control plane and two workers. Several groups of specs use it in turn, to save creates.
type sharedCluster struct {
	testCluster
	controlPlane, worker, worker2 string
}

var _ = Describe("A control plane and two workers, from kind's config", Ordered, ContinueOnFailure, func() {
	var (
		u                                     user
		k                                     api
		name, controlPlane, worker, otherNode string
		created                               result
		shared                                sharedCluster
		weightAtBoot                          int
	)
	cpuWeight := func(node string) int {
		return must(strconv.Atoi(u.onNode(node, "cd /sys/fs/cgroup; cat cpu.weight 2>/dev/null || cat cpu/cpu.shares")))
	}
	BeforeAll(func() {
		u, name = newUser(), clusterName("workers")
		controlPlane, worker, otherNode = name+"-control-plane", name+"-worker", name+"-worker2"
		config := kindHeader + "name: " + name + "\nnodes:\n- role: control-plane\n- role: worker\n- role: worker\n"
		session := u.typing(config).start("create", "cluster", "--config", "-", "--timings")
		Eventually(session.Err).WithPolling(watchClosely).Should(gbytes.Say("• Booting nodes"))
		session.Signal(syscall.SIGSTOP)
		weightAtBoot = cpuWeight(controlPlane)
		session.Signal(syscall.SIGCONT)
		created = finish(session)
		Expect(created.Status).To(BeZero(), created.Stderr)
		k = u.api(name)
		shared = sharedCluster{testCluster{u, name}, controlPlane, worker, otherNode}
	})

	It("is usable when create returns", func() {
		k.expectUsable(3)
		Expect(k.nodes()).To(ConsistOf(
			And(HaveField("Name", controlPlane), HaveField("Spec.Taints", ContainElement(HaveField("Key", controlPlaneTaint)))),
			HaveField("Name", worker), HaveField("Name", otherNode)))
	})

	It("gives the control plane more CPU weight than a worker only during the create", func() {
		Expect(weightAtBoot).To(BeNumerically(">", cpuWeight(worker)))
		Expect(cpuWeight(controlPlane)).To(Equal(cpuWeight(worker)))
	})

	It("shows where the time went", func() {
		Expect(created.Stderr).To(containAll("\n"+controlPlane+"\n", "\n"+worker+"\n"))
		Expect(created.Stderr).To(MatchRegexp(`\n \* Creating nodes +[\d.]+ +[\d.]+ \| *█+ *\|\n`))
	})

	It("has workers that kubeadm's own commands understand", func() {
		config := u.onNode(worker, "kubeadm upgrade node phase kubelet-config; cat /var/lib/kubelet/config.yaml")
		Expect(config).To(ContainSubstring("clientCAFile: /etc/kubernetes/pki/ca.crt"))
	})

	It("carries traffic between pods on different nodes, directly and through a Service", func() {
		server := pod(worker, `mkdir -p /www/cgi-bin; cd /www
			printf '#!/bin/sh\necho; echo "seen from $REMOTE_ADDR"' >cgi-bin/peer; chmod +x cgi-bin/peer
			httpd -f -p 0.0.0.0:8080`)
		server.Labels = map[string]string{"app": "server"}
		server = k.startPod(server, corev1.PodRunning)
		k.createService("server", 8080, corev1.ServiceSpec{Selector: server.Labels})

		for _, target := range []string{server.Status.PodIP, "server"} {
			client := pod(otherNode, "hostname -i; "+download(target+":8080/cgi-bin/peer"))
			lines := strings.Split(k.runPod(client), "\n")
			Expect(lines[1]).To(Equal("seen from "+lines[0]), "the server must see the client's own address")
		}
	})

	It("lets pods find other containers by name", func() {
		Expect(k.runPod(pod(worker, "nslookup -type=a "+controlPlane+"."))).To(ContainSubstring(addressOf(k.nodes()[0])))
	})

	It("refuses packets for Service and pod addresses that lead nowhere", func() {
		// The counters show that the node refused them, and not the fence around the test.
		k.runPod(pod(worker, "if nc -w 5 10.96.200.200 80; then exit 1; fi"))
		Expect(u.onNode(worker, "iptables-save -c | grep 'KINDLIKE-UNTRANSLATED.*tcp-reset'")).NotTo(HavePrefix("[0:"))
		Expect(u.onNode(worker, "ip route get 10.244.200.1 2>&1 || true")).To(ContainSubstring("No route to host"))
	})

	It("provisions a volume that outlives its pod, and removes it with its claim", func(ctx SpecContext) {
		Expect(k.claimVolume().Spec.StorageClassName).To(HaveValue(Equal("standard")))
		node := k.startPod(withVolume("echo kept >/data/file"), corev1.PodSucceeded).Spec.NodeName
		Expect(k.runPod(withVolume("cat /data/file"))).To(Equal("kept\n"))

		users := metav1.ListOptions{LabelSelector: "app=data"}
		Expect(k.Pods("default").DeleteCollection(ctx, metav1.DeleteOptions{}, users)).To(Succeed())
		Expect(k.PersistentVolumeClaims("default").Delete(ctx, "data", metav1.DeleteOptions{})).To(Succeed())
		Eventually(func() string { return u.onNode(node, "ls /var/local-path-provisioner") }).Should(BeEmpty())
	})

	It("gives workers no administrator's credentials, and revokes the join token", func() {
		Expect(u.onNode(worker, "find /etc/kubernetes -name '*admin.conf' -o -name '*.key'")).To(BeEmpty())
		Expect(k.systemSecrets()).To(BeEmpty())
		k.expectNoRestarts()
	})

	// These restart services and nodes, so they come after the check for restarts.
	Context("loading images", func() { loadSpecs(&shared) })
	Context("under a default-deny NetworkPolicy", func() { defaultDenySpecs(&shared) })

	It("follows a node that leaves, and is joined again by hand", func(ctx SpecContext) {
		podRange := func() string { return k.nodes()[2].Spec.PodCIDR }
		routes := func() string { return u.onNode(worker, "ip route") }
		old := podRange()
		Expect(routes()).To(ContainSubstring(old))
		u.onNode(otherNode, "kubeadm reset --force")
		Expect(k.Nodes().Delete(ctx, otherNode, metav1.DeleteOptions{})).To(Succeed())
		Eventually(routes).Should(containNone(old))

		u.onNode(otherNode, u.onNode(controlPlane, "kubeadm token create --print-join-command")+" --skip-phases=preflight")
		Eventually(k.nodes).Should(HaveLen(3))
		Eventually(podRange).ShouldNot(BeEmpty())
		Eventually(routes).Should(ContainSubstring(podRange()))
		Eventually(func() string { return u.onNode(otherNode, "cat /etc/cni/net.d/*") }).Should(ContainSubstring(podRange()))
	})
})
