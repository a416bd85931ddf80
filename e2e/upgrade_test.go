//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
)

func (c testCluster) upgradeArgs(to string, flags ...string) []string {
	return append([]string{"upgrade", "cluster", "-n", c.name, "--kubernetes-version", to}, flags...)
}

func (c testCluster) upgrade(to string, flags ...string) result {
	GinkgoHelper()
	return c.mustRun(c.upgradeArgs(to, flags...)...)
}

// expectVersion checks the API server, every kubelet, and the images of the control plane and of kube-proxy.
func (c testCluster) expectVersion(minor string) {
	GinkgoHelper()
	k := c.api(c.name)
	Expect(getJSON[version.Info](k, "/version").GitVersion).To(HavePrefix("v" + minor + "."))
	Expect(k.nodes()).To(HaveEach(And(
		HaveField("Status.NodeInfo.KubeletVersion", HavePrefix("v"+minor+".")), HaveField("Spec.Unschedulable", false))))
	versioned := regexp.MustCompile(`/kube-(apiserver|controller-manager|scheduler|proxy):`)
	var images []string
	for _, p := range must(k.Pods("kube-system").List(GinkgoT().Context(), metav1.ListOptions{})).Items {
		if image := p.Spec.Containers[0].Image; versioned.MatchString(image) && p.DeletionTimestamp == nil {
			images = append(images, image)
		}
	}
	Expect(images).To(HaveEach(ContainSubstring(":v" + minor + ".")))
}

