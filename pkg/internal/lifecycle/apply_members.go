package lifecycle

import (
	"context"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
)

// updateMembers gives the members that stay the config's settings, and then its version. Nodes that join get both.
// The settings come first, so that one which the new version has dropped can be removed in the same command.
func (a *apply) updateMembers(ctx context.Context) error {
	if a.Config == nil {
		return nil
	}
	staying := a.observed.Select(func(n *observe.Node) bool {
		return n.Joined() && !slices.Contains(a.change.Clear, n.Name())
	})
	r := &reconfigure{Cluster: a.Cluster, desired: a.change.Target, nodes: staying}
	u := a.neededUpgrade(staying)
	var checks, changes []phase
	if a.change.Reconfigure {
		checks, changes = append(checks, r.prepare), append(changes, r.execute)
	}
	if u != nil {
		// The upgrade is rendered again with the new settings.
		checks, changes = append(checks, u.checkMembers, u.prepare), append(changes, u.render, u.execute)
	}
	generation := a.records.Generation
	if err := inOrder(ctx, slices.Concat(checks, changes)...); err != nil {
		return err
	}
	a.result.Reconfigured = len(a.Preview.Settings) > 0
	if u != nil {
		a.result.Upgraded = u.result
	}
	if a.records.Generation == generation {
		return nil
	}
	a.RestartClock()
	return a.plan(ctx)
}

// neededUpgrade returns nil if the cluster has the config's version, and no upgrade is left to finish.
func (a *apply) neededUpgrade(nodes []*observe.Node) *upgrade {
	u := &upgrade{Cluster: a.Cluster, UpgradeOptions: a.ApplyOptions.Upgrade, nodes: nodes}
	u.DistroBinary, u.DistroImages = a.Config.DistroBinary, a.Config.DistroImages
	has, _ := kubeversion.Parse(a.records.KubernetesVersion) // The record has been rendered before.
	begun := a.records.Upgrade
	switch {
	case u.Version.Minor == 0 && begun.Unfinished():
		u.Version, _ = kubeversion.Parse(begun.Version) // We wrote it.
		u.Nodes, u.DistroBinary, u.DistroImages = begun.Pending, "", ""
	case u.Version.Minor == 0 || (u.Version.Matches(has) && (begun == nil || begun.Version != has.String()) && !begun.Unfinished()):
		return nil
	}
	if a.DryRun && slices.ContainsFunc(nodes, func(n *observe.Node) bool { return n.WouldStart }) {
		a.warn("the upgrade to " + u.Version.String() + " can be planned only while the cluster runs")
		return nil
	}
	return u
}
