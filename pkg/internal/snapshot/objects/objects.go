// Package objects reads and writes a cluster's objects as etcd has them, past the API server.
// So UIDs and statuses are kept, finalizers and webhooks have no say, and what is encrypted stays so.
package objects

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

// The resources whose names in etcd are not those of the API.
const (
	Nodes     = "minions"
	Services  = "services/specs"
	Endpoints = "services/endpoints"
	CRDs      = "apiextensions.k8s.io/customresourcedefinitions"
)

var (
	protobufMagic = []byte("k8s\x00")
	codec         = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
)

// Object is one key of etcd. It is not safe for concurrent use.
type Object struct {
	// Key is like "pods/default/web", without etcd's prefix.
	Key   string
	Value []byte
	// Created and Modified are revisions of the etcd that the object was read from.
	Created, Modified int64

	meta *metav1.ObjectMeta
}

// New encodes one of Kubernetes' own kinds, which must have its TypeMeta.
func New(key string, object runtime.Object) (*Object, error) {
	value, err := runtime.Encode(codec, object)
	return &Object{Key: key, Value: value}, err
}

// Split returns the parts of an object's key.
func (o *Object) Split() (resource, namespace, name string) {
	resource, rest, _ := strings.Cut(o.Key, "/")
	// A custom resource is filed under its group.
	if resource == "services" || strings.Contains(resource, ".") {
		var plural string
		plural, rest, _ = strings.Cut(rest, "/")
		resource = o.Key[:min(len(o.Key), len(resource)+1+len(plural))]
	}
	namespace, name, namespaced := strings.Cut(rest, "/")
	if !namespaced {
		return resource, "", rest
	}
	return resource, namespace, name
}

// Resource is like "pods", or "example.com/widgets".
func (o *Object) Resource() string {
	resource, _, _ := o.Split()
	return resource
}

// Namespace is "" for an object of the whole cluster.
func (o *Object) Namespace() string {
	_, namespace, _ := o.Split()
	return namespace
}

// Name is the object's own.
func (o *Object) Name() string {
	_, _, name := o.Split()
	return name
}

// apiNames are the API's names of the resources that etcd has under others.
var apiNames = map[string]string{
	Nodes: "nodes", Services: "services", Endpoints: "endpoints",
	"controllers": "replicationcontrollers", "ingress": "ingresses",
}

// String names an object as kubectl would take it, such as "pods default/web".
func (o *Object) String() string {
	resource, namespace, name := o.Split()
	if known := apiNames[resource]; known != "" {
		resource = known
	} else if group, plural, custom := strings.Cut(resource, "/"); custom {
		resource = plural + "." + group
	}
	return resource + " " + strings.TrimPrefix(namespace+"/"+name, "/")
}

// Encrypted reports whether only an API server can read the object.
func (o *Object) Encrypted() bool { return bytes.HasPrefix(o.Value, []byte("k8s:enc:")) }

// Meta is empty for an object that is encrypted.
func (o *Object) Meta() *metav1.ObjectMeta {
	if o.meta != nil {
		return o.meta
	}
	var partial metav1.PartialObjectMetadata
	var envelope runtime.Unknown
	// Every kind has its metadata as the first field, so the others need not be known.
	if body, ok := bytes.CutPrefix(o.Value, protobufMagic); !ok {
		_ = json.Unmarshal(o.Value, &partial)
	} else if envelope.Unmarshal(body) == nil {
		_ = partial.Unmarshal(envelope.Raw)
	}
	o.meta = &partial.ObjectMeta
	return o.meta
}

// Decode returns a new copy of one of Kubernetes' own kinds, or nil.
func (o *Object) Decode() runtime.Object {
	decoded, kind, err := scheme.Codecs.UniversalDeserializer().Decode(o.Value, nil, nil)
	if err != nil {
		return nil
	}
	decoded.GetObjectKind().SetGroupVersionKind(*kind)
	return decoded
}

// As is Decode for a known type. It takes a nil object too.
func As[T runtime.Object](o *Object) (typed T) {
	if o != nil {
		typed, _ = o.Decode().(T)
	}
	return typed
}

// Set is objects by their keys.
type Set map[string]*Object

// Sorted returns the objects in the order of their keys.
func (s Set) Sorted() []*Object {
	return slices.SortedFunc(maps.Values(s), byKey)
}

func byKey(a, b *Object) int { return strings.Compare(a.Key, b.Key) }

// Of returns the objects of one resource, in the order of their keys.
func (s Set) Of(resource string) []*Object {
	var found []*Object
	start := resource + "/"
	for key, o := range s {
		if strings.HasPrefix(key, start) {
			found = append(found, o)
		}
	}
	slices.SortFunc(found, byKey)
	return found
}
