//go:build e2e

package e2e

import (
	"context"
	"os"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (a api) allocatable(node string) string {
	GinkgoHelper()
	room := a.node(node).Status.Allocatable
	return room.Cpu().String() + " " + room.Memory().String()
}

func (a api) podStatus(name string) corev1.PodStatus {
	GinkgoHelper()
	return must(a.Pods("default").Get(context.Background(), name, metav1.GetOptions{})).Status
}

func requesting(p *corev1.Pod, memory string) *corev1.Pod {
	p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(memory)}
	return p
}

var _ = Describe("Nodes with a size", Label("full", "production"), Ordered, ContinueOnFailure, func() {
	var (
		c                    testCluster
		k                    api
		controlPlane, worker string
	)
	BeforeAll(func() {
		c = testCluster{newUser(), clusterName("sized")}
		controlPlane, worker = c.name+"-control-plane", c.name+"-worker"
		c.apply(c.configWith(aControlPlane, "{role: worker, resources: {cpu: 1, memory: 2Gi}}"))
		k = c.api(c.name)
	})

	It("are limited, and offer just that, while other nodes are as ever", func() {
		const limits = "{{.HostConfig.CpuQuota}} {{.HostConfig.Memory}}"
		Expect(k.allocatable(worker)).To(Equal("1 2Gi"))
		Expect(inspect(limits, worker)).To(Equal("100000 2684354560"))
		Expect(inspect(limits, controlPlane)).To(Equal("0 0"))
		status := k.node(controlPlane).Status
		Expect(status.Allocatable.Memory()).To(Equal(status.Capacity.Memory()))
	})

	It("leave a pod Pending that does not fit", func() {
		large := k.startPod(requesting(pod("", "true"), "3Gi"), corev1.PodPending)
		Eventually(k.podStatus).WithArguments(large.Name).Should(
			HaveField("Conditions", ContainElement(HaveField("Message", ContainSubstring("Insufficient memory")))))
		Expect(k.runPod(requesting(pod("", "echo fits"), "1500Mi"))).To(Equal("fits\n"))
	})

	It("end a pod that takes too much, and nothing else", func() {
		const services = "systemctl show --property=MainPID containerd kubelet"
		before := c.onNode(worker, services)
		neighbour := k.startPod(pod(worker, "sleep 1000"), corev1.PodRunning)
		const script = "exec dd if=/dev/zero of=/dev/null bs=3000M count=1 iflag=fullblock"
		greedy := k.startPod(pod(worker, script), corev1.PodFailed)
		Expect(greedy.Status).To(Or(HaveField("Reason", "Evicted"),
			HaveField("ContainerStatuses", ConsistOf(HaveField("State.Terminated.Reason", "OOMKilled")))))
		Expect(k.podStatus(neighbour.Name).Phase).To(Equal(corev1.PodRunning))
		Expect(c.onNode(worker, services)).To(Equal(before))
		k.expectNoRestarts()
	})

	It("keep their size through a restart and a reset, and hand it to a new node", func() {
		c.mustRun("stop", "node", worker, "--kill")
		c.mustRun("start", "node", worker)
		added := c.mustRun("create", "node", "-n", c.name, "--node-memory", "1Gi").line()
		c.mustRun("reset", "cluster", "-n", c.name)
		Expect(k.allocatable(worker)).To(Equal("1 2Gi"))
		Expect(k.allocatable(added)).To(Equal("1 1Gi"))
	})

	It("are refused if they change, or are larger than the machine", func() {
		Expect(c.failApply(c.configWith(aControlPlane, "{role: worker, resources: {cpu: 1000m, memory: 3Gi}}"))).To(
			And(ContainSubstring("resources.memory: cannot be changed"), Not(ContainSubstring("resources.cpu"))))
		Expect(c.mustFail("create", "node", "-n", c.name, "--node-memory", "999Ti")).To(ContainSubstring("ask for less"))
	})
})

var _ = It("A k0s node has a size, and takes faults", Label("full", "production"), func() {
	binary := os.Getenv("KINDLIKE_E2E_K0S")
	if binary == "" || binary == "download" {
		Skip("KINDLIKE_E2E_K0S names no binary")
	}
	c := testCluster{newUser(), clusterName("sized-k0s")}
	controlPlane := c.name + "-control-plane"
	c.create(c.name, "--distro", "k0s", "--distro-binary", binary, "--node-cpu", "1500m", "--node-memory", "1Gi")
	Expect(c.api(c.name).allocatable(controlPlane)).To(Equal("1500m 1Gi"))
	c.mustRun("fault", "pause", controlPlane)
	Eventually(c.stateOf).WithArguments(controlPlane, "k0s").Should(Equal("T"))
	c.mustRun("start", "cluster", "-n", c.name)
	Expect(c.status().Problems).To(BeEmpty())
})
