package localpath

import (
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// This file has those of the scheduler's filters that follow from labels and taints.

// nodeSuits reports whether a pod's selector, node affinity and tolerations allow a node with these taints.
func nodeSuits(pod *corev1.Pod, n *corev1.Node, taints []corev1.Taint) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(n) // As for the scheduler, an error is no match.
	tolerations := pod.Spec.Tolerations
	_, repelled := schedulinghelpers.FindMatchingUntoleratedTaint(logr.Discard(), taints, tolerations, lasting, true)
	return matches && !repelled
}

// lasting is true of the taints that keep pods away, other than those that only report a node's condition.
func lasting(taint *corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/")
}

// neighbour is a pod, and the node that it is or will be on.
type neighbour struct {
	pod  *corev1.Pod
	node *corev1.Node
}

// podAffinityAllows reports whether the required pod affinities and anti-affinities allow a pod on a node.
func podAffinityAllows(pod *corev1.Pod, n *corev1.Node, neighbours []neighbour) bool {
	for _, other := range neighbours {
		if repels(pod, other.pod, n, other.node) || repels(other.pod, pod, n, other.node) {
			return false
		}
	}
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAffinity == nil {
		return true
	}
	for _, term := range pod.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		var anywhere, near bool
		for _, other := range neighbours {
			if selects(term, pod, other.pod) {
				anywhere = true
				near = near || sameDomain(term.TopologyKey, n, other.node)
			}
		}
		// With no such pod on any node that stays, one node is as good as another.
		if anywhere && !near {
			return false
		}
	}
	return true
}

func repels(pod, other *corev1.Pod, a, b *corev1.Node) bool {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return false
	}
	terms := pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		return sameDomain(term.TopologyKey, a, b) && selects(term, pod, other)
	})
}

func sameDomain(key string, a, b *corev1.Node) bool {
	value, labelled := a.Labels[key]
	other, alsoLabelled := b.Labels[key]
	return labelled && alsoLabelled && value == other
}

// selects reports whether a term of owner's means a pod. A namespace selector is taken to select all.
func selects(term corev1.PodAffinityTerm, owner, pod *corev1.Pod) bool {
	inOwn := len(term.Namespaces) == 0 && pod.Namespace == owner.Namespace
	if term.NamespaceSelector == nil && !inOwn && !slices.Contains(term.Namespaces, pod.Namespace) {
		return false
	}
	selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
	return err == nil && selector.Matches(labels.Set(pod.Labels))
}

// replaceable reports whether a controller would make a pod again on another node.
func replaceable(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Kind != "DaemonSet" && owner.Kind != "Node"
}
