//go:build e2e

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/keyutil"

	"github.com/kindlike/kindlike/pkg/cluster"
)

const ownKubeconfig = `# my clusters
apiVersion: v1
kind: Config
clusters:
- name: work # do not touch
  cluster:
    server: https://work.example
    future-field: kept
contexts:
- name: work
  context:
    cluster: work
users:
- name: me
  user:
    token: mine
current-context: work
`

var _ = Describe("A one-node cluster", Ordered, func() {
	var (
		u             user
		name, node    string
		created, lost result
		before        []string
	)
	BeforeAll(func() {
		u, name, before = newUser(), clusterName("one"), inventory()
		node = name + "-control-plane"
		Expect(os.WriteFile(u.kubeconfig, []byte(ownKubeconfig), 0o600)).To(Succeed())
		first, second := u.start(createArgs(name, "-v", "3")...), u.start(createArgs(name, "-v", "3")...)
		created, lost = finish(first), finish(second)
		if created.Status != 0 {
			created, lost = lost, created
		}
		Expect(created.Status).To(BeZero(), created.Stderr+lost.Stderr)
	})

	It("is usable when create returns", func() {
		u.api(name).expectUsable(1)
		u.api(name).expectNoRestarts()
		Expect(u.api(name).nodes()[0]).To(And(
			HaveField("Name", node), HaveField("Spec.Taints", BeEmpty()),
			HaveField("Spec.ProviderID", "kind://docker/"+name+"/"+node),
			HaveField("Labels", And(HaveKey(controlPlaneTaint), Not(HaveKey(corev1.LabelNodeExcludeBalancers))))))
	})

	It("has nothing that makes a kubelet back off from its first pods", func() {
		// The node authorizer knows no pod of this node, as it knows none of a new one.
		const canList = `for name in kube-root-ca.crt kindnet-addresses; do kubectl -n kube-system auth can-i list \
			configmap/$name --as system:node:new --as-group system:nodes | cut -c 1-3; done`
		Expect(strings.Fields(u.onNode(node, canList))).To(Equal([]string{"yes", "no"}))
		u.onNode(node, `cd /sys/fs/cgroup/devices 2>/dev/null || exit 0
			mountpoint kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice`)
	})

	It("is made by only one of two creates that start together", func() {
		Expect(lost).To(failWith("already exist"))
		Expect(containersOf(name)).To(HaveLen(2))
	})

	It("reports in plain lines on standard error", func() {
		Expect(created.Stdout).To(BeEmpty())
		Expect(created.Stderr).To(containAll(" • Starting the control plane", " ✓ Starting the control plane",
			"kubeadm init phase certs all", `context to "kind-`+name+`"`))
		Expect(created.Stderr).NotTo(ContainSubstring("\x1b"))
	})

	It("keeps its secrets to itself", func() {
		token := u.onNode(node, `sed -n 's/.*token: .*\.//p' /kind/kubeadm.conf`)
		Expect(token).To(HaveLen(16))
		stored := u.onNode(node, "journalctl --no-pager; cat /etc/kindlike/cluster.json")
		for _, public := range []string{created.Stderr, docker("inspect", node), stored} {
			Expect(public).To(containNone(token, "PRIVATE KEY"))
		}
		modes := u.onNode(node, `grep -rlE "PRIVATE KEY|client-key-data|token:" \
			/etc/kubernetes /etc/kindlike /kind/*.conf /var/lib/kubelet/pki | xargs stat -c %a`)
		Expect(strings.Fields(modes)).To(HaveEach("600"))
		for _, container := range containersOf(name) {
			Expect(docker("port", container)).To(MatchRegexp(`^6443/tcp -> 127\.0\.0\.1:\d+$`))
		}
	})

	It("is listed, without its API load balancer", func() {
		Expect(u.mustRun("get", "clusters").lines()).To(ContainElement(name))
		Expect(containersOf(name)).To(ConsistOf(node, name+"-external-load-balancer"))
		Expect(u.with("KIND_CLUSTER_NAME="+name).mustRun("get", "nodes").Stdout).To(Equal(node + "\n"))

		address := addressOf(u.api(name).nodes()[0])
		want := []cluster.Node{{Name: node, Cluster: name, Role: "control-plane", Address: address, State: "running"}}
		Expect(decoded[[]cluster.Node](u.mustRun("get", "nodes", "-n", name, "-o", "json"))).To(Equal(want))
		clusters := decoded[[]cluster.Info](u.mustRun("get", "clusters", "-o", "json"))
		Expect(clusters).To(ContainElement(cluster.Info{Name: name, Provider: "docker", Nodes: want}))
		Expect(u.mustRun("__complete", "exec", "").lines()).To(ContainElement(node))
	})

	It("gives out kubeconfigs that work", func() {
		other := newUser()
		Expect(other.mustRun("export", "kubeconfig", "-n", name).Stdout).To(BeEmpty())
		Expect(other.api(name).nodes()).To(HaveLen(1))
		Expect(os.Stat(other.kubeconfig)).To(HaveField("Mode()", os.FileMode(0o600)))

		internal := u.mustRun("get", "kubeconfig", "-n", name, "--internal").Stdout
		Expect(internal).To(ContainSubstring("server: https://" + name + "-external-load-balancer:6443"))
		const script = "cat >/tmp/internal; kubectl --kubeconfig /tmp/internal get nodes -o name"
		Expect(u.typing(internal).onNode(node, script)).To(Equal("node/" + node))
	})

	It("runs commands with their arguments, streams and status intact", func() {
		r := u.typing("piped").run("exec", node, "--", "sh", "-c", `cat; echo "$1" >&2; exit 7`, "sh", "$(id) 'a b'")
		Expect(r).To(Equal(result{Status: 7, Stdout: "piped", Stderr: "$(id) 'a b'\n"}))
		Expect(u.mustFail("exec", name+"-worker")).To(containAll("not found", "get nodes"))
	})

	It("keeps its name from a second create", func() {
		Expect(u.failCreate(name)).To(containAll("already exist", "delete cluster --name "+name))
		Expect(u.api(name).nodes()).To(HaveLen(1))
	})

	It("is refused once a newer kindlike has written its record", func() {
		record := u.onNode(node, "jq -c '[.formatVersion, .config.name, .nodes[0].config.name]' /etc/kindlike/cluster.json")
		Expect(record).To(Equal(`[2,"` + name + `","` + node + `"]`))
		u.onNode(node, `cd /etc/kindlike; cp cluster.json saved.json; echo '{"formatVersion": 3, "nodes": {}}' >cluster.json`)
		DeferCleanup(func() { docker("exec", node, "mv", "/etc/kindlike/saved.json", "/etc/kindlike/cluster.json") })
		for _, args := range [][]string{
			{"get", "kubeconfig", "-n", name}, {"delete", "cluster", "-n", name}, {"exec", node, "--", "true"},
		} {
			Expect(u.mustFail(args...)).To(containAll("format version 3", "upgrade kindlike"))
		}
		Expect(containersOf(name)).To(HaveLen(2))
	})

	It("is one that kubeadm's own commands understand", func() {
		const script = "kubeadm certs check-expiration; kubeadm init phase addon coredns --config /kind/kubeadm.conf"
		Expect(u.onNode(node, script)).To(containAll("apiserver-kubelet-client", "Applied essential addon: CoreDNS"))
	})

	It("renews the kubelet's certificate", func() {
		const current = "/var/lib/kubelet/pki/kubelet-client-current.pem"
		Expect(u.onNode(node, "cat /etc/kubernetes/kubelet.conf")).To(ContainSubstring("client-certificate: " + current))
		ca := u.onNode(node, "cat /etc/kubernetes/pki/ca.crt /etc/kubernetes/pki/ca.key")
		u.typing(agedKubeletCertificate(ca, node)).onNode(node, "cat >"+current+"; systemctl restart kubelet")
		Eventually(func() string { return u.onNode(node, "readlink "+current) }).Should(MatchRegexp(`kubelet-client-\d{4}-`))
	})

	It("comes back from a restart with the same address, port and identity", Label("full"), func() {
		identity := func() string {
			return u.onNode(node, "ip -4 -brief address show eth0 | awk '{print $3}'; cat /etc/machine-id")
		}
		was := identity()
		docker("restart", node, name+"-external-load-balancer")
		Expect(identity()).To(Equal(was))
		Eventually(func() error { return InterceptGomegaFailure(func() { u.api(name).nodes() }) }).Should(Succeed())
		Expect(u.api(name).runPod(pod(node, "until "+lookUpAPI+"; do sleep 1; done"))).To(ContainSubstring("10.96.0.1\n"))
	})

	It("leaves nothing behind when deleted, and the rest of the kubeconfig as it was", func() {
		Expect(clientcmd.LoadFromFile(u.kubeconfig)).To(HaveField("CurrentContext", "kind-"+name))
		Expect(u.mustRun("delete", "cluster", "-n", name).Stdout).To(BeEmpty())
		Expect(inventory()).To(ConsistOf(before))
		Expect(u.kubeconfigText()).To(Equal(strings.Replace(ownKubeconfig, "current-context: work\n", "", 1)))
		Expect(filepath.Glob(filepath.Join(u.dir, "*"))).To(ConsistOf(u.kubeconfig))

		u.mustRun("delete", "cluster", "-n", name)
		Expect(u.mustRun("get", "nodes", "-n", name).Stdout).To(BeEmpty())
		Expect(u.mustRun("get", "nodes", "-n", name, "-o", "json").line()).To(Equal("[]"))
		Expect(u.mustFail("get", "kubeconfig", "-n", name)).To(ContainSubstring("not found"))
	})
})

// agedKubeletCertificate returns a certificate and key at the very end of their life, when a kubelet renews at once.
func agedKubeletCertificate(caPEM, node string) string {
	ca := must(tls.X509KeyPair([]byte(caPEM), []byte(caPEM)))
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:   pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}},
		NotBefore: time.Now().Add(-23 * time.Hour), NotAfter: time.Now().Add(time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca.Leaf, key.Public(), ca.PrivateKey)
	Expect(err).NotTo(HaveOccurred())
	keyPEM := must(keyutil.MarshalPrivateKeyToPEM(key))
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})) + string(keyPEM)
}
