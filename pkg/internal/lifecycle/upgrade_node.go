package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// upgradeTurn drains one node, upgrades it, and puts it back in use.
type upgradeTurn struct {
	upgrade *upgrade
	turn
	// touched is set once the node may have any of the new version.
	touched bool
	plan    steps.Plan
}

func (t *upgradeTurn) execute(ctx context.Context) error {
	t.planDrain()
	t.planLeaving(&t.plan)
	t.plan.Then(t.step("Upgrading "+t.node.Name(), t.upgradeNode))
	t.planReturn(&t.plan)
	if t.drains() {
		t.plan.Then(t.step(uncordoning, t.uncordon))
	}
	if t.isLastControlPlane() {
		t.plan.Then(t.step("Upgrading the add-ons", t.finishControlPlanes))
	}
	t.plan.Then(t.step(recording, t.recordDone))
	if err := t.run(ctx, &t.plan); err != nil {
		return t.stop(ctx, err)
	}
	return nil
}

// drains is false of a node that is alone, whose pods would have nowhere to go.
func (t *upgradeTurn) drains() bool { return len(t.upgrade.nodes) > 1 }

// otherControlPlanes counts those that have the version, and those that lack it.
func (t *upgradeTurn) otherControlPlanes() (done, behind int) {
	for _, n := range filter(t.upgrade.nodes, func(n *observe.Node) bool { return n.ControlPlane() && n != t.node }) {
		if t.upgrade.installed[n.Name()].image.Version.Compare(t.upgrade.Version) < 0 {
			behind++
		} else {
			done++
		}
	}
	return done, behind
}

func (t *upgradeTurn) isLastControlPlane() bool {
	_, behind := t.otherControlPlanes()
	return t.node.ControlPlane() && behind == 0
}

// planDrain leaves the pods that no controller would make again, which an eviction would lose.
func (t *upgradeTurn) planDrain() {
	if !t.drains() {
		return
	}
	drain := t.step(draining, func(ctx context.Context) error {
		if err := t.cordon(ctx); err != nil {
			return err
		}
		name := t.node.Recorded.KubernetesName
		return explainDrain(ctx, t.api().Drain(ctx, kube.Drain{Node: name, KubeletRuns: true, KeepBarePods: true}))
	})
	drain.NoDiagnosis = true
	drain.Undo = t.putBack
	t.plan.Then(drain)
}

// cordon records that it was the upgrade's doing, since a node that the user has cordoned stays so.
func (t *upgradeTurn) cordon(ctx context.Context) error {
	if t.node.Object == nil || !t.node.Object.Spec.Unschedulable {
		next := t.records.Record
		next.Upgrade = new(*next.Upgrade)
		next.Upgrade.Cordoned = append(slices.Clip(next.Upgrade.Cordoned), t.node.Name())
		if err := t.records.commit(ctx, next); err != nil {
			return err
		}
	}
	return cordon(t.node, t.via(t.node.Name()), true)(ctx)
}

func (t *upgradeTurn) uncordon(ctx context.Context) error {
	if !slices.Contains(t.records.Upgrade.Cordoned, t.node.Name()) {
		return nil
	}
	return cordon(t.node, t.via(t.node.Name()), false)(ctx)
}

// putBack is for a node that has none of the new version. The cluster is then as after an upgrade of some nodes.
func (t *upgradeTurn) putBack(ctx context.Context) error {
	if t.touched {
		return nil
	}
	if err := t.uncordon(ctx); err != nil {
		return err
	}
	next := t.records.Record
	next.Upgrade = next.Upgrade.Past(next.Upgrade.Pending...)
	isUpgraded := func(has nodeSoftware) bool { return has.image.Version == t.upgrade.Version }
	if !slices.ContainsFunc(slices.Collect(maps.Values(t.upgrade.installed)), isUpgraded) {
		next.Upgrade = nil
	}
	return t.records.commit(ctx, next)
}

func (t *upgradeTurn) upgradeNode(ctx context.Context) error {
	t.touched = true
	if t.node.ControlPlane() {
		// Its components are replaced one after another, and each may wait out a kubelet's back-off.
		t.ExtendClock(3)
		defer t.RestartClock()
	}
	done, _ := t.otherControlPlanes()
	maintainer := t.upgrade.rendered.installer.Maintain(t.node.Name())
	first := t.node.ControlPlane() && done == 0
	if err := maintainer.Upgrade(ctx, first, t.upgrade.fetched[t.node.Name()].Install); err != nil {
		return err
	}
	if err := t.installRenewal(ctx, t.node); err != nil {
		return err
	}
	return kube.Retry(ctx, func() error { return t.checkVersion(ctx) })
}

// checkVersion passes over a build's suffix. A k0s or a k3s that the user has given may have a later patch.
func (t *upgradeTurn) checkVersion(ctx context.Context) error {
	object, err := t.api().Nodes().Get(ctx, t.node.Recorded.KubernetesName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	reported := object.Status.NodeInfo.KubeletVersion
	has, err := version.ParseGeneric(reported)
	if err != nil || has.LessThan(version.MustParseGeneric(t.upgrade.Version.String())) {
		return fmt.Errorf("the kubelet still reports the version %s", reported)
	}
	return nil
}

func (t *upgradeTurn) finishControlPlanes(ctx context.Context) error {
	if err := t.upgrade.rendered.installer.Maintain(t.node.Name()).FinishUpgrade(ctx); err != nil {
		return err
	}
	network, err := t.podNetwork(t.rendered).revised(ctx)
	if err != nil {
		return err
	}
	err = kube.Retry(ctx, func() error {
		err := t.api().CheckRolledOut(ctx, kube.DaemonSets, metav1.NamespaceSystem, "kube-proxy")
		if err != nil || network.rendered.Expected.Caveat() != "" {
			return err
		}
		return t.api().CheckRolledOut(ctx, kube.Deployments, metav1.NamespaceSystem, "coredns")
	})
	if err != nil {
		return err
	}
	return t.followBaseline(ctx)
}

func (t *upgradeTurn) recordDone(ctx context.Context) error {
	next := t.records.Record
	if t.isLastControlPlane() {
		next = t.upgrade.upgraded()
	}
	// A clone must not take the node's image for its version any more.
	entry := *next.Find(t.node.Name())
	entry.Config.Image = ""
	next = next.With(entry)
	next.Upgrade = next.Upgrade.Past(t.node.Name())
	if !next.Upgrade.Unfinished() && len(t.upgrade.result.Behind) == 0 {
		next.Upgrade = nil
	}
	return t.records.commit(ctx, next)
}

// stop leaves a node cordoned that may be half upgraded.
func (t *upgradeTurn) stop(ctx context.Context, cause error) error {
	if err := t.undo(ctx, restoringNodes, &t.plan); err != nil {
		cause = errors.Join(cause, err)
	}
	return fmt.Errorf("%w\nThe upgrade has stopped at node %s. Run the command again to finish it", cause, t.node.Name())
}
