package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// answering is an API server in memory.
type answering func(*http.Request) (code int, body string)

func (a answering) RoundTrip(request *http.Request) (*http.Response, error) {
	code, body := a(request)
	header := http.Header{"Content-Type": {"application/json"}}
	if !strings.HasPrefix(body, "{") {
		header.Set("Content-Type", "text/plain")
	}
	return &http.Response{StatusCode: code, Header: header, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func (a answering) client(t *testing.T) *Client {
	c, err := ClientFor(&rest.Config{Host: "https://localhost", Transport: a}, func() {})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func refusal(code int) (int, string) {
	const status = `{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"reason":%q,"message":%[2]q}`
	return code, fmt.Sprintf(status, code, http.StatusText(code))
}

func TestAStartingServerMayRefuseUsOnlyForAMoment(t *testing.T) {
	for refusesFor, heals := range map[time.Duration]bool{5 * time.Second: true, time.Minute: false} {
		for _, await := range []func(*Client, context.Context) error{
			(*Client).AwaitReady, (*Client).AwaitServing, (*Client).AwaitFirstBinding,
		} {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				err := await(answering(func(*http.Request) (int, string) {
					if time.Since(began) < refusesFor {
						return refusal(http.StatusUnauthorized)
					}
					return http.StatusOK, "{}"
				}).client(t), t.Context())
				if (err == nil) != heals || apierrors.IsUnauthorized(err) == heals || time.Since(began) > 11*time.Second {
					t.Errorf("refused for %v: got %v after %v", refusesFor, err, time.Since(began))
				}
			})
		}
	}
}

func TestAServerThatIsNotReadyNamesItsChecks(t *testing.T) {
	err := answering(func(*http.Request) (int, string) {
		return http.StatusInternalServerError, "[+]ping ok\n[-]etcd failed: reason withheld\n"
	}).client(t).CheckReady(t.Context())
	if err == nil || err.Error() != "the API server is not ready: it waits for etcd" {
		t.Errorf("got %v", err)
	}
}

func TestAKubeletsRefusalIsTriedAgainAndTheAPIServersIsNot(t *testing.T) {
	for _, fromKubelet := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			c := answering(func(*http.Request) (int, string) {
				tries++
				switch {
				case tries > 1:
					return http.StatusOK, "ok"
				case fromKubelet:
					return http.StatusForbidden, "Forbidden (user=kube-apiserver-kubelet-client)"
				}
				return refusal(http.StatusForbidden)
			}).client(t)
			err := Retry(t.Context(), func() error { return c.CheckKubelet(t.Context(), "n1") })
			if (err == nil) != fromKubelet {
				t.Errorf("from the kubelet: %v; got %v", fromKubelet, err)
			}
		})
	}
}

func TestAUsersObjectIsRetriedUnlessOurCredentialsAreRejected(t *testing.T) {
	const timeout = 7 * time.Second
	for code, waits := range map[int]bool{http.StatusForbidden: true, http.StatusUnauthorized: false} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			c := answering(func(*http.Request) (int, string) { return refusal(code) }).client(t)
			err := c.ApplyUserObject(t.Context(), &unstructured.Unstructured{}, timeout)
			if took := time.Since(began); err == nil || (took > 0) != waits || took > timeout+time.Second {
				t.Errorf("%d: got %v after %v", code, err, took)
			}
		})
	}
}

// oneNode is a watch that sends one Node, and then nothing.
type oneNode struct{}

func (oneNode) Watch(ctx context.Context, _ metav1.ListOptions) (watch.Interface, error) {
	events := watch.NewRaceFreeFake()
	events.Add(&corev1.Node{})
	context.AfterFunc(ctx, events.Stop)
	return events, nil
}

func TestAwaitShowsItsVerdictAndEndsAtAPermanentOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shown []string
		show := func(e progress.Event) { shown = append(shown, e.Detail) }
		ctx, end := new(progress.Waits).Begin(t.Context(), show, "Waiting", "")
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		broken := errors.New("broken")
		err := Await(ctx, oneNode{}, Named("n1"), func([]*corev1.Node) error { return retry.Permanent(broken) })
		if !errors.Is(err, broken) {
			t.Errorf("got %v", err)
		}
		unready := func(nodes []*corev1.Node) error { return fmt.Errorf("%d not Ready", len(nodes)) }
		err = Await(ctx, oneNode{}, Named("n1"), unready)
		end()
		if !errors.Is(err, context.DeadlineExceeded) || !strings.HasSuffix(err.Error(), "| 1 not Ready") ||
			fmt.Sprint(shown) != "[1 not Ready]" {
			t.Errorf("got %q, and showed %q", err, shown)
		}
	})
}
