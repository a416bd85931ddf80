// Package pki makes a cluster's keys and certificates on the client, so that nodes need not wait for each other.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/kindlike/kindlike/pkg/internal/secret"
)

const (
	// Year is how long kubeadm makes leaf certificates last.
	Year = 365 * 24 * time.Hour
	// backdating covers nodes whose clock is behind ours, as a laptop's VM is after sleep.
	backdating = 24 * time.Hour
)

// Pair is a private key and its public half, a certificate or a bare key, both in PEM.
type Pair struct {
	Public  []byte
	Private secret.Value
}

// CA is a certificate authority.
type CA struct {
	Pair
	certificate *x509.Certificate
	key         crypto.Signer
}

// NewCA makes a self-signed CA that lasts ten years. The keys that it certifies are of the same kind as its own.
func NewCA(name string, useRSA bool) (*CA, error) {
	return issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		DNSNames:              []string{name},
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}, 10*Year, nil, useRSA)
}

// LoadCA reads a CA that was stored.
func LoadCA(pair Pair) (*CA, error) {
	loaded, err := tls.X509KeyPair(pair.Public, pair.Private.RevealBytes())
	if err != nil {
		return nil, err
	}
	// Every kind of key that X509KeyPair accepts can sign.
	return &CA{Pair: pair, certificate: loaded.Leaf, key: loaded.PrivateKey.(crypto.Signer)}, nil
}

// Credentials let a client and a server trust each other. They are in the form that TLS libraries take, so make
// them with [Pair.Reveal] where they are used.
type Credentials struct{ CA, Certificate, Key []byte }

// Reveal returns the credentials of a client that has this pair, and trusts a CA.
func (p Pair) Reveal(ca []byte) Credentials {
	return Credentials{CA: ca, Certificate: p.Public, Key: p.Private.RevealBytes()}
}

// IssueClient makes a client certificate for a Kubernetes user in a group.
func (a *CA) IssueClient(user, group string, lifetime time.Duration) (Pair, error) {
	_, useRSA := a.key.(*rsa.PrivateKey)
	leaf, err := issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: user, Organization: []string{group}},
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}, lifetime, a, useRSA)
	if err != nil {
		return Pair{}, err
	}
	return leaf.Pair, nil
}

// SelfSigned makes a serving certificate as Kubernetes' components do: followed by a CA that signs nothing else.
func SelfSigned(host string) (Pair, error) {
	ca, err := NewCA(host+"-ca", false)
	if err != nil {
		return Pair{}, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: host},
		DNSNames:              []string{host},
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if host == "localhost" {
		template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
	}
	leaf, err := issue(template, Year, ca, false)
	if err != nil {
		return Pair{}, err
	}
	return Pair{Public: append(leaf.Public, ca.Public...), Private: leaf.Private}, nil
}

func newKey(useRSA bool) (crypto.Signer, error) {
	if useRSA {
		return rsa.GenerateKey(rand.Reader, 2048)
	}
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

// issue certifies a new key. With no issuer, the key signs its own certificate.
func issue(template *x509.Certificate, lifetime time.Duration, issuer *CA, useRSA bool) (*CA, error) {
	key, err := newKey(useRSA)
	if err != nil {
		return nil, err
	}
	if issuer == nil {
		issuer = &CA{certificate: template, key: key}
	}
	template.NotBefore = time.Now().Add(-backdating)
	template.NotAfter = time.Now().Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.certificate, key.Public(), issuer.key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	pair, err := encode("CERTIFICATE", der, key)
	return &CA{Pair: pair, certificate: certificate, key: key}, err
}

// NewServiceAccountKey makes the key that signs ServiceAccount tokens. It is RSA
// because many OIDC consumers accept nothing else.
func NewServiceAccountKey() (Pair, error) {
	key, err := newKey(true)
	if err != nil {
		return Pair{}, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return Pair{}, err
	}
	return encode("PUBLIC KEY", public, key)
}

func encode(publicType string, public []byte, key crypto.PrivateKey) (Pair, error) {
	private, err := keyutil.MarshalPrivateKeyToPEM(key)
	return Pair{Public: pem.EncodeToMemory(&pem.Block{Type: publicType, Bytes: public}), Private: secret.New(private)}, err
}
