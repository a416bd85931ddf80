//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

const encryptedSecretsConfig = `manifests: [manifest.yaml]
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  apiServer:
    extraArgs: {encryption-provider-config: /keys/encryption.yaml}
    extraVolumes: [{name: keys, hostPath: /keys, mountPath: /keys, readOnly: true}]
`

// savedWorkloads serves the volume of store-0 on the node port 30080.
const savedWorkloads = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
    spec:
      containers:
      - name: store
        image: "` + busybox + `"
        command: [httpd, -f, -p, "8000", -h, /data]
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: Service
metadata: {name: store}
spec:
  type: NodePort
  selector: {statefulset.kubernetes.io/pod-name: store-0}
  ports: [{port: 80, targetPort: 8000, nodePort: 30080}]
---
apiVersion: v1
kind: Pod
metadata: {name: bare}
spec:
  containers:
  - {name: bare, image: "loaded:1", imagePullPolicy: Never, command: [sh, -c, "cat /words; echo; sleep 3600"]}
---
apiVersion: v1
kind: Pod
metadata: {name: configured}
spec:
  containers:
  - name: configured
    image: "` + busybox + `"
    command: [sleep, "3600"]
    envFrom: [{configMapRef: {name: from-manifest}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec:
  template:
    spec: {restartPolicy: Never, containers: [{name: once, image: "` + busybox + `", command: ["true"]}]}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata: {name: robot, annotations: {kubernetes.io/service-account.name: robot}}
`

const (
	saveWords = `kubectl create --validate=false --filename=-
kubectl rollout status statefulset/store --timeout=3m
kubectl exec store-0 -- sh -c 'printf saved >/data/words'
kubectl wait pod/bare pod/configured --for=condition=Ready --timeout=3m
kubectl wait job/once --for=condition=Complete --timeout=3m`

	changeWords = `kubectl exec store-0 -- sh -c 'printf changed >/data/words'
kubectl patch configmap from-manifest --patch='{"data": {"WORD": "clutter"}}'
kubectl run clutter --image=` + busybox + ` -- sleep 3600`
)

// expectEvents reads a watch of ConfigMaps until it has had the events, which are like "ADDED default/name".
func expectEvents(events watch.Interface, since string, wanted ...string) {
	GinkgoHelper()
	last := must(strconv.Atoi(since))
	var seen []string
	for event := range events.ResultChan() {
		Expect(event.Type).NotTo(Equal(watch.Error), "%v, after %q", event.Object, seen)
		object := event.Object.(*corev1.ConfigMap)
		version := must(strconv.Atoi(object.ResourceVersion))
		// The writes of one transaction share a version.
		Expect(version).To(BeNumerically(">=", last))
		Expect(object.ResourceVersion).NotTo(Equal(since))
		last = version
		seen = append(seen, fmt.Sprintf("%s %s/%s", event.Type, object.Namespace, object.Name))
		if must(ContainElements(wanted).Match(seen)) {
			break
		}
	}
	Expect(seen).To(ContainElements(wanted))
}

func (a api) robotToken() string {
	GinkgoHelper()
	secret := must(a.Secrets("default").Get(GinkgoT().Context(), "robot", metav1.GetOptions{}))
	Expect(secret.Data).To(HaveKey("token"))
	return string(secret.Data["token"])
}

// ownerOf returns whom the API takes a token for, or "".
func (c testCluster) ownerOf(token string) string {
	GinkgoHelper()
	review := fmt.Sprintf("apiVersion: authentication.k8s.io/v1\nkind: TokenReview\nspec: {token: %q}\n", token)
	return c.kubectl(c.name+"-control-plane", review,
		"create", "--validate=false", "--filename=-", "--output=jsonpath={.status.user.username}")
}

func (c testCluster) expectWords(words string) {
	GinkgoHelper()
	node := c.api(c.name).node(c.name + "-control-plane")
	Eventually(wordsAt(addressOf(*node) + ":30080")).Should(Equal(words))
}

var _ = Describe("Reset, snapshots and clones", Label("snapshots"), Ordered, func() {
	const robot = "system:serviceaccount:default:robot"
	var (
		c, clone           testCluster
		k                  api
		controlPlane, file string
		created, saved     objectListing
	)
	BeforeAll(func() {
		c = testCluster{newUser(), clusterName("reset")}
		clone = testCluster{newUser(), clusterName("clone")}
		controlPlane, file = c.name+"-control-plane", filepath.Join(c.dir, "exported")
		c.write("manifest.yaml",
			"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: from-manifest}\ndata: {WORD: first}")
		keys := filepath.Dir(c.write("keys/encryption.yaml", strings.Replace(encryptEverything, "*.*", "secrets", 1)))
		withKeys := fmt.Sprintf("{extraMounts: [{hostPath: %q, containerPath: /keys, readOnly: true}]}", keys)
		c.apply(c.configWith(withKeys, aWorker) + encryptedSecretsConfig)
		k = c.api(c.name)
		created = k.listObjects()
	})

	It("names what a reset would change, and changes nothing", func(ctx SpecContext) {
		Expect(k.ConfigMaps("default").Delete(ctx, "from-manifest", metav1.DeleteOptions{})).To(Succeed())
		c.makeClutter(controlPlane)
		cluttered := k.listObjects()
		Expect(c.reset("--dry-run", "-v", "1").Stdout).To(containAll("clutter/data-db-0", "clutters.example.invalid",
			"default/from-manifest", "kube-system/kubeadm-config", "system:controller:token-cleaner"))

		after := k.listObjects()
		Expect(after.lostFrom(cluttered.uids(""))).To(BeEmpty())
		Expect(after.clutter()).To(ContainElements(cluttered.clutter()))
		Expect(after.uids("configmaps ")).NotTo(HaveKey("configmaps default/from-manifest"))
		Expect(c.onNode(c.name+"-worker", runningPods)).To(ContainSubstring("clutter"))
		Expect(c.onNode(c.name+"-worker", volumeFiles)).To(ContainSubstring("_clutter_data-db-0/log"))
	})

	It("goes back to the baseline, with ordinary events, and keeps its own pods", func(ctx SpecContext) {
		ownPods, kubeconfig := k.listObjects().uids("pods kube-system/"), c.kubeconfigText()
		since := must(k.ConfigMaps("").List(ctx, metav1.ListOptions{})).ResourceVersion
		events := must(k.ConfigMaps("").Watch(ctx, metav1.ListOptions{ResourceVersion: since}))
		defer events.Stop()
		session := c.start(c.resetArgs()...)
		expectEvents(events, since,
			"ADDED default/from-manifest", "MODIFIED kube-system/kubeadm-config", "DELETED clutter/kube-root-ca.crt")
		Expect(finish(session)).To(HaveField("Status", 0))

		c.expectNoClutter()
		after := k.listObjects()
		Expect(after.lostFrom(created.uids(""))).To(BeEmpty())
		Expect(after.lostFrom(ownPods)).To(BeEmpty())
		Expect(k.node(controlPlane).Spec.Taints).To(ConsistOf(HaveField("Key", controlPlaneTaint)))
		Expect(c.kubeconfigText()).To(Equal(kubeconfig))
		k.expectUsable(2)
	})

	It("takes a snapshot, and goes on working", func() {
		c.loadImage("loaded:1", "loaded", "-n", c.name)
		c.typing(savedWorkloads).onNode(controlPlane, saveWords)
		Expect(c.onNode(controlPlane, "grep -rlas k8s:enc:secretbox /var/lib/etcd")).NotTo(BeEmpty())
		saved = k.listObjects()
		c.createSnapshot("saved")
		Expect(c.mustRun("get", "snapshots").lines()).To(ContainElement("saved"))
		c.expectWords("saved")
		Expect(k.listObjects().lostFrom(saved.uids("pods default/"))).To(BeEmpty())
	})

	It("goes back to the snapshot, and keeps exactly the pods that have not changed", func() {
		c.onNode(controlPlane, changeWords)
		c.expectWords("changed")
		c.reset("--snapshot", "saved", "--keep-pods")
		c.expectWords("saved")
		after := k.listObjects()
		Expect(after.clutter()).To(BeEmpty())
		Expect(after.lostFrom(saved.uids("pods default/"))).To(ConsistOf("pods default/store-0", "pods default/configured"))
		Expect(after.uids("pods default/")).To(HaveLen(len(saved.uids("pods default/"))))
		Expect(c.ownerOf(k.robotToken())).To(Equal(robot))
	})

	It("exports a file for its owner alone, and refuses a truncated one before it makes anything", func() {
		c.mustRun("export", "snapshot", "saved", file)
		Expect(must(os.Stat(file)).Mode().Perm()).To(BeEquivalentTo(0o600))
		whole := readFile(file)
		truncated := clone.write("truncated", whole[:len(whole)/2])
		changesNothing := gatedEngine(0o600, func(path string, _ []byte) string {
			Expect(path).NotTo(HaveSuffix("/create"))
			return ""
		})
		said := clone.with(changesNothing).failCreate(clone.name, "--from-snapshot", truncated)
		Expect(said).To(containAll(truncated, "damaged"))
		Expect(containersOf(clone.name)).To(BeEmpty())
	})

	// savedUIDs leaves out pods, which a clone starts anew.
	savedUIDs := func() map[string]types.UID {
		uids := saved.uids("persistentvolume")
		for _, start := range []string{"statefulsets default/", "services default/store", "jobs ", "secrets default/"} {
			maps.Copy(uids, saved.uids(start))
		}
		return uids
	}

	It("makes a clone of one node beside the original, with its own CA and tokens", func(ctx SpecContext) {
		clone.createClone(file, "")
		own := clone.api(clone.name)
		Expect(own.nodes()).To(HaveLen(1))
		clone.expectWords("saved")
		cloned := own.listObjects()
		Expect(cloned.lostFrom(savedUIDs())).To(BeEmpty())
		Expect(cloned.uids("pods default/once-")).To(Equal(saved.uids("pods default/once-")), "the Job must not run again")
		Eventually(func() ([]byte, error) {
			return own.Pods("default").GetLogs("bare", &corev1.PodLogOptions{}).DoRaw(ctx)
		}).Should(BeEquivalentTo("loaded\n"))

		Expect(clone.ownerOf(own.robotToken())).To(Equal(robot))
		Expect(clone.ownerOf(k.robotToken())).To(BeEmpty())
		const printCA = "cat /etc/kubernetes/pki/ca.crt"
		ca := clone.onNode(clone.name+"-control-plane", printCA)
		Expect(ca).NotTo(Equal(c.onNode(controlPlane, printCA)))
		published := must(own.ConfigMaps("default").Get(ctx, "kube-root-ca.crt", metav1.GetOptions{}))
		Expect(published.Data).To(HaveKeyWithValue("ca.crt", ContainSubstring(ca)))
		c.expectWords("saved")
	})

	It("resets the clone to that state, when the snapshot and its file are gone", func() {
		c.mustRun("delete", "snapshot", "saved")
		Expect(c.mustRun("get", "snapshots").lines()).NotTo(ContainElement("saved"))
		Expect(os.Remove(file)).To(Succeed())
		clone.onNode(clone.name+"-control-plane", changeWords)
		clone.expectWords("changed")

		clone.reset()
		clone.expectWords("saved")
		own := clone.api(clone.name)
		after := own.listObjects()
		Expect(after.clutter()).To(BeEmpty())
		Expect(after.lostFrom(savedUIDs())).To(BeEmpty())
		Expect(clone.ownerOf(own.robotToken())).To(Equal(robot))
	})
})
