package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	appsv1apply "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
)

// ApplyOptions are those of every server-side apply that kindlike makes.
var ApplyOptions = metav1.ApplyOptions{FieldManager: "kindlike", Force: true}

// ParseManifest reads a stream of YAML documents.
func ParseManifest(manifest []byte) (objects []*unstructured.Unstructured, err error) {
	for documents := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)); ; {
		object := &unstructured.Unstructured{}
		if err := documents.Decode(&object.Object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if len(object.Object) > 0 {
			objects = append(objects, object)
		}
	}
}

// Apply creates or updates objects of built-in kinds, in order.
func (c *Client) Apply(ctx context.Context, objects []*unstructured.Unstructured) error {
	for _, object := range objects {
		// Built-in kinds have regular plurals, which saves asking the server for them.
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		err := Retry(ctx, func() error {
			_, err := c.dynamic.Resource(resource).Namespace(object.GetNamespace()).Apply(ctx, object.GetName(), object, ApplyOptions)
			return err
		})
		if err != nil {
			return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

// RequestCPU gives the container of a DaemonSet, which has the same name, a request.
func (c *Client) RequestCPU(ctx context.Context, namespace, name, amount string) error {
	needs := corev1apply.ResourceRequirements().WithRequests(corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)})
	pod := corev1apply.PodSpec().WithContainers(corev1apply.Container().WithName(name).WithResources(needs))
	change, err := json.Marshal(appsv1apply.DaemonSet(name, namespace).WithSpec(appsv1apply.DaemonSetSpec().WithTemplate(corev1apply.PodTemplateSpec().WithSpec(pod))))
	if err != nil {
		return err
	}
	return Retry(ctx, func() error {
		_, err := c.dynamic.Resource(appsv1.SchemeGroupVersion.WithResource("daemonsets")).Namespace(namespace).
			Patch(ctx, name, types.StrategicMergePatchType, change, metav1.PatchOptions{FieldManager: ApplyOptions.FieldManager})
		return err
	})
}

// Replicas returns how many pods a Deployment asks for. One that is not there asks for none.
func (c *Client) Replicas(ctx context.Context, namespace, name string) (int64, error) {
	deployment, err := c.dynamic.Resource(appsv1.SchemeGroupVersion.WithResource("deployments")).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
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
