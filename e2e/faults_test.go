//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/cluster"
)

func (c testCluster) faults() []cluster.Fault {
	GinkgoHelper()
	return decoded[[]cluster.Fault](c.mustRun("fault", "list", "-n", c.name, "-o", "json"))
}

// stateOf is "T" for a process that is stopped.
func (c testCluster) stateOf(node, process string) string {
	GinkgoHelper()
	return c.onNode(node, "ps -o state= -p $(pgrep -xo "+process+")")
}

// reaches reports whether a node can connect to a host and port.
func (c testCluster) reaches(node, address string) bool {
	GinkgoHelper()
	script := "exec 3<>/dev/tcp/" + strings.Replace(address, ":", "/", 1)
	return c.run("exec", node, "--", "timeout", "2", "bash", "-c", script).Status == 0
}

// expectNoTrace looks at the node's kernel, and waits for the unit to notice.
func (c testCluster) expectNoTrace(node string) {
	GinkgoHelper()
	const traces = `{ ip neighbour show nud permanent; tc qdisc show; iptables-save; ls /etc/kindlike/faults
		ps -eo state=,args=; } | grep -E '01:80:c2|6b01:|ingress|INJECTED|json$|^T| faults [e]xpire' | grep -v grep || true`
	Eventually(c.onNode).WithArguments(node, traces).Should(BeEmpty())
}

var _ = Describe("Faults", Label("full", "production"), Ordered, func() {
	var (
		c                           testCluster
		k                           api
		controlPlane, worker, other string
		server, client              *corev1.Pod
	)
	kubelet := func(node string) string {
		return inspect(`{{index .Config.Labels "kindlike.address"}}`, node) + ":10250"
	}
	podsConnect := func() bool {
		return c.run("exec", controlPlane, "--", "kubectl", "exec", client.Name, "--",
			"wget", "-T", "2", "-qO", "/dev/null", "http://"+server.Status.PodIP+":8000/words").Status == 0
	}
	BeforeAll(func() {
		c = testCluster{newUser(), clusterName("faults")}
		controlPlane, worker, other = c.name+"-control-plane", c.name+"-worker", c.name+"-worker2"
		// This way, DNS stays on the control plane.
		c.create(c.name)
		c.mustRun("create", "node", "-n", c.name, "--count", "2")
		k = c.api(c.name)
		server = k.startPod(pod(worker, "head -c 500k /dev/zero >/tmp/words; httpd -f -p 8000 -h /tmp"), corev1.PodRunning)
		client = k.startPod(pod(other, "sleep 10000"), corev1.PodRunning)
		Eventually(podsConnect).Should(BeTrue())
	})

	It("cut two nodes' pods off from each other, and from nobody else", func() {
		c.mustRun("fault", "partition", worker, "--from", other)
		Expect(podsConnect()).To(BeFalse())
		Expect(c.reaches(worker, kubelet(other))).To(BeFalse())
		Eventually(c.reaches).WithArguments(controlPlane, server.Status.PodIP+":8000").Should(BeTrue())
		Expect(c.status().Problems).To(ConsistOf(containAll("partition fault on "+worker, "fault clear")))
		Expect(c.failApply(c.configWith(aControlPlane, aWorker, aWorker))).To(ContainSubstring("fault clear"))
		c.mustRun("fault", "clear", other)
		Eventually(podsConnect).Should(BeTrue())
		c.expectNoTrace(worker)
	})

	It("lose packets and limit the rate, and delay or say why not", func() {
		c.mustRun("fault", "loss", worker, "--percent", "100")
		Expect(podsConnect()).To(BeFalse())
		c.mustRun("fault", "loss", worker, "--percent", "0.01")
		c.mustRun("fault", "rate", other, "--bandwidth", "2mbit")
		began := time.Now()
		Eventually(podsConnect).Should(BeTrue())
		Expect(time.Since(began)).To(BeNumerically(">", 2*time.Second), "500 KiB at 2 Mbit/s")
		AddReportEntry("500 KiB at 2 Mbit/s", time.Since(began))
		want := 3
		if delayed := c.run("fault", "delay", other, "--latency", "20ms"); delayed.Status != 0 {
			Expect(delayed.Stderr).To(ContainSubstring("the engine's kernel lacks sch_netem"))
			want--
		}
		Expect(c.faults()).To(HaveLen(want))
		Expect(c.onNode(other, "tc qdisc show dev eth0")).To(ContainSubstring("rate 2Mbit"))
		Expect(c.mustRun("status", "-n", c.name).Stdout).To(containAll("FAULT", "limited to 2mbit", "is healthy"))
		c.mustRun("fault", "clear", "-n", c.name)
		c.expectNoTrace(worker)
		c.expectNoTrace(other)
	})

	It("freeze a node, on which exec and export logs still work, until the node itself ends that", func() {
		c.mustRun("fault", "pause", worker)
		for _, process := range []string{"kubelet", "containerd", "httpd"} {
			Eventually(c.stateOf).WithArguments(worker, process).Should(Equal("T"))
		}
		Expect(c.reaches(controlPlane, kubelet(worker))).To(BeFalse())
		status := c.status()
		Expect(status.Problems).To(ConsistOf(ContainSubstring("pause fault on " + worker)))
		Expect(status.Nodes[1]).To(And(HaveField("State", "frozen"), HaveField("Ready", false)))
		logs := c.mustRun("export", "logs", "-n", c.name, filepath.Join(c.dir, "logs")).line()
		Expect(readFile(filepath.Join(logs, worker, "kubelet.log"))).To(ContainSubstring("kubelet["))
		c.mustRun("fault", "pause", worker, "--for", "2s")
		c.expectNoTrace(worker)
		Eventually(podsConnect).Should(BeTrue())
		k.expectNoRestarts()
	})

	It("outlast a restart, unless they are a pause, and extend to a new node", func() {
		c.mustRun("fault", "partition", worker)
		c.mustRun("fault", "pause", worker)
		c.mustRun("stop", "node", worker, "--kill")
		Expect(c.mustRun("start", "node", worker).Stderr).To(ContainSubstring("may not be usable"))
		Expect(c.faults()).To(ConsistOf(HaveField("Kind", cluster.Partition)))
		Expect(c.reaches(worker, c.name+"-external-load-balancer:6443")).To(BeFalse())

		added := c.mustRun("create", "node", "-n", c.name).line()
		Expect(c.reaches(worker, kubelet(added))).To(BeFalse())
		Eventually(c.reaches).WithArguments(other, kubelet(added)).Should(BeTrue())
		c.mustRun("fault", "pause", added)
		c.mustRun("delete", "node", added)
	})

	It("end with a reset", func() {
		c.mustRun("fault", "pause", controlPlane)
		c.mustRun("reset", "cluster", "-n", c.name)
		Expect(c.faults()).To(BeEmpty())
		c.expectHealthy(1, 2)
	})

	It("do not keep a cluster from being deleted", func() {
		c.mustRun("fault", "pause", controlPlane, worker)
		c.mustRun("delete", "cluster", "-n", c.name)
		Expect(containersOf(c.name)).To(BeEmpty())
	})
})

