package lifecycle

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/rewind"
)

func nodeKey(name string) string { return objects.Nodes + "/" + name }

func (p *restorePass) madeUpNodes() []*objects.Object {
	isNotOurs := func(o *objects.Object) bool { return p.nodeNamed(o.Name()) == nil }
	return filter(rewind.MadeUpNodes(p.target, p.live), isNotOurs)
}

// deletedNodes are the Nodes of ours that someone has deleted. A kubelet registers only when it starts.
func (p *restorePass) deletedNodes() (deleted []*objects.Object) {
	for _, n := range p.observed.Nodes {
		if key := nodeKey(n.Recorded.KubernetesName); p.live[key] == nil && p.target[key] != nil {
			deleted = append(deleted, p.target[key])
		}
	}
	return deleted
}

// restoreNode puts back a node's labels, taints and cordon, and then makes the changes that kindlike has made since.
func (p *restorePass) restoreNode(ctx context.Context, n *observe.Node) error {
	name := n.Recorded.KubernetesName
	siblings := filter(p.state.Nodes, func(saved snapshot.Node) bool { return saved.Role == n.Role })
	var own *corev1.Node
	var siblingObjects []*corev1.Node
	edit := planner.NodeEdit{New: n.Recorded.LabelsAndTaints}
	for _, saved := range siblings {
		object := objects.As[*corev1.Node](p.saved[nodeKey(saved.Name)])
		if object == nil {
			continue
		}
		siblingObjects = append(siblingObjects, object)
		if p.nodeNames[saved.Name] == name && (own == nil || saved.Name == name) {
			own, edit.Old = object, saved.LabelsAndTaints
		}
	}
	return p.via().API.EditNode(ctx, name, func(live *corev1.Node) {
		rewind.RestoreNode(live, cmp.Or(own, rewind.AsJoined(live, siblingObjects)))
		edit.Apply(live)
	})
}
