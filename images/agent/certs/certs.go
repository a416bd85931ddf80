// Package certs reads a node's certificates, and renews them before their end (renew-certs).
// The client reads them with it too, so this file builds on every system.
package certs

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"regexp"
	"strings"
	"time"
)

const day = 24 * time.Hour

var embedded = regexp.MustCompile(`client-certificate-data: *"?([A-Za-z0-9+/=]+)`)

// Parse returns the first certificate of a PEM file, or the client's of a kubeconfig.
func Parse(data []byte) (*x509.Certificate, error) {
	if match := embedded.FindSubmatch(data); match != nil {
		var err error
		data, err = base64.StdEncoding.AppendDecode(nil, match[1])
		if err != nil {
			return nil, err
		}
	}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			return x509.ParseCertificate(block.Bytes)
		}
	}
	return nil, errors.New("it has no certificate")
}

// IsDue reports whether a certificate is in the last third of its life.
// The bounds are for one that is short-lived, and for one that is dated from its CA's beginning.
func IsDue(certificate *x509.Certificate, now time.Time) bool {
	margin := min(max(certificate.NotAfter.Sub(certificate.NotBefore)/3, 14*day), 120*day)
	return certificate.NotAfter.Sub(now) < margin
}

// IsSelfSigned is true of a serving certificate that signs itself, or that has a CA of its own, as Kubernetes'
// components make them. It is false of one that a user has put in its place.
func IsSelfSigned(certificate *x509.Certificate) bool {
	issuer := certificate.Issuer.CommonName
	return issuer == certificate.Subject.CommonName ||
		(len(certificate.DNSNames) > 0 && strings.HasPrefix(issuer, certificate.DNSNames[0]+"-ca"))
}
