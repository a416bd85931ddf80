package kube

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// A namespace with this label is not held to the Pod Security level that the API server has as its default.
const enforceLabel, privileged = "pod-security.kubernetes.io/enforce", "privileged"

// AllowPrivilegedPods labels a namespace. It patches, so that applying a user's manifest of it keeps the label.
func (c *Client) AllowPrivilegedPods(ctx context.Context, namespace string) error {
	change := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, enforceLabel, privileged)
	err := Retry(ctx, func() error {
		_, err := c.Namespaces().Patch(ctx, namespace, types.MergePatchType, change, patchOptions)
		return err
	})
	if err != nil {
		return fmt.Errorf("labelling the namespace %s: %w", namespace, err)
	}
	return nil
}

// AllowPrivilegedPodsIn labels the Namespaces of a manifest, unless they name a level themselves.
func AllowPrivilegedPodsIn(objects []*unstructured.Unstructured) {
	for _, object := range objects {
		if object.GetKind() == "Namespace" {
			object.SetLabels(labels.Merge(labels.Set{enforceLabel: privileged}, object.GetLabels()))
		}
	}
}
