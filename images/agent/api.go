//go:build linux

package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

// podCredentials is where a pod has its service account's files.
const podCredentials = "/var/run/secrets/kubernetes.io/serviceaccount"

// errOutdated refuses a change to an object that has since been changed or deleted.
var errOutdated = errors.New("the object has changed")

// errForbidden says that the service account lacks the right.
var errForbidden = errors.New("403 Forbidden")

// apiClient talks to the Kubernetes API as a service account.
type apiClient struct {
	server      string
	credentials *os.Root
	http        *http.Client
}

func newAPIClient(credentialsDir string) (*apiClient, error) {
	// An open directory stays readable after a chroot, and the token in it is renewed.
	credentials, err := os.OpenRoot(credentialsDir)
	if err != nil {
		return nil, err
	}
	authority, err := credentials.ReadFile("ca.crt")
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)

	// The direct address works before kube-proxy does.
	server := os.Getenv("CONTROL_PLANE_ENDPOINT")
	if server == "" {
		server = net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	}
	return &apiClient{server: "https://" + server, credentials: credentials, http: &http.Client{Transport: &http.Transport{
		DialContext:       (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:   &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		ForceAttemptHTTP2: true,
		// Pings notice an API server that died in the middle of a quiet watch.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
	}}}, nil
}

func (c *apiClient) get(path string, read func(*json.Decoder) error) error {
	return c.do(http.MethodGet, path, nil, read)
}

// send makes a POST, or a merge PATCH.
func send[T any](c *apiClient, method, path string, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.do(method, path, body, func(*json.Decoder) error { return nil })
}

func (c *apiClient) do(method, path string, body []byte, read func(*json.Decoder) error) error {
	token, err := c.credentials.ReadFile("token")
	if err != nil {
		return err
	}
	request, err := http.NewRequest(method, c.server+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	if request.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch code := response.StatusCode; {
	case method == http.MethodPatch && (code == http.StatusConflict || code == http.StatusNotFound):
		return errOutdated
	case code == http.StatusForbidden:
		return fmt.Errorf("%s %s: %w", method, path, errForbidden)
	case code >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	return read(json.NewDecoder(response.Body))
}

type objectMeta struct {
	Name            string            `json:"name"`
	Namespace       string            `json:"namespace"`
	Labels          map[string]string `json:"labels"`
	Annotations     map[string]string `json:"annotations"`
	UID             string            `json:"uid"`
	ResourceVersion string            `json:"resourceVersion"`
}

// object is an API object's metadata. Embedding it makes a type fit for mirror.
type object struct {
	Metadata objectMeta `json:"metadata"`
}

func (o object) uid() string { return o.Metadata.UID }

// mirror follows a collection for ever, and calls changed with the whole of it after each change.
// If changed fails, the collection is read afresh and it is called again.
func mirror[T interface{ uid() string }](c *apiClient, path string, changed func(map[string]T) error) {
	for {
		if err := listAndWatch(c, path, changed); err != nil {
			log.Printf("following %s: %v", path, err)
			time.Sleep(time.Second)
		}
	}
}

func listAndWatch[T interface{ uid() string }](c *apiClient, path string, changed func(map[string]T) error) error {
	var list struct {
		object
		Items []T `json:"items"`
	}
	if err := c.get(path, func(body *json.Decoder) error { return body.Decode(&list) }); err != nil {
		return err
	}
	all := map[string]T{}
	for _, item := range list.Items {
		all[item.uid()] = item
	}
	if err := changed(all); err != nil {
		return err
	}
	query := url.Values{"watch": {"true"}, "resourceVersion": {list.Metadata.ResourceVersion}}
	separator := "?"
	if strings.Contains(path, "?") {
		separator = "&"
	}
	return c.get(path+separator+query.Encode(), func(stream *json.Decoder) error {
		for {
			var event struct {
				Type   string          `json:"type"`
				Object json.RawMessage `json:"object"`
			}
			if err := stream.Decode(&event); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if event.Type == "ERROR" {
				return fmt.Errorf("the watch ended: %s", event.Object)
			}
			var item T
			if err := json.Unmarshal(event.Object, &item); err != nil {
				return err
			}
			all[item.uid()] = item
			if event.Type == "DELETED" {
				delete(all, item.uid())
			}
			if err := changed(all); err != nil {
				return err
			}
		}
	})
}
