package pki

import (
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/netip"
	"time"
)

// IssueServer makes a serving certificate for some hosts, which are DNS names or IP addresses.
// It lasts as long as the CA, and so is for servers whose certificates nothing renews.
func (a *CA) IssueServer(name string, hosts ...string) (Pair, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	for _, host := range hosts {
		if address, err := netip.ParseAddr(host); err == nil {
			template.IPAddresses = append(template.IPAddresses, address.AsSlice())
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	_, useRSA := a.key.(*rsa.PrivateKey)
	leaf, err := issue(template, time.Until(a.certificate.NotAfter), a, useRSA)
	if err != nil {
		return Pair{}, err
	}
	return leaf.Pair, nil
}
