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

// layout is the nodes as they will be after a change, and a way to their disks.
// Close it before any is started or destroyed.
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
func (v *volumes) layOut(ctx context.Context, api *kube.Client, fates map[string]localpath.Fate) (*layout, error) {
	var objects *corev1.NodeList
	err := kube.Retry(ctx, func() (err error) {
		objects, err = api.Nodes().List(ctx, metav1.ListOptions{})
		return err
	})
	if err != nil {
		return nil, err
	}
	var joining []*localpath.Node
	desired := map[string]record.LabelsAndTaints{}
	for i, rendered := range v.rendered.Nodes {
		listed := v.change.Target.Nodes[i]
		if v.observed.Node(listed.Name) != nil && fates[listed.Name] == localpath.Stays {
			desired[listed.Name] = rendered.LabelsAndTaints
			continue
		}
		joining = append(joining, &localpath.Node{
			Name: listed.Name, Fate: localpath.Joins, Mounts: listed.ExtraMounts,
			Object: standInNode(rendered.KubernetesName, rendered.LabelsAndTaints, objects.Items),
		})
	}
	l := &layout{api: api, disks: map[[2]string]node.Node{}}
	for _, n := range v.observed.Nodes {
		given, changes := desired[n.Name()]
		if !changes {
			given = n.Recorded.LabelsAndTaints
		}
		existing := v.existingNode(n, given, objects.Items)
		existing.Fate = fates[n.Name()]
		existing.Open = l.opener(n)
		l.nodes = append(l.nodes, existing)
	}
	l.nodes = append(l.nodes, joining...)
	return l, nil
}

// existingNode is a node as it will be with the labels and taints that it is given.
func (v *volumes) existingNode(n *observe.Node, given record.LabelsAndTaints, objects []corev1.Node) *localpath.Node {
	object := standInNode(n.Recorded.KubernetesName, n.Recorded.LabelsAndTaints, objects)
	i := slices.IndexFunc(objects, func(object corev1.Node) bool { return object.Name == n.Recorded.KubernetesName })
	if i >= 0 {
		object = &objects[i]
	}
	planner.NodeEdit{Old: n.Recorded.LabelsAndTaints, New: given}.Apply(object)
	adopted := slices.Contains(v.change.Adopt, n.Name())
	object.Spec.Unschedulable = object.Spec.Unschedulable && !adopted
	return &localpath.Node{
		Name: n.Name(), Object: object, OwnTaints: standInNode("", given, nil).Spec.Taints,
		Mounts: n.Recorded.Config.ExtraMounts,
		Down:   !n.Up(), Closed: n.Gone || i < 0 || (!v.records.isMember(n) && !adopted),
	}
}

// layOutStage is for the nodes that leave now.
// Those that are yet to join only tell which volumes they will find on their mounts.
func (v *volumes) layOutStage(ctx context.Context, api *kube.Client, leaving []string) (*layout, error) {
	fates := map[string]localpath.Fate{}
	for _, name := range v.change.Remove {
		fates[name] = localpath.LeavesLater
	}
	for _, name := range leaving {
		fates[name] = localpath.Leaves
	}
	l, err := v.layOut(ctx, api, fates)
	if err != nil {
		return nil, err
	}
	for _, n := range l.nodes {
		n.Closed = n.Closed || n.Fate == localpath.Joins
	}
	return l, nil
}

// standInNode is for a Node that is not there. It is taken to be of the same platform as the others.
func standInNode(name string, given record.LabelsAndTaints, others []corev1.Node) *corev1.Node {
	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}}
	if len(others) > 0 {
		maps.Copy(object.Labels, others[0].Labels)
		maps.DeleteFunc(object.Labels, func(key, _ string) bool {
			return key != corev1.LabelOSStable && key != corev1.LabelArchStable
		})
	}
	object.Labels[corev1.LabelHostname] = name
	planner.NodeEdit{New: given}.Apply(object)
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
			l.disks[key] = disk
			l.releases = append(l.releases, release)
		}
		return l.disks[key], nil
	}
}
