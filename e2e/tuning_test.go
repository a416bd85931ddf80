//go:build e2e

package e2e

import (
	"crypto/x509"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/util/cert"
)

var _ = Describe("A cluster with --no-tuning", Label("full"), Ordered, func() {
	var (
		u                  user
		name, controlPlane string
	)
	BeforeAll(func() {
		u, name = newUser(), clusterName("plain")
		controlPlane = name + "-control-plane"
		u.create(name, "--no-tuning")
		u.mustRun("create", "node", "--name", name)
	})

	It("is usable, and so is a node that is added later", func() {
		u.api(name).expectUsable(2)
		u.api(name).expectNoRestarts()
	})

	It("has the manifests that kubeadm makes with no patch", func() {
		// The config that is uploaded names no directory of patches.
		// kubeadm sizes the startup probes by its timeout, which follows ours.
		u.onNode(controlPlane, `cd /etc/kubernetes; mkdir /tmp/plain
			kubectl -n kube-system get configmap kubeadm-config -o jsonpath='{.data.ClusterConfiguration}' >/tmp/plain.yaml
			printf '%s\n' --- 'apiVersion: kubeadm.k8s.io/v1beta4' 'kind: InitConfiguration' \
				'timeouts: {controlPlaneComponentHealthCheck: 5m}' >>/tmp/plain.yaml
			KUBEADM_INIT_DRYRUN_DIR=/tmp/plain kubeadm init phase control-plane all --config /tmp/plain.yaml --dry-run >/dev/null
			for manifest in manifests/kube-*.yaml; do diff "$manifest" "$(find /tmp/plain -name "${manifest#*/}")" >&2; done`)
		Expect(u.onNode(controlPlane, "cat /etc/kubernetes/manifests/*")).To(containNone("leader-elect-", "kube-api-qps"))
		kubeProxy := u.onNode(controlPlane, "kubectl -n kube-system get daemonset/kube-proxy configmap/kube-proxy -o yaml")
		Expect(kubeProxy).To(containNone("cpu:", "100ms"))
	})

	It("never had its CPU weight changed", func() {
		Expect(inspect("{{.HostConfig.CPUShares}}", controlPlane)).To(Equal("0"))
	})

	It("has RSA keys, and a worker that ran kubeadm join", func() {
		all := u.onNode(controlPlane, "cat $(find /etc/kubernetes/pki /var/lib/kubelet/pki -name '*.crt')")
		certificates := must(cert.ParseCertsPEM([]byte(all)))
		Expect(certificates).To(HaveEach(HaveField("PublicKeyAlgorithm", x509.RSA)))
		Expect(u.onNode(controlPlane, "kubectl get csr")).To(ContainSubstring("system:bootstrap:"))
		Expect(u.onNode(controlPlane, "kubectl -n kube-system get secrets -o name")).To(BeEmpty())
	})
})

var _ = It("A cluster whose API server has no RBAC, and so no roles, becomes usable", Label("full"), func() {
	u, name := newUser(), clusterName("no-rbac")
	const patch = `kind: ClusterConfiguration\napiServer: {extraArgs: {authorization-mode: AlwaysAllow}}`
	u.createFrom(name, `kubeadmConfigPatches: ["`+patch+`"]`)
	u.api(name).expectUsable(1)
})
