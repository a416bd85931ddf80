//go:build e2e

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/crypto/bcrypt"
	"k8s.io/client-go/util/cert"
)

const registryLogin = "puller:pa:ss \"word\""

const registryServerConfig = `version: 0.1
storage: {filesystem: {rootdirectory: data}}
auth: {htpasswd: {realm: lab, path: htpasswd}}
http: {addr: ":5000", tls: {certificate: tls.crt, key: tls.key}}`

// startRegistry runs Debian's registry on the jump host, with TLS and a password, and one image in it.
// It returns its name, and leaves its CA in the user's ca.pem.
func (l *lab) startRegistry() string {
	GinkgoHelper()
	address := l.address(0, 2)
	certificate, key, err := cert.GenerateSelfSignedCertKey(address, []net.IP{net.ParseIP(address)}, nil)
	Expect(err).NotTo(HaveOccurred())
	Expect(os.WriteFile(filepath.Join(l.dir, "ca.pem"), certificate, 0o644)).To(Succeed())
	login := authn.Basic{Username: "puller", Password: registryLogin[len("puller:"):]}
	hash := must(bcrypt.GenerateFromPassword([]byte(login.Password), bcrypt.MinCost))
	onHost(l.gate, `mkdir /srv/registry; cd /srv/registry
		echo "$1" >tls.crt; echo "$2" >tls.key; echo "$3" >htpasswd; echo "$4" >config.yml
		systemd-run --quiet --working-directory=/srv/registry docker-registry serve config.yml`,
		string(certificate), string(key), "puller:"+string(hash), registryServerConfig)

	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(certificate)
	transport := remote.WithTransport(&http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}})
	tag, image := must(name.NewTag(address+":5000/private/app:1")), imageSaying("from the registry")
	Eventually(func() error { return remote.Write(tag, image, transport, remote.WithAuth(&login)) }).Should(Succeed())
	Expect(remote.Head(tag, transport)).Error().To(MatchError(ContainSubstring("401")))
	return tag.RegistryStr()
}

// registriesConfig has the registry both under its own name, and as the mirror of one that does not exist.
func registriesConfig(registry, caFile string) string {
	return fmt.Sprintf(`registries:
- {name: "%s", caFile: "%s", credentialsEnv: LAB_LOGIN}
- {name: mirrored.invalid, mirrors: ["https://%[1]s"], caFile: "%[2]s", credentialsEnv: LAB_LOGIN}
`, registry, caFile)
}

func (a api) expectToPullFrom(registry, node, otherNode string) {
	GinkgoHelper()
	Expect(a.outputOf(registry+"/private/app:1", node)).To(Equal("from the registry"))
	Expect(a.outputOf("mirrored.invalid/private/app:1", otherNode)).To(Equal("from the registry"))
}
