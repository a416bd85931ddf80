//go:build linux

// Package kubeapi is a small client of the Kubernetes API, with an informer. client-go would make the agent
// many times larger.
package kubeapi

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

// ErrConflict says that a patched object has been changed or deleted since it was read.
var ErrConflict = errors.New("the object has changed")

// ErrForbidden says that the ServiceAccount lacks the right.
var ErrForbidden = errors.New("403 Forbidden")

// Client talks to the Kubernetes API as a ServiceAccount.
type Client struct {
	server      string
	credentials *os.Root
	http        *http.Client
}

// NewClient reads the CA certificate and the ServiceAccount token from a directory.
func NewClient(credentialsDir string) (*Client, error) {
	// An open directory stays readable after a chroot, and the token in it is renewed.
	credentials, err := os.OpenRoot(credentialsDir)
	if err != nil {
		return nil, err
	}
	caPEM, err := credentials.ReadFile("ca.crt")
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(caPEM)

	// The direct address works before kube-proxy does.
	server := os.Getenv(protocol.EndpointVariable)
	if server == "" {
		server = net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	}
	transport := &http.Transport{
		DialContext:       (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:   &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		ForceAttemptHTTP2: true,
		// Pings notice an API server that died in the middle of a quiet watch.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
	}
	return &Client{server: "https://" + server, credentials: credentials, http: &http.Client{Transport: transport}}, nil
}

func (c *Client) get(path string, read func(*json.Decoder) error) error {
	return c.do(http.MethodGet, path, nil, read)
}

// Send makes a POST, or a merge PATCH.
func Send[T any](c *Client, method, path string, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.do(method, path, body, func(*json.Decoder) error { return nil })
}

func (c *Client) do(method, path string, body []byte, read func(*json.Decoder) error) error {
	token, err := c.credentials.ReadFile("token")
	if err != nil {
		return err
	}
	request, err := http.NewRequest(method, c.server+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch code := response.StatusCode; {
	case method == http.MethodPatch && (code == http.StatusConflict || code == http.StatusNotFound):
		return ErrConflict
	case code == http.StatusForbidden:
		return fmt.Errorf("%s %s: %w", method, path, ErrForbidden)
	case code >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	return read(json.NewDecoder(response.Body))
}
