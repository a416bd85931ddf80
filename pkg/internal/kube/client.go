// Package kube talks to a cluster's API through one of its nodes.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	authorizationv1client "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	discoveryv1client "k8s.io/client-go/kubernetes/typed/discovery/v1"
	rbacv1client "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/kindlike/kindlike/pkg/internal/kube/pki"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// retryPause starts short, because a try costs one request on an open connection. It grows with
// the wait, since on a slow machine those requests would hold up what they are waiting for.
func retryPause(waited time.Duration) time.Duration {
	return min(max(waited/50, 50*time.Millisecond), 3*time.Second)
}

// Client is an administrator's connection to one API server.
type Client struct {
	corev1client.CoreV1Interface
	Discovery discoveryv1client.DiscoveryV1Interface

	rbac          rbacv1client.RbacV1Interface
	authorization authorizationv1client.AuthorizationV1Interface
	coordination  coordinationv1client.CoordinationV1Interface
	dynamic       dynamic.Interface
	disconnect    func()
	// via names the node through which the server is reached, if that is known.
	via string
}

// NewClient returns a client that reaches address from inside via. It connects on first use.
func NewClient(via node.Node, address string, credentials pki.Credentials) (*Client, error) {
	dialer := connrotation.NewDialer(via.Dial)
	c, err := ClientFor(&rest.Config{
		Host: "https://" + address,
		// Every API server's certificate has this name, whichever addresses it has.
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: "kubernetes", CAData: credentials.CA, CertData: credentials.Certificate, KeyData: credentials.Key,
		},
		Dial:  dialer.DialContext,
		Proxy: func(*http.Request) (*url.URL, error) { return nil, nil },
	}, dialer.CloseAll)
	if err != nil {
		return nil, err
	}
	c.via = via.Name()
	return c, nil
}

// ClientFor returns a client of the server that config leads to. Its Close calls disconnect.
func ClientFor(config *rest.Config, disconnect func()) (*Client, error) {
	c := &Client{disconnect: disconnect}
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	config.UserAgent = "kindlike"
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	var errs [6]error
	c.CoreV1Interface, errs[0] = corev1client.NewForConfigAndClient(config, transport)
	c.rbac, errs[1] = rbacv1client.NewForConfigAndClient(config, transport)
	c.authorization, errs[2] = authorizationv1client.NewForConfigAndClient(config, transport)
	c.dynamic, errs[3] = dynamic.NewForConfigAndClient(config, transport)
	c.coordination, errs[4] = coordinationv1client.NewForConfigAndClient(config, transport)
	c.Discovery, errs[5] = discoveryv1client.NewForConfigAndClient(config, transport)
	return c, errors.Join(errs[:]...)
}

// Close ends the client's connections.
func (c *Client) Close() { c.disconnect() }

// AwaitReady returns when the API server says that it is ready. There is nothing to watch before then.
func (c *Client) AwaitReady(ctx context.Context) error {
	return c.awaitServer(ctx, func() error { return c.CheckReady(ctx) })
}

// AwaitServing returns when an API server takes objects in the system's namespaces, which is before it is ready.
func (c *Client) AwaitServing(ctx context.Context) error {
	return c.awaitServer(ctx, func() error {
		// It is made after kube-system.
		_, err := c.Namespaces().Get(ctx, metav1.NamespacePublic, metav1.GetOptions{})
		return explainRequest(err)
	})
}

// startingGrace is how long a server that is only starting may reject our credentials.
const startingGrace = 10 * time.Second

// awaitServer is Retry for a server that may be starting.
func (c *Client) awaitServer(ctx context.Context, try func() error) error {
	crashloop.Need(ctx, c.via)
	var refusedSince time.Time
	return Retry(ctx, func() error {
		err := try()
		if !retry.IsPermanent(err) {
			refusedSince = time.Time{}
			return err
		}
		if refusedSince.IsZero() {
			refusedSince = time.Now()
		}
		if time.Since(refusedSince) < startingGrace {
			return retry.Transient(err)
		}
		return err
	})
}

// get returns the body of an answer, also of one that is an error.
func (c *Client) get(ctx context.Context, path string) ([]byte, error) {
	body, err := c.RESTClient().Get().AbsPath(path).MaxRetries(0).DoRaw(ctx)
	// DoRaw does not tell the API server's own refusals from those that it passes on.
	var status metav1.Status
	if err != nil && json.Unmarshal(body, &status) == nil && status.Status == metav1.StatusFailure {
		err = apierrors.FromObject(&status)
	}
	return body, err
}

// CheckReady asks the API server once.
func (c *Client) CheckReady(ctx context.Context) error {
	body, err := c.get(ctx, "/readyz")
	if err == nil {
		return nil
	}
	var failing []string
	for line := range strings.Lines(string(body)) {
		if check, failed := strings.CutPrefix(line, "[-]"); failed {
			failing = append(failing, strings.Fields(check)[0])
		}
	}
	if len(failing) > 0 {
		return unreadyError{fmt.Errorf("the API server is not ready: it waits for %s", strings.Join(failing, ", "))}
	}
	return unreadyError{explainRequest(err)}
}

// unreadyError is a failed CheckReady.
type unreadyError struct{ error }

func (e unreadyError) Unwrap() error { return e.error }

// explainRequest leaves out the URL, which says nothing to a user.
func explainRequest(err error) error {
	if err == nil {
		return nil
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if retry.IsCredentials(err) {
		return fmt.Errorf("kindlike cannot authenticate to the API server: %w", err)
	}
	return fmt.Errorf("the API server does not answer: %w", err)
}

// Retry calls try until it succeeds, fails in a way that cannot heal, or ctx ends.
// The error then has both the cause and the last thing that went wrong. A long wait shows that to the user.
func Retry(ctx context.Context, try func() error) error {
	return retry.Do(ctx, retryPause, func() error {
		err := try()
		if _, unready := errors.AsType[unreadyError](err); unready {
			crashloop.Need(ctx, "")
		}
		return err
	})
}

// IgnoreMissing takes an object that is not there for success.
func IgnoreMissing(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
