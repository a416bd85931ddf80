//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The first lines of a config, in kindlike's format and in kind's.
const (
	header     = "kind: Cluster\napiVersion: kindlike/v1alpha1\n"
	kindHeader = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n"
)

func (u user) createFrom(name, config string, flags ...string) result {
	GinkgoHelper()
	return u.typing(kindHeader+config).create(name, append(flags, "--config", "-")...)
}

func freePort() int {
	listener := listenOn("127.0.0.1")
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

// serveRegistry runs a registry on the host's own end of the suite's network, with one image in it.
func serveRegistry(repository string) (address string) {
	return serveRegistryOn(gatewayOf(subnetOf(suite.network)), repository)
}

func serveRegistryOn(host, repository string) (address string) {
	address = serve(listenOn(host), registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	tag := must(name.ParseReference(address+"/"+repository, name.Insecure))
	Expect(remote.Write(tag, imageSaying("mirrored"))).To(Succeed())
	return address
}

const featuresConfig = `
featureGates: {ContextualLogging: false}
runtimeConfig: {batch/v1: true, storage.k8s.io/v1beta1: true}
networking:
  ipFamily: dual
  apiServerAddress: 127.0.0.2
  apiServerPort: %[1]d
  podSubnet: 10.200.0.0/16,fd00:200::/56
  serviceSubnet: 10.201.0.0/24,fd00:201::/112
  dnsSearch: [corp.invalid]
containerdConfigPatches:
- |
  [plugins."io.containerd.grpc.v1.cri".registry.mirrors."mirrored.invalid"]
    endpoint = ["http://%[3]s"]
containerdConfigPatchesJSON6902:
- |
  - {op: add, path: /plugins/io.containerd.grpc.v1.cri/max_container_log_line_size, value: 20000}
kubeadmConfigPatches:
- |
  apiVersion: kubeadm.k8s.io/v1beta3
  kind: ClusterConfiguration
  apiServer:
    certSANs: [merged.invalid]
    extraArgs: {audit-webhook-version: audit.k8s.io/v1, external-hostname: "a b '$(c)'"}
  controllerManager:
    extraArgs: {node-cidr-mask-size-ipv4: 26, leader-elect-lease-duration: 20s}
  ---
  kind: KubeletConfiguration
  maxPods: 50
- "kind: Unheard"
kubeadmConfigPatchesJSON6902:
- {group: kubeadm.k8s.io, version: v1beta4, kind: ClusterConfiguration,
   patch: '[{"op": "add", "path": "/apiServer/certSANs/-", "value": "added.invalid"}]'}
nodes:
- role: Control-Plane
  schedulable: true
  kubeadmConfigPatches:
  - |
    kind: InitConfiguration
    nodeRegistration: {kubeletExtraArgs: {node-labels: ingress-ready=true}}
    patches: {directory: /patches}
  extraMounts:
  - {hostPath: patches, containerPath: /patches}
- role: worker
  labels: {tier: 1.10, node-role.kubernetes.io/db: }
  taints: [{key: dedicated, value: db, effect: PreferNoSchedule}]
  extraPortMappings:
  - {containerPort: 8080, hostPort: %[2]d, listenAddress: 127.0.0.1, protocol: tcp}
  - {containerPort: 53, listenAddress: 127.0.0.1, protocol: udp}
  extraMounts:
  - {hostPath: "~/it's $(here)", containerPath: "/from home", readOnly: true}
  - {hostPath: "a:b", containerPath: /colon}
  kubeadmConfigPatches:
  - |
    kind: KubeletConfiguration
    maxPods: 60
    registerWithTaints: [{key: patched, effect: PreferNoSchedule}]
`

var _ = Describe("A dual-stack cluster with many of kind's settings", Ordered, ContinueOnFailure, func() {
	var (
		u                          user
		k                          api
		name, controlPlane, worker string
		apiPort, webPort           int
		created                    result
	)
	BeforeAll(func() {
		u, name, apiPort, webPort = newUser(), clusterName("features"), freePort(), freePort()
		controlPlane, worker = name+"-control-plane", name+"-worker"
		for path, content := range map[string]string{
			"it's $(here)/file": "from home", "a:b/file": "with a colon",
			"patches/kube-scheduler.yaml": "spec: {containers: [{name: kube-scheduler, startupProbe: {periodSeconds: 3}}]}",
		} {
			u.write(path, content)
		}
		config := fmt.Sprintf(featuresConfig, apiPort, webPort, serveRegistry("app:v1"))
		// Nothing listens at the proxy, so the cluster works only if NO_PROXY is complete.
		created = u.with("HOME="+u.dir, "https_proxy=http://me:hunter2@127.0.0.1:1", "HTTPS_PROXY=", "NO_PROXY=mine.invalid").
			createFrom(name, config, "--image", suite.nodeImage, "--wait", "1s")
		k = u.api(name)
	})

	It("has the API where it was asked for, and warns of the patch that does nothing, and of the proxy", func() {
		Expect(u.kubeconfigText()).To(ContainSubstring(fmt.Sprintf("server: https://127.0.0.2:%d\n", apiPort)))
		Expect(k.nodes()).To(HaveLen(2))
		const noEffect = `Warning: <stdin>:\d+: kubeadmConfigPatches\[1\]: the Unheard patch has no effect`
		Expect(created.Stderr).To(MatchRegexp(noEffect))
		Expect(created.Stderr).To(ContainSubstring("Warning: proxies: the proxy 127.0.0.1:1 is on loopback"))
		Expect(created.Stderr).To(containNone("hunter2"))
		Expect(strings.Count(created.Stderr, "Warning")).To(Equal(2))
	})

	It("keeps a second cluster off its host ports", func() {
		nodes := fmt.Sprintf("nodes: [{extraPortMappings: [{containerPort: 1, hostPort: %d}]}]", webPort)
		said := u.failCreateFrom(clusterName("clash"), kindHeader+nodes)
		Expect(said).To(containAll("<stdin>:3: nodes[0].extraPortMappings[0].hostPort", "already in use"))
	})

	It("has the labels, taints, ranges and kubelet settings of each node", func() {
		nodes := k.nodes()
		Expect(nodes[0].Labels).To(HaveKeyWithValue("ingress-ready", "true"))
		Expect(nodes[0].Spec.Taints).To(BeEmpty())
		Expect(nodes[0].Status.Capacity.Pods().Value()).To(BeEquivalentTo(50))
		Expect(nodes[1].Labels).To(And(HaveKeyWithValue("tier", "1.10"), HaveKeyWithValue("node-role.kubernetes.io/db", "")))
		Expect(nodes[1].Spec.Taints).To(ConsistOf(HaveField("Key", "dedicated"), HaveField("Key", "patched")))
		Expect(nodes[1].Status.Capacity.Pods().Value()).To(BeEquivalentTo(60))
		Expect(nodes[1].Spec.PodCIDRs).To(Equal([]string{"10.200.0.64/26", "fd00:200:0:1::/64"}))
	})

	It("has the patches, gates and APIs in its components", func(ctx SpecContext) {
		component := func(name string) (container corev1.Container) {
			Eventually(func() error {
				mirror, err := k.Pods("kube-system").Get(ctx, name+"-"+controlPlane, metav1.GetOptions{})
				if err == nil {
					container = mirror.Spec.Containers[0]
				}
				return err
			}).Should(Succeed())
			return container
		}
		Expect(component("kube-apiserver").Command).To(ContainElements(
			"--external-hostname=a b '$(c)'", "--runtime-config=batch/v1=true,storage.k8s.io/v1beta1=true"))
		Expect(component("kube-controller-manager").Command).To(And(
			ContainElement("--leader-elect-lease-duration=20s"), Not(ContainElement(ContainSubstring("renew-deadline")))))
		Expect(component("kube-scheduler").StartupProbe.PeriodSeconds).To(BeEquivalentTo(3))
		const gateOff = `kubernetes_feature_enabled{name="ContextualLogging",stage="BETA"} 0`
		for _, path := range []string{"/metrics", "/api/v1/nodes/" + worker + "/proxy/metrics"} {
			Expect(strings.Contains(u.onNode(controlPlane, "kubectl get --raw "+path), gateOff)).To(BeTrue(), path)
		}
		names := u.onNode(controlPlane, "openssl x509 -noout -ext subjectAltName -in /etc/kubernetes/pki/apiserver.crt")
		Expect(names).To(containAll("merged.invalid", "added.invalid", "localhost"))
		Expect(u.onNode(worker, "crictl info | jq .config.maxContainerLogLineSize")).To(Equal("20000"))
	})

	It("has the mounts, search domains and proxy settings", func() {
		Expect(u.onNode(worker, `cat "/from home/file" /colon/file`)).To(Equal("from homewith a colon"))
		Expect(u.onNode(worker, `touch "/from home/new" 2>&1 || true`)).To(ContainSubstring("Read-only"))
		resolvConf := k.runPod(pod(worker, "cat /etc/resolv.conf"))
		Expect(resolvConf).To(containAll("cluster.local corp.invalid\n", "nameserver 10.201.0.10"))
		Expect(u.environOf(worker, "containerd")).To(containAll(
			"HTTPS_PROXY=http://me:hunter2@127.0.0.1:1", "no_proxy=mine.invalid,", subnetOf(suite.network),
			"10.200.0.0/16", "fd00:201::/112", controlPlane, ".svc.cluster.local"))
	})

	It("publishes a node's ports on the host", func() {
		server := pod(worker, "echo published >/tmp/index.html; httpd -f -p 80 -h /tmp")
		server.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 8080}}
		k.startPod(server, corev1.PodRunning)
		Eventually(http.Get).WithArguments(fmt.Sprintf("http://127.0.0.1:%d/", webPort)).Should(HaveHTTPBody("published\n"))
		Expect(docker("port", worker, "53/udp")).To(HavePrefix("127.0.0.1:"))
	})

	It("pulls through an old-style registry mirror", func() {
		Expect(k.outputOf("mirrored.invalid/app:v1", worker)).To(Equal("mirrored"))
	})

	It("enforces NetworkPolicy in both families", Label("full"), func() {
		expectPoliciesEnforced(u, k, controlPlane, worker)
	})

	It("exports its logs in kind's layout with no secrets, also when a node is down", func() {
		u.onNode(controlPlane, `systemd-cat cat /etc/kubernetes/pki/ca.key /etc/kubernetes/admin.conf
			cp /etc/kubernetes/pki/sa.key /var/log/stray.log; journalctl --sync`)
		keyLine := u.onNode(controlPlane, "sed -n 2p /etc/kubernetes/pki/ca.key")
		docker("kill", worker)
		exported := u.mustRun("export", "logs", "--name", name, "my logs")
		Expect(exported.Stdout).To(Equal("my logs\n"))
		Expect(exported.Stderr).To(ContainSubstring("Warning: these logs of " + worker))

		dir := filepath.Join(u.dir, "my logs")
		for file, content := range map[string]string{
			"kind-version.txt": "kindlike v", "docker-info.txt": "ServerVersion",
			controlPlane + "/serial.log": "Multi-User", controlPlane + "/journal.log": "[removed by kindlike]",
			controlPlane + "/kubelet.log": "Started kubelet", controlPlane + "/containerd.log": "containerd",
			controlPlane + "/images.log": "kube-apiserver", controlPlane + "/containers/etcd-*": "raft",
			worker + "/kubernetes-version.txt": "v1.", worker + "/inspect.json": "exited",
			worker + "/pods/*kube-proxy*/*/0.log": "proxy", worker + "/kubelet.log": "not running",
		} {
			Expect(strings.Contains(readFile(must(filepath.Glob(filepath.Join(dir, file)))[0]), content)).To(BeTrue(), file)
		}
		const findSecrets = `grep -rlF -e "$2" -e hunter2 -e "PRIVATE KEY" -e LS0tLS1CRUdJT "$1"; true`
		Expect(host("sh", "-c", findSecrets, "sh", dir, keyLine)).To(BeEmpty())
	})
})
