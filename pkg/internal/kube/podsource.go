package kube

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PodKind is the kind, in lower case, that [Client.PodsOf] takes for a single pod.
const PodKind = "pod"

// PodsOf returns what the pods of a workload such as a "deployment" are like, and their label selector.
// For a single pod, the selector is empty.
func (c *Client) PodsOf(ctx context.Context, namespace, kind, name string) (corev1.PodSpec, string, error) {
	if kind == PodKind {
		pod, err := c.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return corev1.PodSpec{}, "", err
		}
		return pod.Spec, "", nil
	}
	body, err := c.get(ctx, fmt.Sprintf("/apis/apps/v1/namespaces/%s/%ss/%s", namespace, kind, name))
	if err != nil {
		return corev1.PodSpec{}, "", err
	}
	var workload struct {
		Spec struct {
			Selector metav1.LabelSelector   `json:"selector"`
			Template corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	}
	if err := json.Unmarshal(body, &workload); err != nil {
		return corev1.PodSpec{}, "", err
	}
	selector, err := metav1.LabelSelectorAsSelector(&workload.Spec.Selector)
	if err != nil {
		return corev1.PodSpec{}, "", err
	}
	return workload.Spec.Template.Spec, selector.String(), nil
}
