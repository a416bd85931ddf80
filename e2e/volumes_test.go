//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// database keeps appending to its volume, and notes its starts and its preStop hooks there.
const database = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers:
      - name: db
        image: ` + busybox + `
        command:
        - sh
        - -c
        - 'trap "echo signalled >>/d/life; exit" TERM;
          echo started >>/d/life; while :; do date >>/d/log; sleep 0.1; done'
        lifecycle:
          preStop:
            {exec: {command: [sh, -c, 'nslookup kubernetes.default.svc.cluster.local && echo hooked >>/d/life']}}
        readinessProbe: {exec: {command: [test, -s, /d/log]}, periodSeconds: 1}
        volumeMounts: [{name: d, mountPath: /d}]
  volumeClaimTemplates:
  - metadata: {name: d}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
`

const handMadeVolume = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: by-hand}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  storageClassName: by-hand
  local: {path: /var/tmp}
  nodeAffinity:
    required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}
`

// Nodes have neither setfacl nor getfattr.
const (
	giveAttributes = `file=$(echo /var/local-path-provisioner/*)/marked; touch "$file"
printf 'a+ %s - - - - u:1234:rw\nt %s - - - - trusted.k=v\n' "$file" "$file" | systemd-tmpfiles --create -`
	listAttributes = `cd /var/local-path-provisioner/*; tar -c --xattrs --xattrs-include='*' marked |
		grep -aA1 'SCHILY.xattr' | tr -cd '[:graph:]\n' | grep -o 'xattr.*' | cut -c1-40 | sort`
)

// A speed trick of many configs for kind.
const etcdInMemory = "kubeadmConfigPatches: ['{kind: ClusterConfiguration, etcd: {local: {dataDir: /tmp/etcd}}}']\n"

func (u user) kubectl(node, input string, args ...string) string {
	GinkgoHelper()
	return u.typing(input).mustRun(append([]string{"exec", node, "--", "kubectl"}, args...)...).line()
}

// awaitDatabase returns the node that the pod runs on, and its life so far.
func (c testCluster) awaitDatabase(controlPlane string) (node string, life []string) {
	GinkgoHelper()
	var r result
	Eventually(func() result {
		r = c.run("exec", controlPlane, "--", "kubectl", "exec", "db-0", "--", "cat", "/d/life")
		return r
	}).Should(HaveField("Stdout", HaveSuffix("started\n")))
	return c.kubectl(controlPlane, "", "get", "pod", "db-0", "--output=jsonpath={.spec.nodeName}"), r.lines()
}

