//go:build linux

package imagecache

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	connectTimeout = 5 * time.Second
	maxTrusts      = 64
)

// trust is one set of CAs. It has connections of its own, since another's were verified with other CAs.
type trust struct {
	transport *http.Transport
	// private has the fingerprints of the CAs that the cluster has added.
	private map[string]bool
}

// trusts are by the hash of their header.
type trusts struct {
	dial  func(ctx context.Context, network, address string) (net.Conn, error)
	mu    sync.Mutex
	known map[string]*trust
}

func fingerprint(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func (t *trusts) get(header string) (*trust, error) {
	key := fingerprint([]byte(header))
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.known[key]; known != nil {
		return known, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	made := &trust{private: map[string]bool{}, transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: t.dial, TLSClientConfig: &tls.Config{RootCAs: roots},
		TLSHandshakeTimeout: 2 * connectTimeout, IdleConnTimeout: 30 * time.Second, DisableCompression: true,
	}}
	for encoded := range strings.SplitSeq(header, ",") {
		der, _ := base64.StdEncoding.DecodeString(encoded) // Like containerd, it passes over what is no certificate.
		if ca, err := x509.ParseCertificate(der); err == nil {
			roots.AddCert(ca)
			made.private[fingerprint(ca.Raw)] = true
		}
	}
	if len(t.known) >= maxTrusts {
		clear(t.known)
	}
	t.known[key] = made
	return made, nil
}

// anchor returns the private CA that a connection owes its trust to, or "" if it needs none.
func (t *trust) anchor(state *tls.ConnectionState) (ca string) {
	if state == nil {
		return ""
	}
	for _, chain := range state.VerifiedChains {
		ca = fingerprint(chain[len(chain)-1].Raw)
		if !t.private[ca] {
			return ""
		}
	}
	return ca
}

func (t *trust) hasAll(anchors []string) bool {
	return !slices.ContainsFunc(anchors, func(ca string) bool { return !t.private[ca] })
}
