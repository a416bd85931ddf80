package lifecycle

import (
	"context"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// layout is the nodes as they will be after a change, and a way to their disks. Close it before any is started or destroyed.
type layout struct {
	api   *kube.Client
	nodes []*localpath.Node
	// disks are those of stopped nodes, by the node and the directory that holds volumes.
	disks    map[[2]string]node.Node
	releases []func()
}

func (l *layout) close() {
	if l == nil {
		return
	}
	for _, release := range l.releases {
		release()
	}
	l.releases = nil
	clear(l.disks)
}

// finish completes or takes back the moves that have begun. With no layout, none has.
func (l *layout) finish(ctx context.Context) error {
	if l == nil {
		return nil
	}
	return localpath.Finish(ctx, l.api, l.nodes)
}

// layOut takes the fates of the nodes that do not stay.
func (o *Operation) layOut(ctx context.Context, api *kube.Client, c *changing, fates map[string]localpath.Fate) (*layout, error) {
	var objects []corev1.Node
	if err := kube.Retry(ctx, func() error {
		list, err := api.Nodes().List(ctx, metav1.ListOptions{})
		if err == nil {
			objects = list.Items
		}
		return err
	}); err != nil {
		return nil, err
	}
	l, wanted := &layout{api: api, disks: map[[2]string]node.Node{}}, map[string]record.LabelsAndTaints{}
	for i, outcome := range c.outcome.Nodes {
		listed := c.Target.Nodes[i]
		if n := o.observed.Node(listed.Name); n != nil && fates[listed.Name] == localpath.Stays {
			wanted[listed.Name] = outcome.LabelsAndTaints
			continue
		}
		l.nodes = append(l.nodes, &localpath.Node{
			Name: listed.Name, Fate: localpath.Joins, Object: foreseenNode(outcome.KubernetesName, outcome.LabelsAndTaints, objects), Mounts: listed.ExtraMounts,
		})
	}
	var existing []*localpath.Node
	for _, n := range o.observed.Nodes {
		object := foreseenNode(n.Recorded.KubernetesName, n.Recorded.LabelsAndTaints, objects)
		i := slices.IndexFunc(objects, func(object corev1.Node) bool { return object.Name == n.Recorded.KubernetesName })
		if i >= 0 {
			object = &objects[i]
		}
		marks, changes := wanted[n.Name()]
		if !changes {
			marks = n.Recorded.LabelsAndTaints
		}
		planner.NodeEdit{Old: n.Recorded.LabelsAndTaints, New: marks}.Apply(object)
		adopted := slices.Contains(c.Adopt, n.Name())
		object.Spec.Unschedulable = object.Spec.Unschedulable && !adopted
		existing = append(existing, &localpath.Node{
			Name: n.Name(), Fate: fates[n.Name()], Object: object, OwnTaints: foreseenNode("", marks, nil).Spec.Taints,
			Mounts: n.Recorded.Config.ExtraMounts, Open: l.opener(n),
			Down: !n.Running || n.Fault != "", Closed: n.Gone || i < 0 || (!o.isMember(n) && !adopted),
		})
	}
	l.nodes = append(existing, l.nodes...)
	return l, nil
}

// layOutStage is for the nodes that leave now. Those that are yet to join only tell which volumes they will find on their mounts.
func (o *Operation) layOutStage(ctx context.Context, api *kube.Client, c *changing, leaving []string) (*layout, error) {
	fates := map[string]localpath.Fate{}
	for _, name := range c.Remove {
		fates[name] = localpath.LeavesLater
	}
	for _, name := range leaving {
		fates[name] = localpath.Leaves
	}
	l, err := o.layOut(ctx, api, c, fates)
	for i := 0; err == nil && i < len(l.nodes); i++ {
		l.nodes[i].Closed = l.nodes[i].Closed || l.nodes[i].Fate == localpath.Joins
	}
	return l, err
}

// foreseenNode stands in for a Node that is not there. It is taken to be of the same platform as the others.
func foreseenNode(name string, marks record.LabelsAndTaints, others []corev1.Node) *corev1.Node {
	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}}
	if len(others) > 0 {
		maps.Copy(object.Labels, others[0].Labels)
		maps.DeleteFunc(object.Labels, func(key, _ string) bool { return key != corev1.LabelOSStable && key != corev1.LabelArchStable })
	}
	object.Labels[corev1.LabelHostname] = name
	planner.NodeEdit{New: marks}.Apply(object)
	return object
}

// opener reads a stopped node where it lies. Volumes in one directory share a way to it.
func (l *layout) opener(n *observe.Node) func(context.Context, string) (node.Node, error) {
	return func(ctx context.Context, dir string) (node.Node, error) {
		key := [2]string{n.Name(), path.Dir(dir)}
		switch {
		case n.Gone:
			return nil, localpath.ErrGone
		case n.Problem != nil:
			return nil, n.Problem
		case n.Running && !n.WouldStart:
			return n.Node, nil
		case l.disks[key] == nil:
			disk, release, err := n.OpenDisk(ctx, []string{dir})
			if err != nil {
				return nil, err
			}
			l.disks[key], l.releases = disk, append(l.releases, release)
		}
		return l.disks[key], nil
	}
}
