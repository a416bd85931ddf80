package download

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/input/cabundle"
)

// stallTimeout ends a request that has gone silent, so that it can be tried again.
const stallTimeout = time.Minute

// Transport makes one try at a request, along the route of the request's context, and ends it if it stalls.
// What is worth another try, such as a 503, comes back as an error that [Downloader.Retry] knows.
var Transport http.RoundTripper = transport{}

type transport struct{}

func (transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if scheme := request.URL.Scheme; scheme != "http" && scheme != "https" {
		return nil, fmt.Errorf("unsupported protocol scheme %q", scheme)
	}
	n := networkOf(request.Context())
	proxies := n.proxies(request.URL)
	working := &n.workingHTTPS
	if request.URL.Scheme == "http" {
		working = &n.workingHTTP
	}
	first := int(working.Load())
	var tried []string
	var failed *NetworkError
	for i := range proxies {
		index := (first + i) % len(proxies)
		proxy, err := proxies[index].pick(request.URL)
		if err != nil {
			return nil, err
		}
		if slices.Contains(tried, fmt.Sprint(proxy)) {
			continue
		}
		tried = append(tried, fmt.Sprint(proxy))
		response, err := n.send(request, proxy)
		blocked, ok := errors.AsType[*NetworkError](err)
		if !ok || blocked.Reached {
			if i > 0 {
				working.Store(int32(index))
			}
			return response, err
		}
		if failed != nil {
			both := fmt.Errorf("%w; %w", failed, blocked)
			blocked = &NetworkError{Err: both, permanent: failed.permanent && blocked.permanent}
		}
		failed = blocked
	}
	return nil, failed
}

type proxyKey struct{}

func chosenProxy(request *http.Request) (*url.URL, error) {
	proxy, _ := request.Context().Value(proxyKey{}).(*url.URL)
	return proxy, nil
}

func checkTunnel(_ context.Context, proxy *url.URL, _ *http.Request, response *http.Response) error {
	if response.StatusCode == http.StatusOK {
		return nil
	}
	return proxyRefusal(proxy, response.StatusCode)
}

func proxyRefusal(proxy *url.URL, status int) *NetworkError {
	err := fmt.Errorf("the proxy %s answered %d %s", proxy.Host, status, http.StatusText(status))
	if status == http.StatusProxyAuthRequired {
		err = fmt.Errorf("%w (put its user and password in HTTPS_PROXY and HTTP_PROXY)", err)
	}
	return &NetworkError{Err: err, permanent: !retryable(status)}
}

func (n *network) send(request *http.Request, proxy *url.URL) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(context.WithValue(request.Context(), proxyKey{}, proxy))
	w := &watchdog{ctx: ctx, cancel: cancel}
	timeout, _ := ctx.Value(connectTimeoutKey{}).(time.Duration)
	timeout = cmp.Or(timeout, connectTimeout)
	w.timer = time.AfterFunc(timeout, func() {
		if w.connected.Load() {
			cancel(fmt.Errorf("nothing arrived for %v", stallTimeout))
		}
		cancel(fmt.Errorf("no connection within %v", timeout))
	})
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		w.connected.Store(true)
		w.timer.Reset(stallTimeout)
	}}
	sent := request.WithContext(httptrace.WithClientTrace(ctx, trace))
	if request.GetBody != nil {
		// An earlier proxy's failure has closed it. Token requests have theirs in memory, which cannot fail.
		sent.Body, _ = request.GetBody()
	}
	response, err := n.transport().RoundTrip(sent)
	if err != nil {
		defer w.stop()
		return nil, w.describe(err)
	}
	w.timer.Reset(stallTimeout)
	response.Body = watchedBody{response.Body, w}
	response.Request = request
	switch status := response.StatusCode; {
	case status == http.StatusProxyAuthRequired && proxy != nil:
		err = proxyRefusal(proxy, status)
	case retryable(status):
		err = &StatusError{URL: Shown(request.URL.String()), Code: status, RetryAfter: retryAfter(response.Header)}
	default:
		return response, nil
	}
	_ = response.Body.Close()
	return nil, err
}

// watchdog cancels a request when its timer runs out.
type watchdog struct {
	ctx       context.Context
	cancel    context.CancelCauseFunc
	timer     *time.Timer
	connected atomic.Bool
}

func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

func (w *watchdog) describe(err error) error {
	if refused, ok := errors.AsType[*NetworkError](err); ok {
		return refused
	}
	if w.ctx.Err() != nil {
		err = context.Cause(w.ctx)
	}
	// net/http tells by this type that the server speaks plain HTTP.
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		return err
	}
	if lacksCA(err) {
		err = fmt.Errorf("%w (%s)", err, cabundle.Remedy)
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return &NetworkError{Err: err, Reached: w.connected.Load(), permanent: untrusted}
}

type watchedBody struct {
	body io.ReadCloser
	*watchdog
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if n > 0 {
		b.timer.Reset(stallTimeout)
	}
	// A server that sees us hang up may end its answer as if it were whole.
	if err == nil || (errors.Is(err, io.EOF) && b.ctx.Err() == nil) {
		return n, err
	}
	return n, b.describe(err)
}

func (b watchedBody) Close() error {
	defer b.stop()
	return b.body.Close()
}
