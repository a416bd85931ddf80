//go:build e2e

package e2e

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"os"
	"regexp"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

const day = 24 * time.Hour

// leaf is a file whose first certificate is not a CA's: a PEM file, or a kubeconfig.
type leaf struct {
	*x509.Certificate
	// node is empty for the user's kubeconfig.
	node, path, text string
}

var embeddedCertificate = regexp.MustCompile(`client-certificate-data: (\S+)`)

func parseLeaf(node, path, text string) leaf {
	data := []byte(text)
	if match := embeddedCertificate.FindStringSubmatch(text); match != nil {
		data = must(base64.StdEncoding.DecodeString(match[1]))
	}
	block, rest := pem.Decode(data)
	for block.Type != "CERTIFICATE" {
		block, rest = pem.Decode(rest)
	}
	return leaf{must(x509.ParseCertificate(block.Bytes)), node, path, text}
}

// leafSearch does not go by kindlike's own list, which may lack some. The kubelet keeps the files that it has used.
const leafSearch = `grep -RlsE '^-----BEGIN CERTIFICATE|client-certificate-data:' \
	/etc/kubernetes /etc/kindlike /var/lib/kindlike /var/lib/kubelet/pki /var/lib/k0s/pki \
	--exclude='kubelet-*-[0-9f]*.pem' --exclude='*.json' --exclude='*.db' --exclude-dir='etcd-*' |
	while read -r file; do printf '%s\n%s\n==' "$file" "$(cat "$file")"; done`

// certificates returns the leaves of all nodes and of the user, and the CAs whose keys the nodes have.
func (c testCluster) certificates() (leaves []leaf, cas map[string]tls.Certificate) {
	GinkgoHelper()
	leaves, cas = []leaf{parseLeaf("", c.kubeconfig, c.kubeconfigText())}, map[string]tls.Certificate{}
	for _, node := range c.mustRun("get", "nodes", "-n", c.name).lines() {
		if strings.HasSuffix(node, "-load-balancer") {
			continue
		}
		for file := range strings.SplitSeq(strings.TrimSuffix(c.onNode(node, leafSearch), "\n=="), "\n==") {
			path, text, _ := strings.Cut(file, "\n")
			found := parseLeaf(node, path, text+"\n")
			if _, known := cas[found.Subject.String()]; !found.IsCA {
				leaves = append(leaves, found)
			} else if !known {
				key := c.onNode(node, "cat "+strings.TrimSuffix(path, ".crt")+".key")
				cas[found.Subject.String()] = must(tls.X509KeyPair([]byte(text), []byte(key)))
			}
		}
	}
	return leaves, cas
}

// ageCertificates issues every leaf again, for a year that has some time left, or has ended.
func (c testCluster) ageCertificates(left time.Duration) {
	GinkgoHelper()
	leaves, cas := c.certificates()
	for _, l := range leaves {
		// The components' self-signed certificates have CAs whose keys are gone.
		var key crypto.PrivateKey = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		issuer := &x509.Certificate{RawSubject: l.RawIssuer}
		if ca, known := cas[l.Issuer.String()]; known {
			issuer, key = ca.Leaf, ca.PrivateKey
		}
		old := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: l.Raw})
		l.NotBefore, l.NotAfter, l.SignatureAlgorithm = time.Now().Add(left-365*day), time.Now().Add(left), 0
		der := must(x509.CreateCertificate(rand.Reader, l.Certificate, issuer, l.PublicKey, key))
		aged := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
		text := embeddedCertificate.ReplaceAllLiteralString(strings.Replace(l.text, string(old), string(aged), 1),
			"client-certificate-data: "+base64.StdEncoding.EncodeToString(aged))
		Expect(text).NotTo(Equal(l.text), l.path)
		if l.node == "" {
			Expect(os.WriteFile(l.path, []byte(text), 0o600)).To(Succeed())
		} else {
			c.mustRun("exec", l.node, "--", "sh", "-c", `printf %s "$1" >"$0"`, l.path, text)
		}
	}
}

// endingLeaves names those that have less than most of a year left.
func (c testCluster) endingLeaves() (names []string) {
	GinkgoHelper()
	leaves, _ := c.certificates()
	for _, l := range leaves {
		if time.Until(l.NotAfter) < 300*day {
			names = append(names, l.node+":"+l.path)
		}
	}
	return names
}

// restartComponents has them read their certificates, as after a reboot.
const restartComponents = `pkill -KILL -x 'etcd|kube-apiserver|kube-controller|kube-scheduler|k0s|kubelet' || true`

// hurryRenewal has the node's own timer fire now, in place of within the hour.
const hurryRenewal = `timer=kindlike-renew-certs.timer
systemctl is-active $timer
mkdir -p /run/systemd/system/$timer.d
printf '[Timer]\nOnActiveSec=1\nAccuracySec=1\n' >/run/systemd/system/$timer.d/now.conf
systemctl daemon-reload
systemctl restart $timer
rm -r /run/systemd/system/$timer.d`

// certificateSpecs are for a cluster of three control planes and a worker.
func certificateSpecs(current func() *row) {
	var r *row
	BeforeEach(func() { r = current() })

	It("renews its certificates one node at a time, while a client writes", func() {
		r.ageCertificates(10 * day)
		said := r.mustRun("status", "-n", r.name)
		Expect(said.Stderr).To(ContainSubstring("kindlike renew certs"))
		Expect(said.Stdout).To(ContainSubstring(time.Now().Add(10 * day).UTC().Format("2006-01")))
		w := r.api(r.name).startWriter()
		r.mustRun("renew", "certs", "-n", r.name)
		Expect(r.endingLeaves()).To(BeEmpty())
		w.expectNothingLost()
		AddReportEntry("longest gap between writes", longestGap(w.times))
		r.expectWell(3, 1)
	})

	It("renews certificates that have expired", func() {
		r.ageCertificates(-day)
		for n := range 4 {
			r.onNode(r.nodeName(n), restartComponents)
		}
		Expect(r.status().Problems).To(ContainElements(
			containAll("expired on", "kindlike renew certs"), containAll(r.kubeconfig, "expired on")))
		r.mustRun("renew", "certs", "-n", r.name)
		Expect(r.endingLeaves()).To(BeEmpty())
		r.expectWell(3, 1)
	})

	It("starts after its certificates have expired", func() {
		r.ageCertificates(-day)
		r.mustRun("stop", "cluster", "-n", r.name)
		r.mustRun("start", "cluster", "-n", r.name, "--timeout", "10m")
		Expect(r.endingLeaves()).To(BeEmpty())
		r.expectWell(3, 1)
	})

	It("renews certificates near their end with no client", func() {
		r.ageCertificates(20 * day)
		// A k0s worker has only those that its kubelet rotates, by the dates that it read at its start.
		r.onNode(r.nodeName(3), "pkill -x kubelet")
		for n := range 4 {
			r.onNode(r.nodeName(n), hurryRenewal)
			Eventually(r.endingLeaves).WithPolling(5 * time.Second).ShouldNot(ContainElement(HavePrefix(r.nodeName(n))))
			Eventually(r.status).WithPolling(5 * time.Second).Should(HaveField("Problems", BeEmpty()))
		}
		Expect(r.endingLeaves()).To(ConsistOf(":" + r.kubeconfig))
		r.mustRun("export", "kubeconfig", "-n", r.name)
		Expect(r.endingLeaves()).To(BeEmpty())
		r.expectWell(3, 1)
	})
}
