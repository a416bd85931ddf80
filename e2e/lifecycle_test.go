//go:build e2e

package e2e

import (
	"fmt"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// watchClosely is for output that a spec acts on while the command is still in that step.
const watchClosely = 5 * time.Millisecond

const aControlPlane, aWorker = "{role: control-plane}", "{role: worker}"

var _ = Describe("A cluster that grows, stops, comes back and shrinks", Ordered, func() {
	var (
		c                         testCluster
		k                         api
		grown                     string
		cp1, cp2, cp3, w1, second string
	)
	BeforeAll(func() {
		c = testCluster{newUser(), clusterName("life")}
		cp1, cp2, cp3 = c.name+"-control-plane", c.name+"-control-plane2", c.name+"-control-plane3"
		w1, second = c.name+"-worker", c.name+"-worker2"
		grown = c.configWith(aControlPlane, aControlPlane, aControlPlane, "{role: worker, labels: {tier: web}}", aWorker)
		Expect(c.apply(c.configWith(aControlPlane)).Stderr).To(ContainSubstring("Created the cluster"))
		// Every spec uses this client, and so the first kubeconfig.
		k = c.api(c.name)
		k.storeData()
	})

	It("is left alone by a second apply, a dry run, and what is refused", func() {
		before := c.fingerprint()
		Expect(c.apply(c.configWith(aControlPlane)).Stderr).To(ContainSubstring("is as the config says"))
		Expect(c.apply(c.configWith(aControlPlane), "--dry-run").Stdout).To(ContainSubstring("is as the config says"))
		Expect(c.apply(grown, "--dry-run").Stdout).To(containAll(
			"Adding to etcd: "+cp2+", "+cp3, "Checking API server connectivity: "+cp2,
			w1+", "+second, "Updating labels and taints: "+cp1))
		Expect(c.failApply(grown + "networking: {podSubnet: 10.7.0.0/16}")).To(
			containAll("<stdin>:10: networking.podSubnet: cannot be changed", "10.244.0.0/16"))
		said := c.failApply(grown, "--kubernetes-version", "1.30")
		Expect(said).To(ContainSubstring("cannot be downgraded to v1.30"))
		Expect(c.mustFail("delete", "node", cp1)).To(ContainSubstring("the last control plane"))
		Expect(c.mustFail("stop", "node", "nobody", "-n", c.name)).To(ContainSubstring(`node "nobody" not found`))
		Expect(c.fingerprint()).To(Equal(before))
	})

	It("grows to three control planes and two workers while a client writes", func() {
		writes, id := k.startWriter(), inspect("{{.Id}} {{.State.StartedAt}}", cp1)
		c.apply(grown)
		c.expectHealthy(3, 2)
		writes.expectNothingLost()
		Expect(inspect("{{.Id}} {{.State.StartedAt}}", cp1)).To(Equal(id))
		Expect(k.node(cp1).Spec.Taints).To(ContainElement(HaveField("Key", controlPlaneTaint)))
		Expect(k.runPod(pod(second, lookUpAPI))).To(ContainSubstring("10.96.0.1\n"))
	})

	It("has its labels and taints updated, and keeps those of others", func() {
		c.onNode(cp1, "kubectl label node "+w1+" theirs=kept; kubectl taint node "+w1+" theirs:PreferNoSchedule")
		const changed = "{role: worker, labels: {zone: a}, taints: [{key: ours, effect: NoSchedule}]}"
		c.apply(c.configWith(aControlPlane, aControlPlane, aControlPlane, changed, aWorker))
		Expect(k.node(w1).Labels).To(
			And(HaveKeyWithValue("zone", "a"), HaveKeyWithValue("theirs", "kept"), Not(HaveKey("tier"))))
		Expect(k.node(w1).Spec.Taints).To(ConsistOf(HaveField("Key", "ours"), HaveField("Key", "theirs")))
		c.apply(grown)
		Expect(k.node(w1).Spec.Taints).To(ConsistOf(HaveField("Key", "theirs")))
	})

	It("loses no acknowledged write while each control plane is killed in turn", Label("full"), func() {
		writes := k.startWriter()
		for i, node := range []string{cp1, cp2, cp3} {
			writes.expectProgress()
			c.mustRun("stop", "node", node, "--kill")
			Expect(inspect("{{.State.ExitCode}}", node)).To(Equal("137"))
			writes.expectProgress()
			if i == 0 {
				status := c.status()
				Expect(status.Problems).To(ContainElement(ContainSubstring("node " + node + " is not running")))
				Expect(status.Nodes[0]).To(And(HaveField("State", "exited"), HaveField("Ready", false)))
				Expect(c.mustFail("delete", "node", cp2)).To(ContainSubstring("would lose etcd's quorum"))
			}
			c.mustRun("start", "node", node)
		}
		writes.expectNothingLost()
		c.expectHealthy(3, 2)
	})

	comesBack := func(stop func()) {
		GinkgoHelper()
		addresses := c.mustRun("get", "nodes", "-n", c.name, "-o", "json").Stdout
		stop()
		Expect(docker("ps", "--quiet", "--filter", "name="+c.name)).To(BeEmpty())
		Expect(c.status().Problems).To(ConsistOf(ContainSubstring("the cluster is stopped")))
		c.mustRun("start", "cluster", "-n", c.name)
		// What the API said before the stop would pass any other check.
		pods, err := k.Pods("kube-system").List(GinkgoT().Context(), metav1.ListOptions{})
		Expect(err).NotTo(HaveOccurred())
		for _, p := range pods.Items {
			booted := must(time.Parse(time.RFC3339Nano, inspect("{{.State.StartedAt}}", p.Spec.NodeName)))
			running := p.Status.ContainerStatuses[0].State.Running
			Expect(running).To(HaveField("StartedAt.Time", BeTemporally(">=", booted.Truncate(time.Second))), p.Name)
		}
		c.expectHealthy(3, 2)
		Expect(c.mustRun("get", "nodes", "-n", c.name, "-o", "json").Stdout).To(Equal(addresses))
		k.expectData()
	}
	stopCluster := func() { c.mustRun("stop", "cluster", "-n", c.name) }

	for round := 1; round <= 5; round++ {
		It(fmt.Sprint("comes back after stop number ", round), Label("full"), func() { comesBack(stopCluster) })
	}

	It("comes back after all its containers are killed at once", Label("full"), func() {
		comesBack(func() { docker(append([]string{"kill"}, containersOf(c.name)...)...) })
	})

	It("has a dead control plane removed, and its name used again, one command at a time", Label("full"), func() {
		docker("rm", "--force", "--volumes", cp2)
		Expect(c.status().Problems).To(ContainElement(ContainSubstring(cp2 + " has lost its machine")))
		said := c.mustFail("create", "node", "--role", "control-plane", "-n", c.name)
		Expect(said).To(ContainSubstring("no new member while that of " + cp2))

		removal := c.start("delete", "node", cp2, "-n", c.name)
		Eventually(removal.Err).WithPolling(watchClosely).Should(gbytes.Say("• Draining"))
		removal.Signal(syscall.SIGSTOP)
		holder := fmt.Sprintf("locked by 'delete node' (process %d of", removal.Command.Process.Pid)
		Expect(c.mustFail("stop", "cluster", "-n", c.name, "--timeout", "1s")).To(ContainSubstring(holder))
		addition := c.start("create", "node", "--role", "control-plane", "-n", c.name)
		Eventually(addition.Err).Should(gbytes.Say("Waiting for cluster"))
		removal.Signal(syscall.SIGCONT)
		Expect(finish(removal).Status).To(BeZero())
		Expect(finish(addition)).To(And(HaveField("Status", 0), HaveField("Stdout", cp2+"\n")))
		c.expectHealthy(3, 2)
	})

	It("keeps a node whose pod must not be evicted", Label("full"), func() {
		guarded := pod(second, "sleep 3600")
		guarded.Labels = map[string]string{"app": "guarded"}
		k.startPod(guarded, corev1.PodRunning)
		c.onNode(cp1, `kubectl create pdb guard --selector app=guarded --min-available 1
			kubectl wait pdb guard --for jsonpath={.status.currentHealthy}=1 --timeout 3m`)
		Expect(c.mustFail("delete", "node", second, "--timeout", "15s")).To(containAll("cannot be evicted", "guard"))
		Expect(k.node(second).Spec.Unschedulable).To(BeFalse())
		Expect(c.status().Problems).To(BeEmpty())
		c.onNode(cp1, "kubectl delete pdb guard")
	})

	It("loses its original control plane, and shrinks to one node with its data and its kubeconfig", func() {
		writes := k.startWriter()
		Expect(c.mustRun("delete", "node", cp1).Stderr).To(ContainSubstring("Moved the volume default/data"))
		c.expectHealthy(2, 2)
		k.expectData()

		last := c.configWith("{name: " + cp3 + "}")
		Expect(c.apply(last).Stderr).To(ContainSubstring("--prune removes them"))
		Expect(containersOf(c.name)).To(HaveLen(5))
		c.apply(last, "--prune")
		c.expectHealthy(1, 0)
		writes.expectNothingLost()
		k.expectData()
	})

	It("still takes workers and control planes", Label("full"), func() {
		Expect(c.mustRun("create", "node", "-n", c.name).line()).To(Equal(w1))
		Expect(c.mustRun("create", "node", "--role", "control-plane", "-n", c.name).line()).To(Equal(cp1))
		c.expectHealthy(2, 1)
		k.expectData()
	})
})
