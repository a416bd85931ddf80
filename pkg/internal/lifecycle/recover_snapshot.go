package lifecycle

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/rewind"
)

// This file has the steps of a recovery in which a snapshot's objects take the place of etcd's data.

func (r *recovery) readSnapshot(ctx context.Context) error {
	if r.Snapshot == nil {
		return nil
	}
	r.reset = &reset{Cluster: r.Cluster, ResetOptions: ResetOptions{Snapshot: r.Snapshot}, holders: r.survivors}
	if r.reset.isClone() {
		return fmt.Errorf("the snapshot %q is of another cluster; give one of this cluster, "+
			"or create a cluster from it with --from-snapshot", r.Snapshot.Name)
	}
	r.result.SnapshotTaken = r.Snapshot.Created
	return inOrder(ctx, r.reset.loadBaseline, r.reset.chooseTarget)
}

// clearNode keeps the snapshot's pods from sharing their volumes with those that it does not know.
// They must also wait for a new CNI config, since a node that has joined since gets another pod CIDR.
func (r *recovery) clearNode(ctx context.Context, n *observe.Node) error {
	if _, err := (power{r.Cluster}).stopPods(ctx, n); err != nil {
		return err
	}
	_, err := removeFileScript.Run(ctx, n, nodefiles.CNIConfigPath)
	return err
}

var removeFileScript = node.ShellScript{Name: "file-remove", Source: `rm -f -- "$1"`}

// writeSnapshot restarts the control plane afterwards, since it has begun to hand out addresses in an empty cluster.
func (r *recovery) writeSnapshot(ctx context.Context) error {
	live, err := r.readObjects(ctx)
	if err != nil {
		return err
	}
	pass := &restorePass{reset: r.reset, rewind: rewind.Rewind{Target: r.reset.target}}
	change, err := pass.rewind.First(live)
	if err != nil {
		return err
	}
	isGone := func(o *objects.Object) bool { return o.Resource() == objects.Nodes && r.nodeNamed(o.Name()) == nil }
	change.Put = append(slices.DeleteFunc(rewind.Unreset(r.reset.target, live), isGone), change.Put...)
	if err := pass.write(ctx, change, true); err != nil {
		return err
	}
	if err := r.recoverer(r.from).StopEtcd(ctx); err != nil {
		return err
	}
	if err := (power{r.Cluster}).kubelet(r.from).Start(ctx); err != nil {
		return err
	}
	return r.from.API.AwaitReady(ctx)
}

// markNode gives a Node the role, the labels and the taints that it has got since the snapshot.
func (r *recovery) markNode(ctx context.Context, n *observe.Node) error {
	name := n.Recorded.KubernetesName
	err := kube.Retry(ctx, func() error {
		_, err := r.from.API.Nodes().Get(ctx, name, metav1.GetOptions{})
		return err
	})
	if err != nil {
		return err
	}
	return r.from.API.EditNode(ctx, name, func(object *corev1.Node) {
		if n.ControlPlane() && !metav1.HasLabel(object.ObjectMeta, distro.ControlPlaneRole) {
			metav1.SetMetaDataLabel(&object.ObjectMeta, distro.ControlPlaneRole, "")
		}
		planner.NodeEdit{New: n.Recorded.LabelsAndTaints}.Apply(object)
	})
}
