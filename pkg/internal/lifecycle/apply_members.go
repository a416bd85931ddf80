package lifecycle

import (
	"context"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
)

// update gives the members that stay the config's settings, and then its version. Nodes that join get both.
// The settings come first, so that one which the new version has dropped can be removed in the same command.
type update struct {
	*apply
	// Either is nil if the config does not call for it.
	settings *reconfigure
	upgrade  *upgrade
}

// changeNodes makes every refusal, and asks its question, before the first node restarts.
func (a *apply) changeNodes(ctx context.Context) error {
	a.noteChange()
	if a.Config == nil {
		return a.reconcile(ctx)
	}
	// Nodes that are on their way out would hold the update up, or miss it.
	change := planner.ForUpdate(a.change, a.observed)
	first := change.Clear
	if len(change.Join) == 0 {
		first = change.Leaving()
	}
	u := a.newUpdate(first)
	if err := inOrder(ctx, u.prepareSettings, u.checkHealthy, u.prepareUpgrade); err != nil {
		return err
	}
	if !u.restartsNodes() || len(change.Leaving()) == 0 {
		return inOrder(ctx, u.execute, a.reconcile)
	}
	r := &reconcile{Cluster: a.Cluster, options: a.ApplyOptions, change: change}
	before, after := []phase{r.begin}, []phase{r.finish}
	if len(change.Join) == 0 {
		before, after = []phase{r.execute}, nil
	}
	err := inOrder(ctx, before...)
	a.result.Updated = r.relabelled
	switch {
	case err != nil:
		return err
	case a.DryRun:
		return inOrder(ctx, append([]phase{u.execute}, after...)...)
	}
	a.Confirm = nil
	if err := a.plan(ctx); err != nil {
		return err
	}
	// The health is not checked again, since the pods of the nodes that have gone may still be starting elsewhere.
	u = a.newUpdate(nil)
	return inOrder(ctx, u.prepareSettings, u.prepareUpgrade, u.execute, a.reconcile)
}

func (a *apply) newUpdate(except []string) update {
	nodes := a.observed.Select(func(n *observe.Node) bool { return n.Joined() && !slices.Contains(except, n.Name()) })
	u := update{apply: a, upgrade: a.neededUpgrade(nodes)}
	if a.change.Reconfigure {
		u.settings = &reconfigure{Cluster: a.Cluster, desired: a.change.Target, nodes: nodes}
	}
	return u
}

func (u update) prepareSettings(ctx context.Context) error {
	if u.settings == nil {
		return nil
	}
	return u.settings.prepare(ctx)
}

func (u update) checkHealthy(ctx context.Context) error {
	if u.upgrade == nil {
		return nil
	}
	return u.upgrade.checkHealthy(ctx)
}

func (u update) prepareUpgrade(ctx context.Context) error {
	if u.upgrade == nil {
		return nil
	}
	return u.upgrade.prepare(ctx)
}

func (u update) restartsNodes() bool {
	return (u.settings != nil && len(u.settings.changing()) > 0) || (u.upgrade != nil && len(u.upgrade.order) > 0)
}

func (u update) execute(ctx context.Context) error {
	generation := u.records.Generation
	if u.settings != nil {
		if err := u.settings.execute(ctx); err != nil {
			return err
		}
		u.result.Reconfigured = len(u.Preview.Settings) > 0
	}
	if u.upgrade != nil {
		// The upgrade is rendered again with the new settings.
		if err := inOrder(ctx, u.upgrade.render, u.upgrade.execute); err != nil {
			return err
		}
		u.result.Upgraded = u.upgrade.result
	}
	if u.records.Generation == generation {
		return nil
	}
	u.RestartClock()
	return u.plan(ctx)
}

// neededUpgrade returns nil if the cluster has the config's version, and no upgrade is left to finish.
func (a *apply) neededUpgrade(nodes []*observe.Node) *upgrade {
	u := &upgrade{Cluster: a.Cluster, UpgradeOptions: a.ApplyOptions.Upgrade, nodes: nodes}
	u.DistroBinary, u.DistroImages = a.Config.DistroBinary, a.Config.DistroImages
	has, _ := kubeversion.Parse(a.records.KubernetesVersion) // The record has been rendered before.
	begun := a.records.Upgrade
	someAreBehind := begun.Unfinished() || (begun != nil && begun.Version == has.String())
	switch {
	case u.Version.Minor == 0 && begun.Unfinished():
		u.Version, _ = kubeversion.Parse(begun.Version) // We wrote it.
		u.Nodes, u.DistroBinary, u.DistroImages = begun.Pending, "", ""
	case u.Version.Minor == 0 || (u.Version.Matches(has) && !someAreBehind):
		return nil
	}
	if a.DryRun && slices.ContainsFunc(nodes, func(n *observe.Node) bool { return n.WouldStart }) {
		a.warn("the upgrade to " + u.Version.String() + " can be planned only while the cluster runs")
		return nil
	}
	return u
}
