package simulation

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
)

// The resources that the world acts on.
const (
	nodes      = "nodes"
	pods       = "pods"
	volumes    = "persistentvolumes"
	claims     = "persistentvolumeclaims"
	configMaps = "configmaps"
	secrets    = "secrets"
	// Each workload has one of these, whatever its pod's owner is called.
	controllers = "statefulsets"
)

var kinds = map[string]string{
	nodes: "Node", pods: "Pod", volumes: "PersistentVolume", claims: "PersistentVolumeClaim", configMaps: "ConfigMap",
	secrets: "Secret", "serviceaccounts": "ServiceAccount", "namespaces": "Namespace",
}

var wire = scheme.Codecs.EncoderForVersion(
	protobuf.NewSerializer(scheme.Scheme, scheme.Scheme),
	schema.GroupVersions{corev1.SchemeGroupVersion, appsv1.SchemeGroupVersion})

// apiServer is the one on a machine, or if balanced, whichever that machine reaches through the load balancer.
type apiServer struct {
	handle
	balanced bool
}

type request struct {
	method, namespace, resource, name, subresource string
	query                                          url.Values
	body                                           []byte
}

func (r request) key() string { return r.namespace + "/" + r.name }

func (r request) dryRun() bool {
	return r.subresource == "eviction" && bytes.Contains(r.body, []byte(metav1.DryRunAll))
}

func parseRequest(sent *http.Request) (r request, err error) {
	r.method, r.query = sent.Method, sent.URL.Query()
	if sent.Body != nil {
		r.body, err = io.ReadAll(sent.Body)
	}
	parts := strings.Split(strings.TrimPrefix(sent.URL.Path, "/api/v1/"), "/")
	if len(parts) > 2 && parts[0] == "namespaces" {
		r.namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	r.resource, r.name, r.subresource = parts[0], parts[1], parts[2]
	return r, err
}

func (a apiServer) RoundTrip(sent *http.Request) (*http.Response, error) {
	r, err := parseRequest(sent)
	if err != nil {
		return nil, err
	}
	call := Call{What: sent.Method + " " + sent.URL.Path, Changes: r.method != http.MethodGet && !r.dryRun()}
	response := httptest.NewRecorder()
	err = a.onMachine(sent.Context(), call, func(m *machine) error {
		if !a.reachable(m) {
			return errors.New("connection refused")
		}
		if sent.URL.Path == "/readyz" {
			if time.Now().Before(a.world.stalledUntil) {
				http.Error(response, "[-]etcd failed", http.StatusInternalServerError)
			}
			return nil
		}
		object, refusal := a.world.serve(r)
		// A client that applies objects of any kind reads only JSON.
		if refusal == nil && r.query.Has("force") {
			response.Header().Set("Content-Type", runtime.ContentTypeJSON)
			return json.NewEncoder(response).Encode(object)
		}
		return respond(response, object, refusal, r.query.Has("watch"))
	})
	if err != nil {
		return nil, err
	}
	return response.Result(), nil
}

func (a apiServer) reachable(from *machine) bool {
	w := a.world
	if !a.balanced {
		return w.serving(from)
	}
	for _, m := range w.machines {
		listed := w.leadsTo(m)
		if listed && w.serving(m) {
			return true
		}
	}
	return false
}

// leadsTo reports whether the endpoint sends clients to a machine.
func (w *World) leadsTo(m *machine) bool {
	return w.Hosts || (w.lb != nil && w.lb.running && slices.Contains(w.lb.backends, m.address))
}

func (w *World) serving(m *machine) bool { return m.apiServer && m.etcd && w.hasQuorum() }

func respond(response http.ResponseWriter, object runtime.Object, refusal *apierrors.StatusError, watch bool) error {
	response.Header().Set("Content-Type", runtime.ContentTypeJSON)
	switch {
	case refusal != nil:
		status := refusal.Status()
		status.APIVersion, status.Kind = "v1", "Status"
		response.WriteHeader(int(status.Code))
		return json.NewEncoder(response).Encode(status)
	case watch:
		// The watch ends at once, and the client asks again.
		return meta.EachListItem(object, func(item runtime.Object) error {
			raw, err := runtime.Encode(scheme.Codecs.LegacyCodec(corev1.SchemeGroupVersion), item)
			event := metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: bytes.TrimSpace(raw)}}
			return errors.Join(err, json.NewEncoder(response).Encode(event))
		})
	}
	response.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	// Encoding sets the kind for a moment, and clones of the world share the object.
	return wire.Encode(object.DeepCopyObject(), response)
}

