package upstreamtest

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"testing"
)

// Internet has one handler answer for every host, in memory, so that tests can use real names and testing/synctest.
// Port 443 has TLS. The test's environment is cleared of proxies.
func Internet(t *testing.T, handler http.Handler) *http.Transport {
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"} {
		t.Setenv(name, "")
		t.Setenv(strings.ToLower(name), "")
	}
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	pair := tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: key}
	secure := &tls.Config{Certificates: []tls.Certificate{pair}, SessionTicketsDisabled: true}
	accepted := listener{make(chan net.Conn), t.Context()}
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(accepted) }()
	t.Cleanup(func() { _ = server.Close() })
	return &http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			ours, theirs := net.Pipe()
			if strings.HasSuffix(address, ":443") {
				theirs = abruptTLS{tls.Server(theirs, secure)}
			}
			select {
			case accepted.connections <- theirs:
				return ours, nil
			case <-accepted.open.Done():
				return nil, net.ErrClosed
			}
		},
	}
}

// abruptTLS closes without a last message, for which a pipe has no buffer.
type abruptTLS struct{ *tls.Conn }

func (c abruptTLS) Close() error { return c.NetConn().Close() }

type listener struct {
	connections chan net.Conn
	open        context.Context
}

func (l listener) Accept() (net.Conn, error) {
	select {
	case connection := <-l.connections:
		return connection, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (listener) Close() error { return nil }

func (listener) Addr() net.Addr { return &net.TCPAddr{} }
