package pki

import (
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// verify returns a pair's certificate, once that has proved to be signed by a CA.
func verify(t *testing.T, keys Credentials, options x509.VerifyOptions) *x509.Certificate {
	t.Helper()
	pair, err := tls.X509KeyPair(keys.Certificate, keys.Key)
	check(t, err)
	options.Roots = x509.NewCertPool()
	options.Roots.AppendCertsFromPEM(keys.CA)
	_, err = pair.Leaf.Verify(options)
	check(t, err)
	return pair.Leaf
}

func TestAStoredCAIssuesClientCertificatesThatASlowClockAccepts(t *testing.T) {
	for _, algorithm := range []x509.PublicKeyAlgorithm{x509.ECDSA, x509.RSA} {
		made, err := NewCA("kubernetes", algorithm == x509.RSA)
		check(t, err)
		ca, err := LoadCA(made.Pair)
		check(t, err)
		client, err := ca.IssueClient("me", "admins", time.Hour)
		check(t, err)
		leaf := verify(t, client.Reveal(made.Public), x509.VerifyOptions{
			KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, CurrentTime: time.Now().Add(-12 * time.Hour),
		})
		if leaf.Subject.String() != "CN=me,O=admins" || leaf.PublicKeyAlgorithm != algorithm || leaf.IsCA {
			t.Errorf("got %v with %v", leaf.Subject, leaf.PublicKeyAlgorithm)
		}
		if time.Until(leaf.NotAfter) > time.Hour {
			t.Errorf("the certificate lasts until %v", leaf.NotAfter)
		}
	}
}

func TestASelfSignedCertificateIsFollowedByItsCA(t *testing.T) {
	for host, name := range map[string]string{"worker": "worker", "localhost": "127.0.0.1"} {
		pair, err := SelfSigned(host)
		check(t, err)
		_, ca := pem.Decode(pair.Public)
		if leaf := verify(t, pair.Reveal(ca), x509.VerifyOptions{DNSName: name}); !slices.Contains(leaf.DNSNames, host) {
			t.Errorf("%s: got %q", host, leaf.DNSNames)
		}
	}
}

func TestTheServiceAccountKeyIsAnRSAPair(t *testing.T) {
	pair, err := NewServiceAccountKey()
	check(t, err)
	private, err := keyutil.ParsePrivateKeyPEM(pair.Private.RevealBytes())
	check(t, err)
	public, err := keyutil.ParsePublicKeysPEM(pair.Public)
	check(t, err)
	if key, isRSA := private.(*rsa.PrivateKey); !isRSA || !key.PublicKey.Equal(public[0]) {
		t.Errorf("got a %T and a %T that do not match", private, public[0])
	}
}
