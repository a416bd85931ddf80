package retry

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// marked is an error whose caller knows better than [IsPermanent] would. The outermost mark counts.
type marked struct {
	error
	permanent bool
}

func (m marked) Unwrap() error { return m.error }

func mark(err error, permanent bool) error {
	if err == nil {
		return nil
	}
	return marked{err, permanent}
}

// Permanent marks an error as not worth a retry. Permanent(nil) is nil.
func Permanent(err error) error { return mark(err, true) }

// Transient marks an error as worth a retry, whatever it wraps. Transient(nil) is nil.
func Transient(err error) error { return mark(err, false) }

// transientDenial matches what admission forbids only until its caches are filled, or another object appears or goes.
var transientDenial = regexp.MustCompile(`(?i)not yet|not found|no \w+ with name|error looking up|` +
	`status unknown for quota|being terminated|is terminating|disruption ?budget`)

// IsPermanent reports whether trying again would fail in the same way.
func IsPermanent(err error) bool {
	if m, ok := errors.AsType[marked](err); ok {
		return m.permanent
	}
	if apierrors.IsForbidden(err) {
		return fromAPIServer(err) && !transientDenial.MatchString(err.Error())
	}
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || credentialsRemedy(err) != ""
}

// IsCredentials reports whether a client and a server do not trust each other.
func IsCredentials(err error) bool { return credentialsRemedy(err) != "" }

// fromAPIServer is false for an error that the API server only relays, such as a new kubelet's refusal.
func fromAPIServer(err error) bool { return !apierrors.IsUnexpectedServerError(err) }

func credentialsRemedy(err error) string {
	if apierrors.IsUnauthorized(err) && fromAPIServer(err) {
		return "check the node's clock, and that the API server's client-ca-file has the cluster's CA"
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		// A certificate from a clock that is ahead of ours is about to become valid.
		if invalid.Cert != nil && time.Until(invalid.Cert.NotBefore) > 0 {
			return ""
		}
		return "renew the cluster's certificates with 'kindlike renew certs'"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "check that the server is this cluster's, and that the cluster's CA has signed its certificate"
	}
	return ""
}

// withRemedy marks its result, so that an outer loop does not add the remedy again.
func withRemedy(err error) error {
	_, isMarked := errors.AsType[marked](err)
	if remedy := credentialsRemedy(err); remedy != "" && !isMarked {
		return Permanent(fmt.Errorf("%w; %s", err, remedy))
	}
	return err
}