// webService has two replicas on different nodes, which end as a well-made application's do.
const webService = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 5
      tolerations: [{key: ` + controlPlaneTaint + `, operator: Exists}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}
      containers:
      - name: web
        image: ` + busybox + `
        command: [sh, -c, "echo served >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]
        readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
`

// startCaller has a pod call that Service until the returned function asks when it was answered.
func (c testCluster) startCaller() (answered func() []time.Time) {
	GinkgoHelper()
	k := c.api(c.name)
	c.onNode(c.name+"-control-plane", "kubectl apply -f - <<'END'\n"+webService+"END\n"+
		"kubectl rollout status deployment/web --timeout 3m")
	service := k.createService("web", 8080, corev1.ServiceSpec{Selector: map[string]string{"app": "web"}})
	script := "while :; do wget -T 1 -qO- http://" + service.Spec.ClusterIP + ":8080 2>/dev/null || true; sleep 0.1; done"
	caller := k.startPod(pod(c.name+"-worker", script), corev1.PodRunning)
	read := func() (times []time.Time) {
		log := k.Pods("default").GetLogs(caller.Name, &corev1.PodLogOptions{Timestamps: true})
		for line := range strings.Lines(string(must(log.DoRaw(GinkgoT().Context())))) {
			times = append(times, must(time.Parse(time.RFC3339Nano, strings.TrimSuffix(line, " served\n"))))
		}
		return times
	}
	Eventually(read).ShouldNot(BeEmpty())
	return func() []time.Time {
		Eventually(read).Should(ContainElement(BeTemporally(">", time.Now())))
		return read()
	}
}

var _ = Describe("An upgrade", Label("lasting"), func() {
	BeforeEach(removeNewImagesLater)

	It("takes one node to the next minor version, with its data, and no reset undoes it", func() {
		c := testCluster{newUser(), clusterName("upgrade")}
		c.create(c.name, "--kubernetes-version", "1.33")
		c.api(c.name).storeData()
		before := c.fingerprint()
		Expect(c.mustFail(c.upgradeArgs("1.35")...)).To(containAll("cannot be skipped", "1.34, then 1.35"))
		Expect(c.mustFail(c.upgradeArgs("1.32")...)).To(ContainSubstring("cannot be downgraded"))
		Expect(c.upgrade("1.34", "--dry-run").Stdout).To(ContainSubstring("Upgrading " + c.name + "-control-plane"))
		Expect(c.fingerprint()).To(Equal(before))

		Expect(c.upgrade("1.34").Stderr).To(ContainSubstring("--from-snapshot " + c.name + "-1.33-"))
		c.expectVersion("1.34")
		c.api(c.name).expectData()
		c.expectDataToGo()
		c.expectVersion("1.34")
		c.expectHealthy(1, 0)
	})

	It("takes 3 + 1 nodes over two minor versions while clients go on", Label("full"), func() {
		c := testCluster{newUser(), clusterName("upgrade-ha")}
		c.create(c.name, "--kubernetes-version", "1.32", "--control-planes", "3", "--workers", "1")
		k := c.api(c.name)
		k.storeData()
		answered, w := c.startCaller(), k.startWriter()
		for _, minor := range []string{"1.33", "1.34"} {
			began := time.Now()
			c.upgrade(minor)
			AddReportEntry("upgrade to "+minor, time.Since(began).Round(time.Second))
			c.expectVersion(minor)
		}
		w.expectNothingLost()
		AddReportEntry("API", fmt.Sprintf("%d writes, longest gap %s", len(w.times), longestGap(w.times)))
		calls := answered()
		AddReportEntry("Service", fmt.Sprintf("%d calls, longest gap %s", len(calls), longestGap(calls)))
		c.expectHealthy(3, 1)
		k.expectData()
	})

	It("is finished after a kill, shows a mix of versions, lasts, and can be gone back from", Label("full"), func() {
		c := testCluster{newUser(), clusterName("upgrade-killed")}
		controlPlane, worker := c.name+"-control-plane", c.name+"-worker"
		c.create(c.name, "--kubernetes-version", "1.33", "--workers", "1")
		k := c.api(c.name)
		k.storeData()
		c.loadImage("loaded:1", "loaded", "-n", c.name)
		Expect(c.mustFail(c.upgradeArgs("1.34", "--nodes", worker)...)).To(ContainSubstring("would be newer than"))

		session := c.start(c.upgradeArgs("1.34", "--nodes", controlPlane)...)
		Eventually(session.Err, commandLimit).Should(gbytes.Say("• Upgrading " + controlPlane))
		Eventually(c.onNode).WithArguments(controlPlane, "cat /etc/kubernetes/manifests/kube-apiserver.yaml").
			Should(ContainSubstring("kube-apiserver:v1.34."))
		snapshot := regexp.MustCompile(`--from-snapshot ([\w.-]+\d)`).FindStringSubmatch(finish(session.Kill()).Stderr)
		Expect(c.status().Problems).To(ContainElement(containAll("has not got past", "kindlike upgrade cluster")))
		c.upgrade("1.34", "--nodes", controlPlane)
		Expect(c.status().Nodes).To(HaveExactElements(
			HaveField("Version", HavePrefix("v1.34.")), HaveField("Version", HavePrefix("v1.33."))))
		c.upgrade("1.34")

		c.mustRun("stop", "cluster", "-n", c.name)
		c.mustRun("start", "cluster", "-n", c.name)
		later := c.mustRun("create", "node", "-n", c.name, "--label", "tier=late", "--taint", "late=yes:NoSchedule").line()
		Expect(k.node(later).Labels).To(HaveKeyWithValue("tier", "late"))
		Expect(k.node(later).Spec.Taints).To(ConsistOf(corev1.Taint{Key: "late", Value: "yes", Effect: "NoSchedule"}))
		Expect(k.outputOf("loaded:1", later)).To(Equal("loaded"))
		c.expectVersion("1.34")
		c.expectHealthy(1, 2)
		k.expectData()

		c.mustRun("delete", "cluster", "-n", c.name)
		c.create(c.name, "--from-snapshot", snapshot[1])
		c.expectVersion("1.33")
		c.expectWell(1, 1).expectData()
	})

	It("is made on hosts by a newer version in the config, and leaves nothing behind", Label("full"), func() {
		r := newRow("kubeadm", "ssh")
		nodes := []string{r.node(0, "role: control-plane"), r.node(1, "role: worker")}
		r.applyNodes("kubernetesVersion: '1.33'", nodes...)
		r.api(r.name).storeData()
		r.applyNodes("kubernetesVersion: '1.34'", nodes...)
		r.expectVersion("1.34")

		r.mustRun("stop", "cluster", "-n", r.name)
		r.mustRun("start", "cluster", "-n", r.name)
		r.applyNodes("kubernetesVersion: '1.34'", append(nodes, r.node(2, "role: worker"))...)
		r.expectVersion("1.34")
		r.expectWell(1, 2).expectData()
		r.delete()
	})

	It("takes a cluster that the first release made", Label("full", "released"), func() {
		c := testCluster{newUser(), clusterName("upgrade-old")}
		buildRelease().create(c, c.configWith(aControlPlane, aWorker), "--kubernetes-version", "1.33")
		c.upgrade("1.34")
		c.expectVersion("1.34")
		c.mustRun("stop", "cluster", "-n", c.name)
		c.mustRun("start", "cluster", "-n", c.name)
		c.mustRun("create", "node", "-n", c.name)
		c.expectVersion("1.34")
		c.expectHealthy(1, 2)
		c.api(c.name).expectData()
	})

	DescribeTable("takes k0s from one real version to the next", Label("full"), func(provider string, controlPlanes int) {
		older, newer := os.Getenv("KINDLIKE_E2E_K0S_OLDER"), os.Getenv("KINDLIKE_E2E_K0S")
		if older == "" || newer == "" || newer == "download" {
			Skip("KINDLIKE_E2E_K0S_OLDER and KINDLIKE_E2E_K0S do not name two binaries")
		}
		minorOf := func(binary string) string { return regexp.MustCompile(`1\.\d+`).FindString(host(binary, "version")) }
		r := newRow("k0s", provider)
		r.settings = strings.Replace(r.settings, newer, older, 1)
		nodes := []string{r.node(3, "role: worker")}
		for n := range controlPlanes {
			nodes = append(nodes, r.node(n, "role: control-plane"))
		}
		r.applyNodes("kubernetesVersion: '"+minorOf(older)+"'", nodes...)
		r.api(r.name).storeData()
		Expect(r.mustFail(r.upgradeArgs(minorOf(newer))...)).To(ContainSubstring("--distro-binary"))
		r.upgrade(minorOf(newer), "--distro-binary", newer)
		r.expectVersion(minorOf(newer))
		Expect(r.onNode(r.nodeName(3), "k0s version")).To(Equal(host(newer, "version")))

		r.mustRun("stop", "cluster", "-n", r.name)
		r.mustRun("start", "cluster", "-n", r.name, "--timeout", "10m")
		r.expectVersion(minorOf(newer))
		r.expectWell(controlPlanes, 1).expectData()
		r.delete()
	},
		Entry("on Docker", "docker", 3),
		Entry("over SSH", "ssh", 1),
	)
})
