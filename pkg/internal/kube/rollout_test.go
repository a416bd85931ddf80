package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
)

func asJSON[T any](object T) (int, string) {
	text, _ := json.Marshal(object) // The API's types have no value that fails.
	return http.StatusOK, string(text)
}

func TestADeploymentIsRolledOutOnceItsOldPodsAreGone(t *testing.T) {
	for name, test := range map[string]struct {
		observed                         int64
		desired, all, updated, available int32
		want                             bool
	}{
		"finished":           {2, 2, 2, 2, 2, true},
		"not yet seen":       {1, 2, 2, 2, 2, false},
		"an old pod is left": {2, 2, 3, 2, 2, false},
		"none is available":  {2, 2, 2, 2, 0, false},
		"one has no room":    {2, 2, 2, 2, 1, true},
		"scaled to zero":     {2, 0, 0, 0, 0, true},
	} {
		var d appsv1.Deployment
		d.Generation, d.Spec.Replicas = 2, &test.desired
		d.Status = appsv1.DeploymentStatus{
			ObservedGeneration: test.observed,
			Replicas:           test.all, UpdatedReplicas: test.updated, AvailableReplicas: test.available,
		}
		c := answering(func(*http.Request) (int, string) { return asJSON(d) }).client(t)
		if err := c.CheckRolledOut(t.Context(), Deployments, "kube-system", "coredns"); (err == nil) != test.want {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestOnlyAMissingWorkloadCountsAsRolledOut(t *testing.T) {
	for code, want := range map[int]bool{http.StatusNotFound: true, http.StatusForbidden: false} {
		c := answering(func(*http.Request) (int, string) { return refusal(code) }).client(t)
		if err := c.CheckRolledOut(t.Context(), DaemonSets, "kube-system", "kube-proxy"); (err == nil) != want {
			t.Errorf("%d: got %v", code, err)
		}
	}
}

// restartProxy restarts a DaemonSet that has an old pod with many restarts, and a new one with some.
// Its status goes through the given ones. It returns how many of those were not read.
func restartProxy(t *testing.T, restarts int32, statuses ...appsv1.DaemonSetStatus) (unread int, err error) {
	var set appsv1.DaemonSet
	set.APIVersion, set.Kind = "apps/v1", "DaemonSet"
	pod := func(name string, annotations map[string]string, restarts int32) (p corev1.Pod) {
		p.Namespace, p.Name, p.Spec.NodeName = "kube-system", name, "node-of-"+name
		p.Labels, p.Annotations = map[string]string{"k8s-app": "kube-proxy"}, annotations
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: restarts}}
		return p
	}
	c := answering(func(r *http.Request) (int, string) {
		switch {
		case r.Method == http.MethodPatch:
			NewWithT(t).Expect(json.NewDecoder(r.Body).Decode(&set)).To(Succeed())
		case strings.HasSuffix(r.URL.Path, "/pods/new/log"):
			return http.StatusOK, "unknown field"
		case strings.HasSuffix(r.URL.Path, "/pods"):
			return asJSON(corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: []corev1.Pod{
				pod("old", map[string]string{cri.SettingsAnnotation: "earlier"}, 9),
				pod("new", set.Spec.Template.Annotations, restarts),
			}})
		case len(statuses) > 0:
			set.Status, statuses = statuses[0], statuses[1:]
		}
		return asJSON(set)
	}).client(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err = c.RestartDaemonSet(ctx, "kube-system", "kube-proxy")
	return len(statuses), err
}

func scheduled(updated, available int32) appsv1.DaemonSetStatus {
	return appsv1.DaemonSetStatus{DesiredNumberScheduled: 2, UpdatedNumberScheduled: updated, NumberAvailable: available}
}

func TestARestartWaitsUntilEveryPodIsNewAndAvailable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		NewWithT(t).Expect(restartProxy(t, 1, scheduled(1, 2), scheduled(2, 1), scheduled(2, 2))).To(BeZero())
	})
}

func TestARestartQuotesANewPodThatKeepsExiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := restartProxy(t, 2, scheduled(1, 1))
		crash, _ := errors.AsType[*crashloop.Crash](err)
		NewWithT(t).Expect(crash).To(Equal(&crashloop.Crash{
			Node: "node-of-new", Component: "kube-proxy", Exits: 2, Looping: true, Output: "unknown field",
		}))
	})
}
