//go:build linux

package imagecache

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
)

// failure is why a pull gets nothing from the cache.
type failure struct {
	status int
	reason string
	// down is set if the registry has given no verdict, so that an earlier one may stand.
	down bool
}

func (f *failure) Error() string { return f.reason }

// errNeedsLogin has containerd send the pull's credentials, which it does only when challenged.
var errNeedsLogin = &failure{status: http.StatusUnauthorized, reason: "credentials are needed"}

func declined(format string, args ...any) *failure {
	return &failure{status: http.StatusBadGateway, reason: fmt.Sprintf(format, args...)}
}

// failureOf takes an error of the cache's own, such as a full disk, for a refusal.
func failureOf(err error) *failure {
	if known, ok := errors.AsType[*failure](err); ok {
		return known
	}
	return declined("%v", err)
}

func statusFailure(response *http.Response) *failure {
	f := declined("%s answered %d", response.Request.URL.Host, response.StatusCode)
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		f.status = http.StatusUnauthorized
	case status == http.StatusNotFound:
		f.status = status
	case status == http.StatusTooManyRequests:
		// containerd would repeat a request that got a 429 at once.
		f.status, f.down = http.StatusServiceUnavailable, true
	case status == http.StatusRequestTimeout || status >= http.StatusInternalServerError:
		f.down = true
	}
	return f
}

func (f *failure) denied() bool { return f.status == http.StatusUnauthorized }

func (f *failure) rateLimited() bool { return f.status == http.StatusServiceUnavailable }

func transportFailure(host string, err error) *failure {
	// A redirect's URL may have a signature in it.
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if unknown, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return declined("%s: %v; give the cluster its CA with --trusted-ca or trustedCAs", host, unknown)
	}
	f := declined("%s: %v", host, err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	f.down = !untrusted
	return f
}

var unprintable = regexp.MustCompile(`[^ -~]`)

// send puts the reason in the status line. If containerd's own try fails too, it reports the mirror's error,
// and a HEAD has no body to say more in.
func (f *failure) send(w http.ResponseWriter) {
	if f == errNeedsLogin {
		w.Header().Set("WWW-Authenticate", `Basic realm="kindlike image cache"`)
		w.WriteHeader(f.status)
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return // The client has gone.
	}
	defer conn.Close()
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d %s (image cache: %.500s)\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
		f.status, http.StatusText(f.status), unprintable.ReplaceAllString(f.reason, "?"))
}
