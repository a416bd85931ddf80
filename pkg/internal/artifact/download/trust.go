package download

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"

	"github.com/kindlike/kindlike/pkg/internal/input/cabundle"
)

// Trust has the later downloads along a context's route trust these CAs beside the system's, and no earlier ones.
// It changes the route, because a command learns its cluster's CAs only once it has read the record.
func Trust(ctx context.Context, cas cabundle.Bundle) error {
	n := networkOf(ctx)
	var trusting *http.Transport
	if len(cas) > 0 {
		roots, err := x509.SystemCertPool()
		if err != nil {
			return fmt.Errorf("reading this machine's CAs: %w", err)
		}
		for _, ca := range cas {
			roots.AddCert(ca)
		}
		trusting = n.base.Clone()
		trusting.TLSClientConfig = cmp.Or(trusting.TLSClientConfig, &tls.Config{})
		trusting.TLSClientConfig.RootCAs = roots
	}
	if earlier := n.trusting.Swap(trusting); earlier != nil {
		earlier.CloseIdleConnections()
	}
	return nil
}

func (n *network) transport() *http.Transport { return cmp.Or(n.trusting.Load(), n.base) }

func (n *network) hangUp() {
	n.base.CloseIdleConnections()
	n.transport().CloseIdleConnections()
}

// lacksCA reports whether a server, or a proxy in its place, has a certificate from an unknown CA.
func lacksCA(err error) bool {
	unverified, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok {
		return false
	}
	// macOS has its own verifier, whose error for an unknown CA has no type.
	_, otherHost := errors.AsType[x509.HostnameError](unverified)
	_, invalid := errors.AsType[x509.CertificateInvalidError](unverified)
	return !otherHost && !invalid
}
