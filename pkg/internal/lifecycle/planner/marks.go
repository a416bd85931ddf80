package planner

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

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

// Needed reports whether the remark changes anything on a node, or in its record.
func (r NodeEdit) Needed(n *observe.Node) bool {
	if !maps.Equal(r.Old.Labels, r.New.Labels) || !slices.Equal(r.Old.Taints, r.New.Taints) {
		return true
	}
	if n.Object == nil {
		return false
	}
	edited := n.Object.DeepCopy()
	r.Apply(edited)
	return !maps.Equal(edited.Labels, n.Object.Labels) || !slices.EqualFunc(edited.Spec.Taints, n.Object.Spec.Taints, func(a, b corev1.Taint) bool {
		return a.ToString() == b.ToString()
	})
}

// Apply makes the change in a Node.
func (r NodeEdit) Apply(object *corev1.Node) {
	for key := range r.Old.Labels {
		if _, kept := r.New.Labels[key]; !kept {
			delete(object.Labels, key)
		}
	}
	for key, value := range r.New.Labels {
		if old, had := r.Old.Labels[key]; r.Restore || !had || old != value {
			if object.Labels == nil {
				object.Labels = map[string]string{}
			}
			object.Labels[key] = value
		}
	}

	// A key and an effect make a taint's identity.
	same := func(have corev1.Taint) func(config.Taint) bool {
		return func(t config.Taint) bool { return t.Key == have.Key && t.Effect == string(have.Effect) }
	}
	object.Spec.Taints = slices.DeleteFunc(object.Spec.Taints, func(have corev1.Taint) bool {
		return slices.ContainsFunc(r.Old.Taints, same(have)) && !slices.ContainsFunc(r.New.Taints, same(have))
	})
	for _, taint := range r.New.Taints {
		if !r.Restore && slices.Contains(r.Old.Taints, taint) {
			continue
		}
		if i := slices.IndexFunc(object.Spec.Taints, func(have corev1.Taint) bool { return same(have)(taint) }); i >= 0 {
			object.Spec.Taints[i].Value = taint.Value
		} else {
			object.Spec.Taints = append(object.Spec.Taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
		}
	}
}