func (w *World) serve(r request) (runtime.Object, *apierrors.StatusError) {
	resource := schema.GroupResource{Resource: r.resource}
	stored := w.objects[r.resource][r.key()]
	switch {
	case kinds[r.resource] == "":
		return nil, apierrors.NewNotFound(resource, r.name)
	case r.resource == "namespaces":
		return &corev1.Namespace{}, nil
	case r.resource == "serviceaccounts":
		return &corev1.ServiceAccountList{Items: make([]corev1.ServiceAccount, 1)}, nil
	case r.method == http.MethodGet && r.name == "":
		return w.list(r)
	case r.method == http.MethodPost && r.name == "", r.query.Has("force"):
		return w.write(r)
	case stored == nil:
		return nil, apierrors.NewNotFound(resource, r.name)
	case r.subresource == "proxy" && (w.machines[r.name] == nil || !w.machines[r.name].kubelet):
		return nil, apierrors.NewServiceUnavailable("connection refused")
	case r.method == http.MethodGet:
		return w.current(stored), nil
	case r.method == http.MethodPut:
		return w.write(r)
	case r.subresource == "eviction":
		return stored, w.evict(stored.(*corev1.Pod), r)
	case r.method == http.MethodPatch && string(r.body) == `{"metadata":{"finalizers":null}}`:
		stored = stored.DeepCopyObject()
		stored.(metav1.Object).SetFinalizers(nil)
		w.put(r.resource, stored)
		return stored, nil
	case r.method == http.MethodDelete:
		stored = stored.DeepCopyObject()
		stored.(metav1.Object).SetDeletionTimestamp(new(metav1.Now()))
		w.put(r.resource, stored)
		return &metav1.Status{Status: metav1.StatusSuccess}, nil
	}
	w.violate("the API has no answer to %+v", r)
	return nil, apierrors.NewBadRequest("not simulated")
}

func (w *World) evict(pod *corev1.Pod, r request) *apierrors.StatusError {
	degraded := slices.ContainsFunc(all[*corev1.Pod](w, pods), func(other *corev1.Pod) bool {
		return w.workload(other.Name).Replica && !w.runs(other)
	})
	if workload := w.workload(pod.Name); (workload.Budgeted || (workload.Replica && degraded)) && w.runs(pod) {
		refusal := apierrors.NewTooManyRequests("Cannot evict pod", 0)
		cause := metav1.StatusCause{Type: policyv1.DisruptionBudgetCause, Message: "the budget allows no more"}
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{cause}
		return refusal
	}
	if !r.dryRun() {
		pod = pod.DeepCopy()
		pod.DeletionTimestamp = new(metav1.Now())
		w.objects[pods][r.key()] = pod
	}
	return nil
}

func (w *World) write(r request) (runtime.Object, *apierrors.StatusError) {
	object, _, err := scheme.Codecs.UniversalDeserializer().Decode(r.body, nil, nil)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if r.method == http.MethodPost {
		r.name = object.(metav1.Object).GetName()
		if w.objects[r.resource][r.key()] != nil {
			return nil, apierrors.NewAlreadyExists(schema.GroupResource{Resource: r.resource}, r.name)
		}
		object.(metav1.Object).SetUID(w.newUID())
	}
	w.put(r.resource, object)
	return object, nil
}

func (w *World) newUID() types.UID { return types.UID(fmt.Sprint("uid-", w.next())) }

// put stores an object, or drops it if it is deleted and nothing holds it back.
func (w *World) put(resource string, object runtime.Object) {
	m := object.(metav1.Object)
	key := m.GetNamespace() + "/" + m.GetName()
	if w.objects[resource] == nil {
		w.objects[resource] = map[string]runtime.Object{}
	}
	w.noteWrite(resource, key)
	w.objects[resource][key] = object
	if m.GetDeletionTimestamp() != nil && len(m.GetFinalizers()) == 0 {
		delete(w.objects[resource], key)
	}
}

func (w *World) list(r request) (runtime.Object, *apierrors.StatusError) {
	byLabel, labelErr := labels.Parse(r.query.Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(r.query.Get("fieldSelector"))
	list, err := scheme.Scheme.New(corev1.SchemeGroupVersion.WithKind(kinds[r.resource] + "List"))
	if err := errors.Join(labelErr, fieldErr, err); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	var items []runtime.Object
	for _, object := range all[runtime.Object](w, r.resource) {
		m := object.(metav1.Object)
		has := fields.Set{"metadata.name": m.GetName()}
		if pod, ok := object.(*corev1.Pod); ok {
			has["spec.nodeName"] = pod.Spec.NodeName
		}
		inNamespace := cmp.Or(r.namespace, m.GetNamespace()) == m.GetNamespace()
		if inNamespace && byLabel.Matches(labels.Set(m.GetLabels())) && byField.Matches(has) {
			items = append(items, w.current(object))
		}
	}
	if err := meta.SetList(list, items); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return list, nil
}

// all returns a resource's objects, in the order of their keys.
func all[T runtime.Object](w *World, resource string) (objects []T) {
	for _, key := range slices.Sorted(maps.Keys(w.objects[resource])) {
		objects = append(objects, w.objects[resource][key].(T))
	}
	return objects
}

// get returns nil for an object that is not there.
func get[T runtime.Object](w *World, resource, namespace, name string) T {
	object, _ := w.objects[resource][namespace+"/"+name].(T)
	return object
}
