//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/crypto/bcrypt"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
)

// company is a container with two of Debian's registries, whose certificate is from a private CA.
type company struct {
	container string
	// private wants registryLogin.
	public, private string
	// ca is in DER.
	ca   []byte
	pair tls.Certificate
}

const companyScript = `cd /tmp; echo "$1" >tls.crt; echo "$2" >tls.key; echo "$3" >htpasswd; echo "$4" >private.yml
sed '/^auth/d; s/:5000/:5001/; s/: data/: public/' private.yml >public.yml
docker-registry serve private.yml & exec docker-registry serve public.yml`

func newCompany(network string) *company {
	GinkgoHelper()
	octets := netip.MustParsePrefix(subnetOf(network)).Addr().As4()
	octets[3] += 100
	address := netip.AddrFrom4(octets).String()
	chain, key, err := cert.GenerateSelfSignedCertKey(address, []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	Expect(err).NotTo(HaveOccurred())
	c := &company{container: prefix + "-company", public: address + ":5001", private: address + ":5000"}
	c.pair = must(tls.X509KeyPair(chain, key))
	c.ca = c.pair.Certificate[1]
	user, password, _ := strings.Cut(registryLogin, ":")
	hash := must(bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost))
	DeferCleanup(removeContainers, []string{c.container})
	docker("run", "--detach", "--name", c.container, "--network", network, "--ip", address, "--entrypoint", "sh",
		suite.nodeImage, "-c", companyScript, "sh", string(chain), string(key), user+":"+string(hash), registryServerConfig)
	return c
}

func (c *company) caPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.ca})
}

// push publishes an image from imageSaying, and returns its name.
func (c *company) push(image, words string) string {
	GinkgoHelper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.caPEM())
	user, password, _ := strings.Cut(registryLogin, ":")
	transport := remote.WithTransport(&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}})
	login := remote.WithAuth(&authn.Basic{Username: user, Password: password})
	Eventually(func() error {
		return remote.Write(must(name.NewTag(image)), imageSaying(words), transport, login)
	}).Should(Succeed())
	return image
}

var blobDownload = regexp.MustCompile(`"GET /v2/\S+/blobs/\S+ HTTP/\S+" 20[06] `)

// blobsSent goes by the registries' own access logs.
func (c *company) blobsSent() int {
	return len(blobDownload.FindAllString(docker("logs", c.container), -1))
}

// serveManifest returns the URL of a ConfigMap with that name, which only those who trust the CA can download.
func (c *company) serveManifest(name string) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: default}}", name)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{c.pair}}
	server.StartTLS()
	DeferCleanup(server.Close)
	return server.URL + "/manifest.yaml"
}

func (u user) save(name string, content []byte) string {
	path := filepath.Join(u.dir, name)
	Expect(os.WriteFile(path, content, 0o644)).To(Succeed())
	return path
}

// pullError returns what the kubelet says of an image that it cannot pull. The pod stays.
func (a api) pullError(image, node string) (message string) {
	GinkgoHelper()
	p := pod(node, "true")
	p.Spec.Containers[0].Image, p.Spec.Containers[0].ImagePullPolicy = image, corev1.PullAlways
	p = must(a.Pods(p.Namespace).Create(context.Background(), p, metav1.CreateOptions{}))
	Eventually(func() string {
		current := must(a.Pods(p.Namespace).Get(context.Background(), p.Name, metav1.GetOptions{}))
		for _, status := range current.Status.ContainerStatuses {
			Expect(status.ImageID).To(BeEmpty(), "the image was pulled")
			if status.State.Waiting != nil {
				message = status.State.Waiting.Message
			}
		}
		return message
	}).Should(ContainSubstring("failed to pull"))
	return message
}

// pullAndRun asks the registry even if the node has the image.
func (a api) pullAndRun(image, node string, pullSecrets ...corev1.LocalObjectReference) string {
	GinkgoHelper()
	p := pod(node, "cat /words")
	p.Spec.Containers[0].Image, p.Spec.Containers[0].ImagePullPolicy = image, corev1.PullAlways
	p.Spec.ImagePullSecrets = pullSecrets
	return a.runPod(p)
}
