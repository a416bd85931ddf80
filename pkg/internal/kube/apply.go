package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// ApplyOptions are those of every server-side apply that kindlike makes.
var ApplyOptions = metav1.ApplyOptions{FieldManager: "kindlike", Force: true}

var patchOptions = metav1.PatchOptions{FieldManager: ApplyOptions.FieldManager}

// appearTimeout is how long an object may wait for its kind or its namespace.
const appearTimeout = time.Minute

// ParseManifest reads a stream of YAML or JSON documents. A List stands for its items.
func ParseManifest(manifest []byte) (objects []*unstructured.Unstructured, err error) {
	documents := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifest), 4096)
	for {
		var document json.RawMessage
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err != nil {
			return nil, err
		}
		if len(document) == 0 || string(document) == "null" {
			continue
		}
		decoded, _, err := unstructured.UnstructuredJSONScheme.Decode(document, nil, nil)
		if err != nil {
			return nil, err
		}
		objects, err = appendItems(objects, decoded)
		if err != nil {
			return nil, err
		}
	}
}

// appendItems appends an object, or all that a List holds.
func appendItems(objects []*unstructured.Unstructured, decoded runtime.Object) ([]*unstructured.Unstructured, error) {
	object, single := decoded.(*unstructured.Unstructured)
	if single && !object.IsList() {
		if object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "" {
			return nil, fmt.Errorf("object %d needs apiVersion, kind and metadata.name; add what is missing", len(objects)+1)
		}
		return append(objects, object), nil
	}
	err := decoded.(runtime.Unstructured).EachListItem(func(item runtime.Object) (err error) {
		objects, err = appendItems(objects, item)
		return err
	})
	return objects, err
}

// Apply creates or updates objects of any kind, in order. Like kubectl, it drops the namespace of one that is
// cluster-scoped, and puts one that lacks its namespace in "default".
func (c *Client) Apply(ctx context.Context, objects []*unstructured.Unstructured) error {
	return c.applyAll(ctx, objects, ApplyOptions)
}

func (c *Client) applyAll(ctx context.Context, objects []*unstructured.Unstructured, opts metav1.ApplyOptions) error {
	for _, object := range objects {
		since := time.Now()
		err := Retry(ctx, func() error {
			err := c.applyObject(ctx, object, opts)
			// Only an apply that is not forced can conflict with another manager.
			if apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict) {
				return nil
			}
			missing := apierrors.IsNotFound(err) || errors.Is(err, errNoKind)
			if !missing {
				since = time.Now()
			}
			if hasUnknownField(err) || time.Since(since) > appearTimeout {
				return retry.Permanent(err)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

// ApplyUserObject creates or updates an object of any kind. It keeps trying for as long as a webhook does not
// answer, and after any other error until timeout, in which a new kind or ServiceAccount can appear.
func (c *Client) ApplyUserObject(ctx context.Context, object *unstructured.Unstructured, timeout time.Duration) error {
	// Under our own manager's name, a part of one of our objects would take the rest away.
	options := metav1.ApplyOptions{FieldManager: "kindlike-manifests", Force: true}
	since := time.Now()
	return Retry(ctx, func() error {
		err := c.applyObject(ctx, object, options)
		switch {
		case err == nil || ctx.Err() != nil || retry.IsCredentials(err):
		case strings.Contains(err.Error(), "failed calling webhook"):
			since = time.Now()
		case time.Since(since) > timeout || hasUnknownField(err):
			return retry.Permanent(err)
		// The user's own policies may go by objects that were applied a moment ago.
		case apierrors.IsForbidden(err):
			return retry.Transient(err)
		}
		return err
	})
}

// applyObject tries once.
func (c *Client) applyObject(ctx context.Context, object *unstructured.Unstructured, opts metav1.ApplyOptions) error {
	collection, namespace, err := c.collectionOf(ctx, object)
	if err != nil {
		return err
	}
	object = object.DeepCopy()
	object.SetNamespace(namespace)
	_, err = collection.Apply(ctx, object.GetName(), object, opts)
	return err
}

// hasUnknownField goes by the server's message, because its status code is that of an internal error.
func hasUnknownField(err error) bool {
	return err != nil && strings.Contains(err.Error(), "failed to create typed patch object")
}

// RequestCPU sets a CPU request on the container that has the name of its DaemonSet.
func (c *Client) RequestCPU(ctx context.Context, namespace, name, amount string) error {
	const template = `{"spec":{"template":{"spec":{"containers":[{"name":%q,"resources":{"requests":{"cpu":%q}}}]}}}}`
	return c.patchDaemonSet(ctx, namespace, name, fmt.Appendf(nil, template, name, amount))
}

// patchDaemonSet does nothing if there is none.
func (c *Client) patchDaemonSet(ctx context.Context, namespace, name string, change []byte) error {
	daemonSets := c.dynamic.Resource(appsv1.SchemeGroupVersion.WithResource("daemonsets")).Namespace(namespace)
	return Retry(ctx, func() error {
		_, err := daemonSets.Patch(ctx, name, types.StrategicMergePatchType, change, patchOptions)
		return IgnoreMissing(err)
	})
}

// Replicas returns how many pods a Deployment asks for. One that is not there asks for none.
func (c *Client) Replicas(ctx context.Context, namespace, name string) (int64, error) {
	deployments := c.dynamic.Resource(appsv1.SchemeGroupVersion.WithResource("deployments")).Namespace(namespace)
	deployment, err := deployments.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return 0, IgnoreMissing(err)
	}
	replicas, _, err := unstructured.NestedInt64(deployment.Object, "spec", "replicas")
	return replicas, err
}

// DeleteClusterObject deletes an object that has no namespace, if it and its kind are there.
func (c *Client) DeleteClusterObject(ctx context.Context, resource schema.GroupVersionResource, name string) error {
	return Retry(ctx, func() error {
		return IgnoreMissing(c.dynamic.Resource(resource).Delete(ctx, name, metav1.DeleteOptions{}))
	})
}
