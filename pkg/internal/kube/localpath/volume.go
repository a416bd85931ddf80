// Package localpath keeps the data of node-local PersistentVolumes when nodes leave or change.
// Those of the default StorageClass are directories, which it moves to a node where their pods can run.
package localpath

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
)

const (
	provisioner = "rancher.io/local-path"
	// nodeAnnotation is where the provisioner looks when it deletes a volume.
	nodeAnnotation = "local.path.provisioner/selected-node"
	// selectedNodeAnnotation is the scheduler's, on a claim.
	selectedNodeAnnotation = "volume.kubernetes.io/selected-node"
)

// Volume is a PersistentVolume and what uses it.
type Volume struct {
	*corev1.PersistentVolume
	// Pods use its claim. Where none does now, they are those that a workload would make, with no node.
	Pods []*corev1.Pod
}

// String names a volume as its user knows it.
func (v *Volume) String() string { return describe(v.PersistentVolume) }

func describe(volume *corev1.PersistentVolume) string {
	if claim := volume.Spec.ClaimRef; claim != nil {
		return claim.Namespace + "/" + claim.Name
	}
	return volume.Name
}

// pinned reports whether a volume has a node affinity.
func (v *Volume) pinned() bool {
	return v.Spec.NodeAffinity != nil && v.Spec.NodeAffinity.Required != nil
}

// admits reports whether a volume's node affinity allows a node.
func (v *Volume) admits(n *corev1.Node) bool {
	if !v.pinned() {
		return true
	}
	// As for the scheduler, an error is no match.
	matches, _ := schedulinghelpers.MatchNodeSelectorTerms(n, v.Spec.NodeAffinity.Required)
	return matches
}

// podsOn returns those of a volume's pods that are bound to a node.
func (v *Volume) podsOn(name string) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(v.Pods), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != name })
}

// placeOf points at the name of a volume's node. It is nil for any volume that the provisioner did not make.
func placeOf(volume *corev1.PersistentVolume) *string {
	affinity := volume.Spec.NodeAffinity
	provisioned := volume.Annotations["pv.kubernetes.io/provisioned-by"] == provisioner
	if !provisioned || directoryOf(volume) == "" || affinity == nil || affinity.Required == nil {
		return nil
	}
	for _, term := range affinity.Required.NodeSelectorTerms {
		for _, requirement := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			byName := requirement.Key == corev1.LabelHostname || requirement.Key == metav1.ObjectNameField
			if byName && len(requirement.Values) == 1 {
				return &requirement.Values[0]
			}
		}
	}
	return nil
}

// directoryOf is "" for a volume that is no directory on a node.
func directoryOf(volume *corev1.PersistentVolume) string {
	switch {
	case volume.Spec.HostPath != nil:
		return path.Clean(volume.Spec.HostPath.Path)
	case volume.Spec.Local != nil:
		return path.Clean(volume.Spec.Local.Path)
	}
	return ""
}

func inNamespaceOf(pod *corev1.Pod, claim *corev1.ObjectReference) bool {
	return claim != nil && pod.Namespace == claim.Namespace
}

// uses reports whether a pod mounts a claim.
func uses(pod *corev1.Pod, claim *corev1.ObjectReference) bool {
	return inNamespaceOf(pod, claim) && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
	})
}

// ephemeral reports whether a volume is made for one pod, and deleted with it.
func ephemeral(pod *corev1.Pod, claim *corev1.ObjectReference) bool {
	return inNamespaceOf(pod, claim) && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Ephemeral != nil && pod.Name+"-"+v.Name == claim.Name
	})
}

// GivenUp is true of a volume whose claim is deleted, and whose data is to go with that.
func GivenUp(volume *corev1.PersistentVolume) bool {
	released := volume.Status.Phase == corev1.VolumeReleased || volume.Status.Phase == corev1.VolumeFailed
	return released && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}
