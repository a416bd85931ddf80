package retry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func everySecond(time.Duration) time.Duration { return time.Second }

func TestOnlyTransientErrorsAreRetried(t *testing.T) {
	pods := schema.GroupResource{Resource: "pods"}
	forbidden := func(why string) error { return apierrors.NewForbidden(pods, "p", errors.New(why)) }
	fromKubelet := func(code int) error { return apierrors.NewGenericServerResponse(code, "get", pods, "", "no", 0, true) }
	outOfDate := func(notBefore time.Time) error {
		invalid := x509.CertificateInvalidError{Reason: x509.Expired, Cert: &x509.Certificate{NotBefore: notBefore}}
		return &tls.CertificateVerificationError{Err: invalid}
	}
	final := []error{
		apierrors.NewUnauthorized("Unauthorized"),
		apierrors.NewBadRequest("no"),
		forbidden(`User "kindlike" cannot get resource "pods"`),
		forbidden(`violates PodSecurity "restricted:latest"`),
		outOfDate(time.Unix(0, 0)),
		&tls.CertificateVerificationError{Err: x509.UnknownAuthorityError{}},
		Permanent(errors.New("marked")),
		Permanent(Transient(errors.New("marked last"))),
	}
	transient := []error{
		errors.New("connection refused"),
		apierrors.NewServiceUnavailable("starting"),
		forbidden("not yet ready to handle request"),
		forbidden(`error looking up service account default/default: serviceaccount "default" not found`),
		forbidden("no PriorityClass with name system-node-critical was found"),
		forbidden("unable to create new content in namespace a because it is being terminated"),
		fromKubelet(http.StatusUnauthorized),
		fromKubelet(http.StatusForbidden),
		outOfDate(time.Now().Add(time.Hour)),
		Transient(apierrors.NewUnauthorized("Unauthorized")),
	}
	for i, failure := range append(final, transient...) {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			err := Do(t.Context(), everySecond, func() error {
				tries++
				if tries > 1 {
					return nil
				}
				return fmt.Errorf("asking: %w", failure)
			})
			if isFinal := i < len(final); errors.Is(err, failure) != isFinal || (tries == 1) != isFinal {
				t.Errorf("%v: got %v after %d tries", failure, err, tries)
			}
		})
	}
}

func TestAReasonThatNamesTheCauseDoesNotRepeatIt(t *testing.T) {
	cause := errors.New("interrupted")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(cause)
	err := GaveUp(ctx, errors.New("dial: interrupted"))
	if !errors.Is(err, cause) || err.Error() != "dial: interrupted" {
		t.Errorf("got %q", err)
	}
}

func TestNestedLoopsGiveOneRemedy(t *testing.T) {
	err := Do(t.Context(), everySecond, func() error {
		return Do(t.Context(), everySecond, func() error { return apierrors.NewUnauthorized("Unauthorized") })
	})
	if !apierrors.IsUnauthorized(err) || strings.Count(err.Error(), "; check") != 1 {
		t.Errorf("got %v", err)
	}
}

func TestATryThatIsCutOffDoesNotHideTheReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := errors.New("late")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, late)
		defer cancel()
		tries := 0
		err := Do(ctx, everySecond, func() error {
			tries++
			if tries == 1 {
				return errors.New("etcd is down")
			}
			<-ctx.Done()
			return ctx.Err()
		})
		if !errors.Is(err, late) || err.Error() != "late\n  | etcd is down" {
			t.Errorf("got %q", err)
		}
	})
}
