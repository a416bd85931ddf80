package kube

import (
	"context"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Workload has the fields by which a Deployment, a StatefulSet or a CronJob says what its pods are like.
type Workload struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Template             corev1.PodTemplateSpec         `json:"template"`
		VolumeClaimTemplates []corev1.PersistentVolumeClaim `json:"volumeClaimTemplates"`
		JobTemplate          *batchv1.JobTemplateSpec       `json:"jobTemplate"`
	} `json:"spec"`
}

// Workloads lists those of all namespaces.
func (c *Client) Workloads(ctx context.Context) (workloads []Workload, err error) {
	for _, resource := range []schema.GroupVersionResource{
		appsv1.SchemeGroupVersion.WithResource("deployments"), appsv1.SchemeGroupVersion.WithResource("statefulsets"),
		batchv1.SchemeGroupVersion.WithResource("cronjobs"),
	} {
		list, err := c.dynamic.Resource(resource).List(ctx, metav1.ListOptions{})
		if IgnoreMissing(err) != nil {
			return nil, err
		}
		for i := 0; err == nil && i < len(list.Items); i++ {
			var workload Workload
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(list.Items[i].Object, &workload); err != nil {
				return nil, err
			}
			workloads = append(workloads, workload)
		}
	}
	return workloads, nil
}

// PodFor returns a pod that the workload would make. Of a StatefulSet that made the claim, it is the claim's own.
func (w Workload) PodFor(claim string) *corev1.Pod {
	template := w.Spec.Template.DeepCopy()
	if w.Spec.JobTemplate != nil {
		template = w.Spec.JobTemplate.Spec.Template.DeepCopy()
	}
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name = w.Metadata.Namespace, w.Metadata.Name
	for _, each := range w.Spec.VolumeClaimTemplates {
		ordinal, found := strings.CutPrefix(claim, each.Name+"-"+w.Metadata.Name+"-")
		if _, err := strconv.Atoi(ordinal); found && err == nil {
			pod.Name += "-" + ordinal
			break
		}
	}
	for _, each := range w.Spec.VolumeClaimTemplates {
		source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: each.Name + "-" + pod.Name}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
	}
	return pod
}
