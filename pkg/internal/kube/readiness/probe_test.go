package readiness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// fourNodes are n0 to n3, of which the last is not Ready.
type fourNodes struct {
	corev1client.CoreV1Interface
}

type nodeList struct{ corev1client.NodeInterface }

type services struct{ corev1client.ServiceInterface }

func (fourNodes) Nodes() corev1client.NodeInterface { return nodeList{} }

func (fourNodes) Services(string) corev1client.ServiceInterface { return services{} }

func (nodeList) List(context.Context, metav1.ListOptions) (*corev1.NodeList, error) {
	list := &corev1.NodeList{Items: make([]corev1.Node, 4)}
	for i := range list.Items {
		list.Items[i].Name = fmt.Sprint("n", i)
		list.Items[i].Spec.PodCIDRs = []string{fmt.Sprintf("10.244.%d.0/24", i)}
		if i < 3 {
			list.Items[i].Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		}
	}
	return list, nil
}

func (services) Get(context.Context, string, metav1.GetOptions) (*corev1.Service, error) {
	return &corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: "10.96.0.1"}}, nil
}

// cutOffHost fails all that it is asked to try, until a time.
type cutOffHost struct {
	node.Absent
	until time.Time
}

func (h cutOffHost) Dial(context.Context, string, string) (net.Conn, error) {
	client, agent := net.Pipe()
	go func() {
		var request protocol.ProbeRequest
		_ = json.NewDecoder(agent).Decode(&request)
		failures := protocol.ProbeFailures{Peers: map[netip.Prefix]string{}}
		if time.Now().Before(h.until) {
			time.Sleep(request.Timeout)
			if request.Service.IsValid() {
				failures.Service, failures.DNS = "no answer", "no answer"
			}
			for _, peer := range request.Peers {
				failures.Peers[peer] = "no answer"
			}
		}
		_ = json.NewEncoder(agent).Encode(failures)
	}()
	return client, nil
}

func TestAProbeNamesWhatFailsAndEndsOnlyForACertainCause(t *testing.T) {
	cause := errors.New("ufw blocks it")
	for name, test := range map[string]struct {
		expected           Expectation
		brokenFor          time.Duration
		certain, suspected error
		want               string
	}{
		"slow to start, with a rule that may block": {brokenFor: 2 * time.Minute, suspected: cause},
		"blocked": {brokenFor: time.Hour, certain: cause,
			want: "pods on n0 cannot reach the kubernetes Service (no answer), nor cluster DNS (no answer), " +
				"nor pods on n1 (no answer)\nufw blocks it"},
		"blocked, with no kube-proxy": {expected: Expectation{NoDNS: "none"}, brokenFor: time.Hour, certain: cause,
			want: "pods on n0 cannot reach pods on n1 (no answer)\nufw blocks it"},
	} {
		synctest.Test(t, func(t *testing.T) {
			from := Target{cutOffHost{"n0", time.Now().Add(test.brokenFor)}, "n0"}
			p := &Prober{
				API: &kube.Client{CoreV1Interface: fourNodes{}}, Expected: test.expected, Timeout: 4 * time.Second,
				// n2 is stopped, though its Node is still Ready.
				Members: []Target{from, {node.Absent("n1"), "n1"}, {node.Absent("n3"), "n3"}},
				Explain: func(context.Context) (error, error) { return test.certain, test.suspected },
			}
			began := time.Now()
			err := p.Await(t.Context(), from)
			took := time.Since(began)
			tooLate := err != nil && took > time.Minute
			if (err == nil) != (test.want == "") || !strings.Contains(fmt.Sprint(err), test.want) || tooLate {
				t.Errorf("%s: got %v after %v", name, err, took)
			}
		})
	}
}