var _ = It("Writes go on while etcd's leader is partitioned, and it rejoins", Label("full", "production"), func() {
	c, ctx := testCluster{newUser(), clusterName("split")}, context.Background()
	c.create(c.name, "--control-planes", "3", "--timeout", "10m")
	leaderOf := func(status cluster.Status) string {
		i := slices.IndexFunc(status.Etcd, func(m cluster.EtcdMember) bool { return m.Leader && m.Healthy })
		Expect(i).NotTo(Equal(-1), "etcd has no leader")
		return status.Etcd[i].Node
	}
	k, leader := c.api(c.name), leaderOf(c.status())
	var written []string
	write := func() error {
		limited, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		made, err := k.ConfigMaps("default").Create(limited,
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "written-"}}, metav1.CreateOptions{})
		if err == nil {
			written = append(written, "configmap/"+made.Name)
		}
		return err
	}
	Expect(write()).To(Succeed())

	c.mustRun("fault", "partition", leader)
	began := time.Now()
	Eventually(write).Should(Succeed())
	AddReportEntry("the first write after the partition", time.Since(began))
	Eventually(write).MustPassRepeatedly(10).Should(Succeed())
	status := c.status()
	Expect(leaderOf(status)).NotTo(Equal(leader))
	Expect(status.Etcd).To(ContainElement(And(HaveField("Node", leader), HaveField("Healthy", false))))
	Expect(status.Problems[0]).To(ContainSubstring("partition fault on " + leader))

	c.mustRun("fault", "partition", leader, "--for", "1s")
	began = time.Now()
	Eventually(func() []string { return c.status().Problems }).Should(BeEmpty())
	AddReportEntry("healthy again after", time.Since(began))
	own := fmt.Sprintf("--server=https://%s:6443", addressOf(*k.node(leader)))
	Expect(strings.Fields(c.kubectl(leader, "", own, "get", "configmaps", "-o", "name"))).To(ContainElements(written))
	c.expectHealthy(3, 0)
})

var _ = It("A node whose image has another agent takes faults", Label("full", "production"), func() {
	c, image := testCluster{newUser(), clusterName("other-agent")}, prefix+"/other-agent:latest"
	node := c.name + "-control-plane"
	scratch := docker("create", "--name", prefix+"-variant", "--network", "none", suite.nodeImage)
	docker("commit", "--change", "LABEL kindlike.agent-version=earlier", scratch, image)
	removeContainers([]string{scratch})
	DeferCleanup(func() { docker("rmi", "--force", image) })
	c.create(c.name, "--image", image, "--no-wait")
	c.onNode(node, "ln -sf /bin/false /usr/local/bin/kindlike-agent")
	c.mustRun("fault", "pause", node)
	Eventually(c.stateOf).WithArguments(node, "kubelet").Should(Equal("T"))
	c.mustRun("fault", "pause", node, "--for", "1s")
	c.expectNoTrace(node)
})