var _ = Describe("A cluster with a database, and etcd in memory", Ordered, func() {
	var (
		c                          testCluster
		controlPlane, worker, file string
	)
	BeforeAll(func() {
		c = testCluster{newUser(), clusterName("data")}
		controlPlane, worker = c.name+"-control-plane", c.name+"-worker"
		file = c.configWith(aControlPlane, aWorker) + etcdInMemory
		c.apply(file)
		c.kubectl(controlPlane, database, "apply", "--filename=-")
		c.awaitDatabase(controlPlane)
		const write = "echo first >/d/kept; chown 1000:2000 /d/kept; chmod 640 /d/kept"
		c.kubectl(controlPlane, "", "exec", "db-0", "--", "sh", "-c", write)
	})
	expectDataOn := func(want string) (life []string) {
		GinkgoHelper()
		node, life := c.awaitDatabase(controlPlane)
		Expect(node).To(Equal(want))
		kept := c.kubectl(controlPlane, "", "exec", "db-0", "--", "sh", "-c", "cat /d/kept; stat -c '%u:%g %a' /d/kept")
		Expect(kept).To(Equal("first\n1000:2000 640"))
		Expect(c.status().Problems).To(BeEmpty())
		return life
	}

	It("runs hooks while DNS works, names the pod that it had to kill, and comes back whole", func() {
		deaf := c.api(c.name).startPod(pod(worker, "trap '' TERM; sleep 3600"), corev1.PodRunning)
		said := c.mustRun("stop", "cluster", "-n", c.name).Stderr
		Expect(strings.Count(said, "Warning")).To(Equal(1), said)
		Expect(said).To(ContainSubstring("did not end within their grace period or --timeout: default/" + deaf.Name + "\n"))
		Expect(inspect("{{.State.ExitCode}}", controlPlane, worker)).NotTo(ContainSubstring("137"))
		c.mustRun("start", "cluster", "-n", c.name)
		Expect(expectDataOn(worker)).To(HaveExactElements("started", "hooked", "signalled", "started"))
	})

	It("starts again after a stop that was interrupted", func() {
		c.api(c.name).startPod(slowToEnd(controlPlane), corev1.PodRunning)
		session := c.start("stop", "node", controlPlane)
		kubelet := func() string { return c.run("exec", controlPlane, "--", "systemctl", "is-active", "kubelet").line() }
		Eventually(kubelet).Should(Equal("inactive"))
		Expect(finish(session.Interrupt())).To(failWith("kindlike start cluster"))
		Expect(c.status().Problems).To(ContainElement(ContainSubstring(controlPlane + " is not running its kubelet")))
		c.mustRun("start", "cluster", "-n", c.name)
		expectDataOn(worker)
		c.kubectl(controlPlane, "", "delete", "pods", "--selector=app=slow", "--force")
	})

	It("keeps the node of a removal that was killed, when apply finds it in the config", func() {
		c.api(c.name).startPod(slowToEnd(worker), corev1.PodRunning)
		id := inspect("{{.Id}}", worker)
		session := c.start("delete", "node", worker)
		Eventually(session.Err).Should(gbytes.Say("these pods go with " + worker))
		slowPods := func() string { return c.kubectl(controlPlane, "", "get", "pods", "--selector=app=slow") }
		Eventually(slowPods).Should(ContainSubstring("Terminating"))
		finish(session.Kill())
		c.mustRun("stop", "cluster", "-n", c.name, "--kill")
		Expect(c.apply(file).Stderr).To(ContainSubstring("Rolled back the removal of " + worker))
		Expect(inspect("{{.Id}}", worker)).To(Equal(id))
		expectDataOn(worker)
	})

	It("refuses to lose a hand-made volume, and moves the other off a stopped node", func() {
		c.kubectl(controlPlane, fmt.Sprintf(handMadeVolume, worker), "apply", "--filename=-")
		c.onNode(worker, giveAttributes)
		attributes := c.onNode(worker, listAttributes)
		Expect(attributes).To(containAll("trusted.k", "system.posix_acl_access"))
		c.mustRun("stop", "node", worker)
		before := c.fingerprint()
		for _, flags := range [][]string{nil, {"--dry-run"}} {
			said := c.mustFail(append([]string{"delete", "node", worker}, flags...)...)
			Expect(said).To(And(containAll("by-hand on "+worker, "--discard-volumes"), containNone("d-db-0")))
		}
		Expect(c.mustRun("delete", "node", worker, "--discard-volumes", "--dry-run").Stdout).To(
			containAll("default/d-db-0 would move from "+worker+" to "+controlPlane, "by-hand on "+worker+" would be discarded"))
		Expect(c.fingerprint()).To(Equal(before))

		c.mustRun("delete", "node", worker, "--discard-volumes")
		expectDataOn(controlPlane)
		Expect(c.onNode(controlPlane, listAttributes)).To(Equal(attributes))
		Expect(c.kubectl(controlPlane, "", "get", "persistentvolumes")).NotTo(ContainSubstring("by-hand"))
		Expect(containersOf(c.name)).To(HaveLen(2))
	})

	It("takes the volume to the first worker, which taints the control plane", func() {
		said := c.mustRun("create", "node", "-n", c.name).Stderr
		Expect(said).To(ContainSubstring("Moved the volume default/d-db-0 to " + worker))
		expectDataOn(worker)
		Expect(c.onNode(controlPlane, "ls -A /var/local-path-provisioner")).To(BeEmpty())
	})

	It("outlasts a stop that the engine makes", Label("full"), func() {
		docker("stop", controlPlane)
		c.mustRun("start", "cluster", "-n", c.name)
		expectDataOn(worker)
	})

	It("gives a new volume to the claim of a lost machine, only when told to", Label("full"), func() {
		docker("rm", "--force", "--volumes", worker)
		Expect(c.failApply(file)).To(ContainSubstring("default/d-db-0 on " + worker + ": its machine is gone"))
		c.apply(file, "--discard-volumes")
		_, life := c.awaitDatabase(controlPlane)
		Expect(life).To(HaveExactElements("started"))
		volumes := must(c.api(c.name).PersistentVolumes().List(GinkgoT().Context(), metav1.ListOptions{}))
		Expect(volumes.Items).To(HaveLen(1))
	})

	It("says so when a crash has taken etcd's data, and does not come up empty", Label("full"), func() {
		docker("kill", controlPlane)
		Expect(c.mustFail("start", "cluster", "-n", c.name)).To(ContainSubstring("etcd's data was only in memory"))
	})
})

// slowToEnd holds up whatever waits for it.
func slowToEnd(node string) *corev1.Pod {
	p := pod(node, "trap '' TERM; sleep 3600")
	p.Labels, p.Spec.TerminationGracePeriodSeconds = map[string]string{"app": "slow"}, new(int64(200))
	return p
}
