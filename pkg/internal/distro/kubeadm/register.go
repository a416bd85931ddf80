package kubeadm

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/kubeadm/render"
	"github.com/kindlike/kindlike/pkg/internal/kube"
)

// register makes a member's Node, or completes the one that its kubelet has made.
func (in *installer) register(ctx context.Context, api *kube.Client, member distro.Member) error {
	desired := in.of(member).Registration
	spec := corev1apply.NodeSpec()
	if !in.Bootstrapping {
		spec.WithUnschedulable(true)
	}
	if desired.ProviderID != "" {
		spec.WithProviderID(desired.ProviderID)
	}
	ranges := in.rendered.Network.RangesOf(member)
	if ranges != nil {
		spec.WithPodCIDR(ranges[0]).WithPodCIDRs(ranges...)
	}
	for _, taint := range desired.Taints {
		spec.WithTaints(corev1apply.Taint().WithKey(taint.Key).WithValue(taint.Value).WithEffect(taint.Effect))
	}
	if err := kube.Retry(ctx, func() error {
		if member.ControlPlane() {
			_, err := api.Nodes().Create(ctx, placeholderNode(desired, ranges, !in.Bootstrapping), metav1.CreateOptions{})
			if !apierrors.IsAlreadyExists(err) {
				return err
			}
		}
		object := corev1apply.Node(desired.Name).WithLabels(desired.Labels).WithAnnotations(desired.Annotations)
		_, err := api.Nodes().Apply(ctx, object.WithSpec(spec), kube.ApplyOptions)
		return err
	}); err != nil {
		return fmt.Errorf("registering %s: %w", desired.Name, err)
	}
	return nil
}

// placeholderNode has resources until its kubelet reports the real ones. A kubelet measures static pods
// against its Node, and one that it turns away for lack of room is never tried again.
func placeholderNode(desired render.Registration, ranges []string, cordoned bool) *corev1.Node {
	room := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("16"), corev1.ResourceMemory: resource.MustParse("64Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("64Gi"), corev1.ResourcePods: resource.MustParse("110"),
	}
	object := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: desired.Name, Labels: desired.Labels, Annotations: desired.Annotations},
		Spec: corev1.NodeSpec{
			ProviderID: desired.ProviderID, PodCIDRs: ranges, Taints: desired.Taints, Unschedulable: cordoned,
		},
		Status: corev1.NodeStatus{Capacity: room, Allocatable: room, Conditions: []corev1.NodeCondition{{
			Type: corev1.NodeReady, Status: corev1.ConditionFalse,
			Reason: "KubeletNotStarted", Message: "its kubelet has not reported",
		}}},
	}
	if ranges != nil {
		object.Spec.PodCIDR = ranges[0]
	}
	return object
}
