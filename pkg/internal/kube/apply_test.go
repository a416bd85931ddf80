package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A subresource comes first, and has its parent's kind. Neither plural can be guessed.
var discovery = map[string]string{
	"/api/v1": `{"resources": [{"name": "endpoints", "kind": "Endpoints", "namespaced": true}]}`,
	"/apis/example.com/v1": `{"resources": [
		{"name": "mice/status", "kind": "Mouse"}, {"name": "mice", "kind": "Mouse"}]}`,
}

// applyManifest returns each request's path, and for an object the namespace in its body. The group example.com
// is served only after a while, as that of a new CustomResourceDefinition is.
func applyManifest(t *testing.T, manifest string) (requests []string, err error) {
	objects, err := ParseManifest([]byte(manifest))
	if err != nil {
		return nil, err
	}
	began := time.Now()
	c := answering(func(r *http.Request) (int, string) {
		if r.Method == http.MethodGet {
			listing, served := discovery[r.URL.Path]
			if !served || (strings.Contains(r.URL.Path, "example.com") && time.Since(began) < 5*time.Second) {
				return http.StatusNotFound, "404 page not found"
			}
			requests = append(requests, r.URL.Path)
			return http.StatusOK, listing
		}
		var object metav1.PartialObjectMetadata
		if err := json.NewDecoder(r.Body).Decode(&object); err != nil {
			t.Error(err)
		}
		switch {
		case object.Namespace == "absent":
			return refusal(http.StatusNotFound)
		case object.Name == "misspelt":
			return http.StatusInternalServerError, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 500,
				"message": "failed to create typed patch object (default/misspelt): .dat: field not declared in schema"}`
		}
		requests = append(requests, fmt.Sprintf("%s %q", r.URL.Path, object.Namespace))
		return http.StatusOK, `{"apiVersion": "v1", "kind": "Any"}`
	}).client(t)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	err = c.Apply(ctx, objects)
	if ctx.Err() != nil {
		t.Errorf("waited until the deadline: %v", err)
	}
	return requests, err
}

func TestObjectsAreAppliedAsKubectlWould(t *testing.T) {
	const secret = `{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}`
	const secretApplied = `/api/v1/namespaces/default/secrets/a "default"`
	for name, c := range map[string]struct {
		manifest string
		want     []string
	}{
		// As in pkg/build/nodeimage/const_storage.go of kind v0.20.0 and v0.33.0.
		"a cluster-scoped object loses its namespace, with no discovery": {
			"{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: a, namespace: kube-system}}",
			[]string{`/apis/storage.k8s.io/v1/storageclasses/a ""`},
		},
		"a namespace is kept": {
			"{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: a, namespace: b}}",
			[]string{`/apis/apps/v1/namespaces/b/daemonsets/a "b"`},
		},
		"another kind is discovered": {
			"{apiVersion: v1, kind: Endpoints, metadata: {name: a}}",
			[]string{"/api/v1", `/api/v1/namespaces/default/endpoints/a "default"`},
		},
		"a new kind is waited for": {
			"{apiVersion: example.com/v1, kind: Mouse, metadata: {name: a, namespace: b}}",
			[]string{"/apis/example.com/v1", `/apis/example.com/v1/mice/a ""`},
		},
		"empty documents":  {"\n# words\n---\n" + secret + "\n---\n", []string{secretApplied}},
		"a stream of JSON": {secret + secret, []string{secretApplied, secretApplied}},
		"Lists in Lists": {
			"apiVersion: v1\nkind: List\nitems: [" + secret + ", {apiVersion: v1, kind: List, items: [" + secret + "]}]",
			[]string{secretApplied, secretApplied},
		},
		"items have their List's kind": {
			"{apiVersion: v1, kind: SecretList, items: [{metadata: {name: a}}]}", []string{secretApplied},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			if got, err := applyManifest(t, c.manifest); err != nil || !slices.Equal(got, c.want) {
				t.Errorf("%s: got %q, %v", name, got, err)
			}
		})
	}
}

func TestAnObjectThatCannotBeAppliedFailsBeforeTheDeadline(t *testing.T) {
	for manifest, want := range map[string]string{
		"{apiVersion: apps/v1beta1, kind: Deployment, metadata: {name: a}}":      "has no kind Deployment in apps/v1beta1",
		"{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: absent}}": "applying Secret a: Not Found",
		"{apiVersion: v1, kind: Secret, metadata: {name: misspelt}}":             "field not declared",
		"{apiVersion: v1, kind: Secret}":                                         "object 1 needs",
	} {
		synctest.Test(t, func(t *testing.T) {
			if _, err := applyManifest(t, manifest); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v", manifest, err)
			}
		})
	}
}

func TestACPURequestIsPatchedIntoTheDaemonSetsContainer(t *testing.T) {
	var got string
	err := answering(func(r *http.Request) (int, string) {
		var set appsv1.DaemonSet
		if err := json.NewDecoder(r.Body).Decode(&set); err != nil {
			t.Fatal(err)
		}
		container := set.Spec.Template.Spec.Containers[0]
		got = fmt.Sprint(r.URL.Path, " ", container.Name, " ", container.Resources.Requests.Cpu())
		return http.StatusOK, `{"apiVersion": "apps/v1", "kind": "DaemonSet"}`
	}).client(t).RequestCPU(t.Context(), "a", "b", "50m")
	if got != "/apis/apps/v1/namespaces/a/daemonsets/b b 50m" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWorkloadsAreListedThoughOneKindIsNotServed(t *testing.T) {
	workloads, err := answering(func(r *http.Request) (int, string) {
		if strings.HasSuffix(r.URL.Path, "cronjobs") {
			return http.StatusNotFound, "404 page not found"
		}
		return http.StatusOK, fmt.Sprintf(`{"items": [{"metadata": {"name": %q}}]}`, r.URL.Path)
	}).client(t).Workloads(t.Context())
	if err != nil || len(workloads) != 2 || workloads[1].Metadata.Name != "/apis/apps/v1/statefulsets" {
		t.Errorf("got %+v, %v", workloads, err)
	}
}
