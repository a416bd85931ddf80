package certs

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"net"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

var (
	now = time.Date(2030, time.June, 1, 0, 0, 0, 0, time.UTC)
	key = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
)

// issue returns a serving certificate for "node" that lasts a year, and its key.
func issue(g *WithT, issuer string, left time.Duration) (certificate, private []byte) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "node@1"}, DNSNames: []string{"node"}, IPAddresses: []net.IP{{192, 0, 2, 1}},
		NotBefore: now.Add(left - 365*day), NotAfter: now.Add(left),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	parent := &x509.Certificate{Subject: pkix.Name{CommonName: issuer}}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), key)
	g.Expect(err).NotTo(HaveOccurred())
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	g.Expect(err).NotTo(HaveOccurred())
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
}

func TestParseFindsTheLeaf(t *testing.T) {
	g := NewWithT(t)
	leaf, private := issue(g, "leaf's", day)
	ca, _ := issue(g, "another", day)
	encode := base64.StdEncoding.EncodeToString
	for name, text := range map[string]string{
		"a chain":           string(leaf) + string(ca),
		"after its key":     string(private) + string(leaf),
		"a kubeconfig":      "certificate-authority-data: " + encode(ca) + "\nclient-certificate-data: " + encode(leaf),
		"with quoted value": `client-certificate-data: "` + encode(leaf) + `"`,
	} {
		g.Expect(Parse([]byte(text))).To(HaveField("Issuer.CommonName", "leaf's"), name)
	}
	for _, text := range []string{
		"", string(private), string(leaf[:len(leaf)/2]), "client-certificate: /a.crt", "client-certificate-data: A",
	} {
		g.Expect(Parse([]byte(text))).Error().To(HaveOccurred(), text)
	}
}

func TestACertificateIsDueInTheLastThirdOfItsLifeWithinBounds(t *testing.T) {
	for life, margin := range map[time.Duration]time.Duration{
		20 * day: 14 * day, 90 * day: 30 * day, 365 * day: 120 * day, 3650 * day: 120 * day,
	} {
		certificate := &x509.Certificate{NotBefore: now.Add(-life), NotAfter: now}
		for left, want := range map[time.Duration]bool{margin + time.Hour: false, margin - time.Hour: true, -day: true} {
			if got := IsDue(certificate, now.Add(-left)); got != want {
				t.Errorf("with %v of %v left: got %t", left, life, got)
			}
		}
	}
}

func TestACertificateFromTheUsersCAIsNotSelfSigned(t *testing.T) {
	g := NewWithT(t)
	for issuer, want := range map[string]bool{
		"node@1": true, "node-ca@1": true, "kubernetes": false, "other-ca@1": false,
	} {
		text, _ := issue(g, issuer, day)
		g.Expect(Parse(text)).To(WithTransform(IsSelfSigned, Equal(want)), issuer)
	}
}
