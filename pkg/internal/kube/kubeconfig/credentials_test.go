package kubeconfig

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
)

func newCA(t *testing.T) *pki.CA {
	ca, err := pki.NewCA("kubernetes", false)
	check(t, err)
	return ca
}

// adminOf returns a node's admin kubeconfig.
func adminOf(t *testing.T, ca *pki.CA, user string, lifetime time.Duration) []byte {
	pair, err := ca.IssueClient(user, "admins", lifetime)
	check(t, err)
	keys := pair.Reveal(ca.Public)
	text, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{"c": {Server: "https://node:6443", CertificateAuthorityData: keys.CA}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"u": {ClientCertificateData: keys.Certificate, ClientKeyData: keys.Key}},
		Contexts:  map[string]*clientcmdapi.Context{"x": {Cluster: "c", AuthInfo: "u"}}, CurrentContext: "x",
	})
	check(t, err)
	return text
}

// exported returns a user's file that has the cluster "a" too, and whose current context is another.
func exported(t *testing.T, admin []byte) string {
	entries, err := FromAdmin(admin, "a", "https://127.0.0.1:1")
	check(t, err)
	path := fileWith(t, users)
	check(t, Merge(t.Context(), path, entries))
	return fileWith(t, strings.Replace(read(t, path), "current-context: kind-a", "current-context: work", 1))
}

func anyCertificate(*x509.Certificate) bool { return true }

func TestRefreshChangesOnlyTheCredentialsInEveryFile(t *testing.T) {
	g, ca := NewWithT(t), newCA(t)
	old, renewed := adminOf(t, ca, "admin", time.Hour), adminOf(t, ca, "admin", pki.Year)
	first, second, other := exported(t, old), exported(t, old), fileWith(t, users)
	missing := filepath.Join(t.TempDir(), "missing")
	t.Setenv("KUBECONFIG", strings.Join([]string{missing, other, first, second}, string(os.PathListSeparator)))
	g.Expect(CredentialsOf("", "a")).To(HaveField("Path", first))

	g.Expect(Refresh(t.Context(), "", "a", renewed, anyCertificate)).To(HaveExactElements(first, second))
	g.Expect([]string{read(t, first), read(t, second)}).To(HaveEach(read(t, exported(t, renewed))))
	g.Expect(read(t, other)).To(Equal(users))
	g.Expect(missing).NotTo(BeAnExistingFile())
	g.Expect(Refresh(t.Context(), "", "a", renewed, anyCertificate)).To(BeEmpty())
}

func TestRefreshLeavesWhatIsNotAnEarlierCertificateOfOurs(t *testing.T) {
	g, ca := NewWithT(t), newCA(t)
	renewed := adminOf(t, ca, "admin", pki.Year)
	for name, test := range map[string]struct {
		has   []byte
		stale bool
	}{
		"another cluster's":   {adminOf(t, newCA(t), "admin", time.Hour), true},
		"another user's":      {adminOf(t, ca, "viewer", time.Hour), true},
		"one that ends later": {adminOf(t, ca, "admin", 2*pki.Year), true},
		"a token":             {[]byte(users), true},
		"one that is not due": {adminOf(t, ca, "admin", time.Hour), false},
	} {
		path := exported(t, test.has)
		before := read(t, path)
		stale := func(*x509.Certificate) bool { return test.stale }
		g.Expect(Refresh(t.Context(), path, "a", renewed, stale)).To(BeEmpty(), name)
		g.Expect(read(t, path)).To(Equal(before), name)
	}
}

// The context may have been given a user of another name.
func TestRefreshReplacesTheUserThatTheContextHas(t *testing.T) {
	g, ca := NewWithT(t), newCA(t)
	config, err := clientcmd.LoadFromFile(exported(t, adminOf(t, ca, "admin", time.Hour)))
	check(t, err)
	config.AuthInfos["renamed"], config.Contexts["kind-a"].AuthInfo = config.AuthInfos["kind-a"], "renamed"
	delete(config.AuthInfos, "kind-a")
	path := fileWith(t, "")
	check(t, clientcmd.WriteToFile(*config, path))
	g.Expect(Refresh(t.Context(), path, "a", adminOf(t, ca, "admin", pki.Year), anyCertificate)).To(ConsistOf(path))
	g.Expect(CredentialsOf(path, "a")).To(HaveField("Leaf.NotAfter", BeTemporally(">", time.Now().Add(pki.Year/2))))
}

func TestOnlyAClientCertificateCountsAsCredentials(t *testing.T) {
	g := NewWithT(t)
	for _, path := range []string{fileWith(t, users), exported(t, []byte(users)), filepath.Join(t.TempDir(), "missing")} {
		g.Expect(CredentialsOf(path, "a")).To(BeNil())
	}
	g.Expect(CredentialsOf(exported(t, adminOf(t, newCA(t), "admin", time.Hour)), "ab")).To(BeNil())
}
