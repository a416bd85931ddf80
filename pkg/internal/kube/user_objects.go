package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kindlike/kindlike/pkg/internal/retry"
)

// ApplyUsers creates or updates an object of any kind. It keeps trying for as long as a webhook does not
// answer, and after any other refusal for patience, in which a new kind or ServiceAccount can appear.
func (c *Client) ApplyUsers(ctx context.Context, object *unstructured.Unstructured, patience time.Duration) error {
	since := time.Now()
	return Retry(ctx, func() error {
		err := c.applyUsers(ctx, object)
		switch {
		case err == nil || ctx.Err() != nil || retry.IsCredentials(err):
		case strings.Contains(err.Error(), "failed calling webhook"):
			since = time.Now()
		// The second is how the server says that a field is unknown.
		case time.Since(since) > patience || strings.Contains(err.Error(), "failed to create typed patch object"):
			return Permanent(err)
		// The user's own policies may go by objects that were applied a moment ago.
		case apierrors.IsForbidden(err):
			return retry.Transient(err)
		}
		return err
	})
}

func (c *Client) applyUsers(ctx context.Context, object *unstructured.Unstructured) error {
	kind, root := object.GroupVersionKind(), "/apis"
	if kind.Group == "" {
		root = "/api"
	}
	var served metav1.APIResourceList
	listing, err := c.get(ctx, path.Join(root, kind.Group, kind.Version))
	if err == nil {
		err = json.Unmarshal(listing, &served)
	}
	if IgnoreMissing(err) != nil {
		return err
	}
	for _, resource := range served.APIResources {
		if resource.Kind != kind.Kind || strings.Contains(resource.Name, "/") {
			continue
		}
		var namespace string
		if resource.Namespaced {
			namespace = cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
		}
		object.SetNamespace(namespace)
		// Under our own manager's name, a part of one of our objects would take the rest away.
		options := metav1.ApplyOptions{FieldManager: "kindlike-manifests", Force: true}
		_, err := c.dynamic.Resource(kind.GroupVersion().WithResource(resource.Name)).Namespace(namespace).Apply(ctx, object.GetName(), object, options)
		return err
	}
	return fmt.Errorf("the cluster has no kind %s in %s; check the spelling, or list its CustomResourceDefinition too", kind.Kind, object.GetAPIVersion())
}
