//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const strictConfig = `
featureGates: {AllAlpha: true, AllBeta: true}
runtimeConfig: {api/all: "true"}
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  apiServer:
    extraArgs:
      anonymous-auth: "false"
      enable-admission-plugins:
        NodeRestriction,AlwaysPullImages,DenyServiceExternalIPs,OwnerReferencesPermissionEnforcement
      admission-control-config-file: /strict/admission.yaml
      encryption-provider-config: /strict/encryption.yaml
    extraVolumes: [{name: strict, hostPath: /strict, mountPath: /strict, readOnly: true}]
nodes:
- {schedulable: true, extraMounts: [{hostPath: %q, containerPath: /strict, readOnly: true}]}
- role: worker
`

const restrictedByDefault = `
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: PodSecurity
  configuration:
    apiVersion: pod-security.admission.config.k8s.io/v1
    kind: PodSecurityConfiguration
    defaults: {enforce: restricted, warn: restricted, audit: restricted}
`

const encryptEverything = `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: ["*.*"]
  providers: [{secretbox: {keys: [{name: test, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}]
`

// quotaWithDefaults is what a policy engine gives every namespace.
const quotaWithDefaults = `
{apiVersion: v1, kind: LimitRange, metadata: {name: defaults}, spec: {limits: [
  {type: Container, min: {cpu: 1m}, defaultRequest: {cpu: 10m, memory: 16Mi}, default: {cpu: 500m, memory: 256Mi}}]}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: quota}, spec: {hard: {
  requests.cpu: 8, limits.cpu: 32, limits.memory: 32Gi, persistentvolumeclaims: 1}}}
`

// restricted makes a pod meet that Pod Security level.
func restricted(p *corev1.Pod) *corev1.Pod {
	p.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
		RunAsUser: new(int64(1000)), RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	return p
}

var _ = Describe("Strict admission, encryption and all gates", Label("full"), Ordered, ContinueOnFailure, func() {
	var (
		u                          user
		k                          api
		name, controlPlane, worker string
	)
	expectOwnPodsReady := func() {
		GinkgoHelper()
		Eventually(u.kubectl).WithArguments(controlPlane, "", "get", "pods", "-A", "--no-headers",
			"--field-selector=metadata.namespace!=default").Should(And(containNone(" 0/1 "),
			containAll("etcd-", "kube-apiserver-", "kube-scheduler-", "kube-proxy-",
				"kindnet-", "coredns-", "local-path-provisioner-")))
	}
	BeforeAll(func() {
		u, name = newUser(), clusterName("strict")
		controlPlane, worker = name+"-control-plane", name+"-worker"
		u.write("strict/admission.yaml", restrictedByDefault)
		dir := filepath.Dir(u.write("strict/encryption.yaml", encryptEverything))
		u.createFrom(name, fmt.Sprintf(strictConfig, dir), "--load-balancer")
		k = u.api(name)
	})

	It("runs its own pods, and is strict with the user's", func(ctx SpecContext) {
		expectOwnPodsReady()
		k.expectNoRestarts()
		_, err := k.Pods("default").Create(ctx, pod("", "true"), metav1.CreateOptions{})
		Expect(err).To(MatchError(ContainSubstring(`violates PodSecurity "restricted`)))
		Expect(k.runPod(restricted(pod(worker, lookUpAPI)))).To(ContainSubstring("10.96.0.1\n"))
		Expect(u.onNode(controlPlane, "grep -rlas k8s:enc:secretbox /var/lib/etcd")).NotTo(BeEmpty())
	})

	It("still pulls an image by any other name, though the node has it", func(ctx SpecContext) {
		const private = "localhost:1/private:v1"
		u.onNode(worker, "ctr -n k8s.io images tag docker.io/library/"+busybox+" "+private)
		p := restricted(pod(worker, "true"))
		p.Spec.Containers[0].Image = private
		p = must(k.Pods("default").Create(ctx, p, metav1.CreateOptions{}))
		statuses := func() string {
			return u.kubectl(controlPlane, "", "get", "pod", p.Name, "-o", "jsonpath={.status.containerStatuses}")
		}
		Eventually(statuses).Should(ContainSubstring("connection refused"))
		Expect(k.Pods("default").Delete(ctx, p.Name, metav1.DeleteOptions{})).To(Succeed())
	})

	It("balances a Service", func() {
		u.kubectl(controlPlane, "", "-n", "kube-system", "expose", "deployment", "coredns", "--name=names",
			"--type=LoadBalancer", "--port=53", "--protocol=UDP")
		expectDNSOverUDPAt(k.balancedAddress("kube-system", "names") + ":53")
	})

	It("runs each preloaded image in a user namespace", func(ctx SpecContext) {
		commands := map[string][]string{
			"/busybox:":                {"sh", "-ec", "echo >>/etc/passwd; grep -q ' 65536$' /proc/self/uid_map"},
			"/coredns:":                {"/coredns", "-version"},
			"/etcd:":                   {"etcd", "--version"},
			"/kube-apiserver:":         {"kube-apiserver", "--version"},
			"/kube-controller-manager": {"kube-controller-manager", "--version"},
			"/kube-scheduler:":         {"kube-scheduler", "--version"},
			"/kube-proxy:":             {"kube-proxy", "--version"},
			"/local-path-provisioner:": {"local-path-provisioner", "--version"},
		}
		images := u.onNode(worker, "ctr -n k8s.io images list -q")
		p := pod(worker, "")
		p.Namespace, p.Spec.HostUsers, p.Spec.Containers = "kube-system", new(false), nil
		p.Spec.Volumes = []corev1.Volume{{Name: "scratch"}}
		for part, command := range commands {
			var image string
			for each := range strings.FieldsSeq(images) {
				if strings.Contains(each, part) && !strings.Contains(each, "@") {
					image = each
				}
			}
			p.Spec.Containers = append(p.Spec.Containers, corev1.Container{
				Name: strings.Trim(part, "/:"), Image: image, Command: command,
				VolumeMounts: []corev1.VolumeMount{{Name: "scratch", MountPath: "/usr/local/scratch"}},
			})
		}
		p = k.startPod(p, corev1.PodSucceeded, corev1.PodFailed)
		Expect(p.Status.ContainerStatuses).To(HaveEach(HaveField("State.Terminated.ExitCode", BeZero())))
		Expect(k.Pods(p.Namespace).Delete(ctx, p.Name, metav1.DeleteOptions{})).To(Succeed())
	})

	It("makes and moves a volume with a quota in every namespace", func() {
		for _, namespace := range []string{"default", "kube-system", "local-path-storage"} {
			u.kubectl(controlPlane, quotaWithDefaults, "-n", namespace, "apply", "-f", "-")
			u.kubectl(controlPlane, "", "-n", namespace, "wait", "quota/quota", "--for=jsonpath={.status.used}", "--timeout=2m")
		}
		k.claimVolume()
		writer := restricted(withVolume("echo first >/data/file"))
		writer.Spec.NodeSelector = map[string]string{corev1.LabelHostname: worker}
		k.runPod(writer)
		u.mustRun("delete", "node", worker, "--name", name)
		Expect(k.runPod(restricted(withVolume("cat /data/file")))).To(Equal("first\n"))
	})

	It("stops, starts and takes a new node", func() {
		u.mustRun("stop", "cluster", "--name", name)
		u.mustRun("start", "cluster", "--name", name)
		u.mustRun("create", "node", "--name", name)
		expectOwnPodsReady()
	})
})

var _ = It("With no beta features, a cluster keeps its MTU and DNS beside a second network", Label("full"), func() {
	own := newNetwork("small", true, "--opt", "com.docker.network.driver.mtu=1400")
	DeferCleanup(removeNetwork, own)
	// The engine gives the default route to a network with IPv6 whose name sorts first.
	second := newNetwork("a-second", true)
	DeferCleanup(removeNetwork, second)
	u, name := newUser().onNetwork(own), clusterName("two-networks")
	node := name + "-control-plane"
	u.createFrom(name, "featureGates: {AllAlpha: false, AllBeta: false}")
	docker("network", "connect", second, node)
	u.mustRun("stop", "cluster", "--name", name)
	u.mustRun("start", "cluster", "--name", name)
	Expect(u.onNode(node, `cat /sys/class/net/$(ip route show default | cut -d' ' -f5)/mtu`)).To(Equal("1500"))

	k := u.api(name)
	k.storeData()
	k.expectData()
	Expect(k.runPod(pod("", "cat /sys/class/net/eth0/mtu"))).To(Equal("1400\n"))
	k.expectToReachHost(subnetOf(own))
})
