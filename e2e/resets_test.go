//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// expectDataToComeBack takes a snapshot of what storeData wrote, spoils that, and resets to the snapshot.
func (c testCluster) expectDataToComeBack(snapshot string) {
	GinkgoHelper()
	k := c.api(c.name)
	c.createSnapshot(snapshot)
	Expect(k.ConfigMaps("default").Delete(context.Background(), "kept", metav1.DeleteOptions{})).To(Succeed())
	Expect(k.createConfigMap(context.Background(), named("clutter"))).To(Succeed())
	k.runPod(withVolume("echo second >/data/file"))
	c.reset("--snapshot", snapshot)
	Expect(k.listObjects().clutter()).To(BeEmpty())
	k.expectData()
}

// expectDataToGo resets to a baseline that lacks what storeData wrote.
func (c testCluster) expectDataToGo() {
	GinkgoHelper()
	Expect(c.onEachNode(volumeFiles)).To(ContainElement(ContainSubstring("/file")))
	c.reset()
	objects := c.api(c.name).listObjects()
	Expect(objects.uids("configmaps ")).NotTo(HaveKey("configmaps default/kept"))
	Expect(objects.uids("persistentvolume")).To(BeEmpty())
	Expect(objects.uids("pods default/")).To(BeEmpty())
	Expect(c.onEachNode(volumeFiles)).To(HaveEach(BeEmpty()))
}

// randomChanges returns a script for a cluster that has the data of storeData. Some leave pods half started.
func randomChanges(random *rand.Rand) string {
	workloads := []string{
		"",
		clutterWorkloads + clutterVolume,
		clutterWorkloads + awaitClutterWorkloads,
		clutterWorkloads + clutterVolume + awaitClutterVolume,
		clutterWorkloads + awaitClutterWorkloads + "kubectl delete namespace clutter --wait=false\n",
	}
	others := []string{
		clutterStuckResource, clutterSystem, clutterNodes, clutterWebhook,
		"kubectl delete configmap kept\n",
		"kubectl delete pods --all --wait=false\n",
		"kubectl annotate persistentvolumeclaim data clutter=yes\n",
		"kubectl create clusterrolebinding clutter --clusterrole=view --user=clutter\n",
		"kubectl create service nodeport clutter --tcp=80\n",
		"for file in /var/local-path-provisioner/*_default_data/file; do echo clutter >>$file; done\n",
	}
	script := workloads[random.IntN(len(workloads))]
	for _, i := range random.Perm(len(others))[:1+random.IntN(4)] {
		script += others[i]
	}
	return script
}

// comparable keeps only the outcome in a finished pod's status. The kubelet goes on writing the rest.
func (l objectListing) comparable(name string) string {
	o := l[name]
	if phase, _, _ := unstructured.NestedString(o.Object, "status", "phase"); phase != string(corev1.PodSucceeded) {
		return l.text(name)
	}
	var finished corev1.Pod
	Expect(json.Unmarshal([]byte(l.text(name)), &finished)).To(Succeed())
	finished.ManagedFields = nil
	finished.Status = corev1.PodStatus{Phase: finished.Status.Phase, ContainerStatuses: finished.Status.ContainerStatuses}
	return string(must(json.Marshal(finished)))
}

// differencesFrom describes each object that is new, gone or changed.
func (l objectListing) differencesFrom(earlier objectListing) (differences []string) {
	for name := range earlier {
		if was, is := earlier.comparable(name), l.comparable(name); was != is {
			differences = append(differences, fmt.Sprintf("%s was\n%s\nand is\n%s", name, was, is))
		}
	}
	for name := range l {
		if _, found := earlier[name]; !found {
			differences = append(differences, name+" is new")
		}
	}
	return differences
}

// gauge is something on a node that resets must not pile up.
type gauge struct {
	name, script string
	allowance    int
}

var gauges = []gauge{
	{"files in volumes", "find /var/local-path-provisioner | wc -l", 0},
	{"pods' directories", "ls /var/lib/kubelet/pods | wc -l", 0},
	{"sandboxes", "crictl pods --quiet | wc -l", 0},
	{"containers", "crictl ps --all --quiet | wc -l", 0},
	{"lines of iptables", "iptables-save | wc -l", 0},
	{"MiB of pods' and containers' files", `du -smcx /var/lib/containerd /var/lib/kubelet /var/log/pods /etc/kindlike |
		awk 'END {print $1}'`, 16},
	{"MiB of etcd's database", "du -m /var/lib/etcd/member/snap/db | cut -f 1", 32},
	// Until its next compaction, etcd keeps the history of all resets, and the API server's caches fill with it.
	{"MiB of the processes' own memory", `cat /proc/[0-9]*/status 2>/dev/null |
		awk '$1 == "RssAnon:" {sum += $2} END {print int(sum / 1024)}'`, 400},
}

func (u user) read(node string, g gauge) int {
	GinkgoHelper()
	return must(strconv.Atoi(u.onNode(node, g.script)))
}

