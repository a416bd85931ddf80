package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// AddonLabel is on the objects and pods of the config's add-ons, and has the add-on's name.
const AddonLabel = "kindlike/addon"

// collectionOf returns the client for an object's kind and namespace. A cluster-scoped kind has the namespace "".
func (c *Client) collectionOf(
	ctx context.Context, object *unstructured.Unstructured,
) (_ dynamic.ResourceInterface, namespace string, err error) {
	kind := object.GroupVersionKind()
	served, err := c.resourceFor(ctx, kind)
	if served.Namespaced {
		namespace = cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
	}
	return c.dynamic.Resource(kind.GroupVersion().WithResource(served.Name)).Namespace(namespace), namespace, err
}

// Lookup returns the cluster's object with the kind and name of another. It is nil if that or its kind is missing.
func (c *Client) Lookup(
	ctx context.Context, like *unstructured.Unstructured,
) (live *unstructured.Unstructured, err error) {
	err = Retry(ctx, func() error {
		collection, _, err := c.collectionOf(ctx, like)
		if err == nil {
			live, err = collection.Get(ctx, like.GetName(), metav1.GetOptions{})
		}
		if errors.Is(err, errNoKind) || apierrors.IsNotFound(err) {
			live, err = nil, nil
		}
		return err
	})
	return live, err
}

// DeleteObject deletes an object that Lookup has returned, if it is still there.
func (c *Client) DeleteObject(ctx context.Context, object *unstructured.Unstructured) error {
	return Retry(ctx, func() error {
		collection, _, err := c.collectionOf(ctx, object)
		if err != nil {
			return err
		}
		return IgnoreMissing(collection.Delete(ctx, object.GetName(), metav1.DeleteOptions{}))
	})
}

// ApplyUnlessEdited is Apply, but passes over an object in which someone else has changed one of the given fields.
func (c *Client) ApplyUnlessEdited(ctx context.Context, objects []*unstructured.Unstructured) error {
	return c.applyAll(ctx, objects, metav1.ApplyOptions{FieldManager: ApplyOptions.FieldManager})
}

// ListNames returns the names of the objects at a path, such as "/apis/metrics.k8s.io/v1beta1/nodes".
func (c *Client) ListNames(ctx context.Context, path string) (names []string, err error) {
	list, err := getJSON[metav1.PartialObjectMetadataList](ctx, c, path)
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names, err
}

// CheckDiscovery fails while kubectl would not find an API. An aggregated one is listed some time after it answers.
func (c *Client) CheckDiscovery(ctx context.Context, api schema.GroupVersion) error {
	const aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
	body, err := c.RESTClient().Get().AbsPath("/apis").SetHeader("Accept", aggregated).MaxRetries(0).DoRaw(ctx)
	var groups apidiscoveryv2.APIGroupDiscoveryList
	if err == nil {
		err = json.Unmarshal(body, &groups)
	}
	if err != nil {
		return err
	}
	for _, group := range groups.Items {
		for _, version := range group.Versions {
			current := version.Freshness != apidiscoveryv2.DiscoveryFreshnessStale
			if current && group.Name == api.Group && version.Version == api.Version {
				return nil
			}
		}
	}
	return fmt.Errorf("the API server does not list %s yet", api)
}
