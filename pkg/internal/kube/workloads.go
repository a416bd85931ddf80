package kube

import (
	"context"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	for _, resource := range []string{"apps/v1/deployments", "apps/v1/statefulsets", "batch/v1/cronjobs"} {
		list, err := getJSON[struct{ Items []Workload }](ctx, c, "/apis/"+resource)
		if err != nil {
			return nil, err
		}
		workloads = append(workloads, list.Items...)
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
		var volume corev1.Volume
		volume.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: each.Name + "-" + pod.Name}
		pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
	}
	return pod
}