var _ = It("Resets in a row leave no difference and no growth", Label("full", "snapshots", "soak"), func() {
	count := must(strconv.Atoi(cmp.Or(os.Getenv("KINDLIKE_E2E_RESETS"), "100")))
	Expect(count).To(BeNumerically(">", 0))
	c := testCluster{newUser(), clusterName("resets")}
	node := c.name + "-control-plane"
	c.create(c.name)
	k := c.api(c.name)
	k.storeData()
	// A snapshot of a settled cluster has no status that a controller would still write, as the baseline may.
	// A kubelet that was refused a mirror pod by the starting API server tries again only after a minute.
	c.kubectl(node, "", "-n", "kube-system", "wait", "pod/etcd-"+node, "--for=create", "--timeout=3m")
	c.kubectl(node, "", "-n", "kube-system", "wait", "pods", "--all", "--for=condition=Ready", "--timeout=3m")
	var saved objectListing
	Eventually(func() []string {
		earlier := saved
		saved = k.listObjects()
		return saved.differencesFrom(earlier)
	}).WithPolling(time.Second).MustPassRepeatedly(10).Should(BeEmpty())
	c.createSnapshot("settled")
	before := map[string]int{}
	for _, g := range gauges {
		before[g.name] = c.read(node, g)
	}

	random := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), 0))
	for i := range count {
		By(fmt.Sprint("reset ", i+1, " of -ginkgo.seed ", GinkgoRandomSeed()))
		c.onNode(node, randomChanges(random))
		c.reset("--snapshot", "settled")
		Expect(k.listObjects().differencesFrom(saved)).To(BeEmpty())
		left := c.onNode(node, runningPods+"; "+volumeFiles+"; cat /var/local-path-provisioner/*/file; "+serviceRules)
		Expect(left).To(And(containAll("\nfirst\n"), containNone("clutter")))
	}

	// The kubelet collects dead containers once a minute.
	for _, g := range gauges {
		Eventually(c.read).WithArguments(node, g).WithPolling(2*time.Second).Should(
			BeNumerically("<=", before[g.name]+g.allowance), g.name)
		AddReportEntry(g.name, fmt.Sprint(before[g.name], " before, ", c.read(node, g), " after"))
	}
	k.expectData()
	k.expectUsable(1)
})

const repellingPod = `
apiVersion: v1
kind: Pod
metadata: {name: repelling}
spec:
  containers: [{name: idle, image: "` + busybox + `", command: [sleep, infinity]}]
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: kubernetes.io/os, labelSelector: {matchLabels: {app: web}}}
`

var _ = Describe("A reset of three control planes", Label("full", "snapshots"), Ordered, func() {
	var (
		c             testCluster
		first, second string
	)
	BeforeAll(func() {
		c = testCluster{newUser(), clusterName("reset-ha")}
		first, second = c.name+"-control-plane", c.name+"-control-plane2"
		c.create(c.name, "--control-planes", "3", "--timeout", "10m")
	})

	It("is seen through each API server", func() {
		c.makeClutter(first)
		c.reset()
		c.expectNoClutter()
		for _, node := range c.api(c.name).nodes() {
			// With this resource version, each answers from its own cache.
			cached := "kubectl --server https://" + addressOf(node) + ":6443 get --raw '/api/v1/namespaces?resourceVersion=0'"
			Expect(c.onNode(node.Name, cached)).To(And(containAll("kube-system"), containNone("clutter")))
		}
		c.expectHealthy(3, 0)
	})

	It("is finished by the next, after it was killed half way", func() {
		c.makeClutter(first)
		session := c.start(c.resetArgs()...)
		Eventually(session.Err).WithPolling(watchClosely).Should(gbytes.Say("✓ Restoring objects"))
		Expect(finish(session.Kill()).Status).NotTo(BeZero())
		c.reset()
		c.expectNoClutter()
		c.expectHealthy(3, 0)
	})

	It("schedules the pods that a removed pod's anti-affinity kept out", func() {
		c.kubectl(first, "", "create", "deployment", "web", "--image", busybox, "--", "sleep", "infinity")
		c.kubectl(first, "", "rollout", "status", "deployment/web", "--timeout=2m")
		c.createSnapshot("web")
		c.kubectl(first, "", "delete", "deployment", "web")
		c.kubectl(first, "", "delete", "pods", "--all", "--force")
		c.kubectl(first, repellingPod, "create", "--filename=-")
		c.kubectl(first, "", "wait", "pod/repelling", "--for=condition=Ready", "--timeout=2m")
		c.reset("--snapshot", "web")
		// The scheduler's own next try would come after five minutes.
		c.kubectl(first, "", "wait", "pods", "--selector=app=web", "--for=condition=Ready", "--timeout=2m")
	})

	It("still has the baseline when the first control plane is removed", func() {
		c.mustRun("delete", "node", first, "--yes")
		c.mustRun("export", "kubeconfig", "-n", c.name)
		c.makeClutter(second)
		c.reset()
		c.expectNoClutter()
		pods := strings.Fields(c.kubectl(second, "", "get", "pods", "-A", "--output=jsonpath={..nodeName}"))
		Expect(pods).To(And(ContainElement(second), Not(ContainElement(first))))
		c.expectHealthy(2, 0)
	})
})
