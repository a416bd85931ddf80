package planner

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// NodeEdit is a change to a node's labels and taints. Those that others put there are left alone.
type NodeEdit struct {
	Old, New record.LabelsAndTaints
	// Restore also puts back those of ours that were taken away or changed by hand.
	Restore bool
}

// Needed reports whether the edit changes anything on a node, or in its record.
func (e NodeEdit) Needed(n *observe.Node) bool {
	if !maps.Equal(e.Old.Labels, e.New.Labels) || !slices.Equal(e.Old.Taints, e.New.Taints) {
		return true
	}
	if n.Object == nil {
		return false
	}
	edited := n.Object.DeepCopy()
	e.Apply(edited)
	sameTaint := func(a, b corev1.Taint) bool { return a.ToString() == b.ToString() }
	return !maps.Equal(edited.Labels, n.Object.Labels) ||
		!slices.EqualFunc(edited.Spec.Taints, n.Object.Spec.Taints, sameTaint)
}

// Apply makes the change in a Node.
func (e NodeEdit) Apply(object *corev1.Node) {
	e.applyLabels(object)
	e.applyTaints(object)
}

func (e NodeEdit) applyLabels(object *corev1.Node) {
	for key := range e.Old.Labels {
		if _, kept := e.New.Labels[key]; !kept {
			delete(object.Labels, key)
		}
	}
	for key, value := range e.New.Labels {
		if old, had := e.Old.Labels[key]; e.Restore || !had || old != value {
			metav1.SetMetaDataLabel(&object.ObjectMeta, key, value)
		}
	}
}

func (e NodeEdit) applyTaints(object *corev1.Node) {
	// A key and an effect make a taint's identity.
	same := func(have corev1.Taint) func(config.Taint) bool {
		return func(t config.Taint) bool { return t.Key == have.Key && t.Effect == string(have.Effect) }
	}
	object.Spec.Taints = slices.DeleteFunc(object.Spec.Taints, func(have corev1.Taint) bool {
		return slices.ContainsFunc(e.Old.Taints, same(have)) && !slices.ContainsFunc(e.New.Taints, same(have))
	})
	for _, taint := range e.New.Taints {
		if !e.Restore && slices.Contains(e.Old.Taints, taint) {
			continue
		}
		if i := slices.IndexFunc(object.Spec.Taints, func(have corev1.Taint) bool { return same(have)(taint) }); i >= 0 {
			object.Spec.Taints[i].Value = taint.Value
		} else {
			added := corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)}
			object.Spec.Taints = append(object.Spec.Taints, added)
		}
	}
}
