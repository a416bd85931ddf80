package cluster

import (
	"context"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeconfig"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
)

// ApplyOptions say how to apply a config. Every field may be empty.
type ApplyOptions struct {
	// In a cluster that exists, new nodes that name no image get that of its first control plane.
	// A newer KubernetesVersion upgrades the cluster, as [Manager.Upgrade] does. Source is for that, and for new hosts.
	CreateOptions
	// NoSnapshot is as in [UpgradeOptions].
	NoSnapshot bool
	// Prune removes the nodes that the config does not list.
	Prune bool
	// DiscardVolumes is as in [DeleteNodesOptions]. It also lets a node be replaced whose machine and volumes are gone.
	DiscardVolumes bool
	// Confirm, if set, is called before Prune removes nodes, with what becomes of the volumes. Its error ends the call.
	Confirm func(nodes []string, volumes []PlannedVolume) error
}

// Changes says what [Manager.Apply] did. The lists have the names of nodes.
type Changes struct {
	// Created is set if the cluster was not there, or had never been finished.
	Created bool
	// Restored were put back in use after a removal that was cut off. Updated had their labels or taints changed.
	Started, Restored, Joined, Updated, Removed []string
	AddedAddons, RemovedAddons                  []config.Addon
	// Settings are those that were changed.
	Settings []SettingChange
	// Upgrade has nodes if any were upgraded.
	Upgrade Upgrade
}

// None reports whether the cluster was as the config says already.
func (c Changes) None() bool {
	return len(c.Started)+len(c.Restored)+len(c.Joined)+len(c.Updated)+len(c.Removed)+
		len(c.Settings)+len(c.Upgrade.Nodes)+len(c.AddedAddons)+len(c.RemovedAddons) == 0
}

// Apply creates a cluster if it is absent, and otherwise brings it to the config: it starts
// stopped nodes, changes settings, upgrades Kubernetes, joins missing nodes, finishes what an interrupted call began,
// and updates labels and taints. It loads the images and applies the manifests again.
// A difference in what cannot change, such as a subnet, is an error, and then nothing is changed.
// Settings change on one node at a time, and if one does not come back healthy, all are rolled back.
//
// As with [Manager.Create], success means usable, and makes the cluster the kubeconfig's current context.
func (m *Manager) Apply(ctx context.Context, desired *config.Cluster, options ApplyOptions) (Changes, error) {
	return m.apply(ctx, desired, options, false)
}

func (m *Manager) apply(ctx context.Context, given *config.Cluster, options ApplyOptions, isNew bool) (Changes, error) {
	c, request, release, err := m.applyRequest(ctx, given, options, isNew)
	if err != nil {
		return Changes{}, err
	}
	defer release()
	desired := request.Config
	request.Kubeconfig, err = kubeconfig.Target(options.Kubeconfig)
	if err != nil {
		return Changes{}, err
	}
	if err := kubeconfig.CheckWritable(request.Kubeconfig); err != nil {
		return Changes{}, err
	}
	c.command = "apply"
	if isNew {
		c.command = "create cluster"
	}
	result, plan, err := m.converge(ctx, c, request)
	if err != nil {
		return Changes{}, err
	}
	usesSource := result.Created || result.HasOwnSource || len(result.Upgraded.Nodes)+len(desired.Addons) > 0
	if options.Source != "" && !usesSource && c.backend.Capabilities().NodeImages {
		m.reporter().Notef("Warning: --source has no effect on a cluster that keeps its version; new nodes get its image")
	}
	if options.Ready != nil {
		options.Ready(addressesOf(desired, result.Access, result.Addons.IngressURLs...))
	}
	return Changes{
		Created: result.Created, Started: result.Started, Restored: result.Restored,
		Joined: result.Joined, Updated: result.Updated, Removed: result.Removed,
		Settings: plan.Settings, Upgrade: upgradeOf(result.Upgraded),
		AddedAddons: result.Addons.Added, RemovedAddons: result.Addons.Removed,
	}, nil
}

// applyRequest is for a run and for a dry run. With isNew, a cluster that exists is refused.
func (m *Manager) applyRequest(
	ctx context.Context, given *config.Cluster, options ApplyOptions, isNew bool,
) (c call, r lifecycle.ApplyOptions, release func(), err error) {
	from, err := m.originOf(ctx, given, options.CreateOptions, isNew)
	if err != nil {
		return c, r, nil, err
	}
	r = lifecycle.ApplyOptions{
		Goal: planner.Goal{Prune: options.Prune}, MustBeNew: isNew, From: from.snapshot,
		NoWait: options.NoWait, Retain: options.Retain,
		DiscardVolumes: options.DiscardVolumes, Confirm: confirming(options.Confirm),
	}
	r.Config, c, err = m.accept(from.config, from.options)
	if err == nil {
		err = inlineCAs(ctx, r.Config)
	}
	if err == nil && !isNew {
		r.Upgrade, err = upgradeRequest(UpgradeOptions{
			KubernetesVersion: r.Config.KubernetesVersion, Source: options.Source,
			NoSnapshot: options.NoSnapshot, Kubeconfig: options.Kubeconfig,
		})
	}
	if err != nil {
		from.close()
	}
	return c, r, from.close, err
}

// converge is behind every call that creates a cluster, or changes its nodes. The plan is for a dry run.
func (m *Manager) converge(
	ctx context.Context, c call, request lifecycle.ApplyOptions,
) (result lifecycle.Result, plan *Plan, err error) {
	ctx, hangUp := withEnginesRoute(ctx, c.options.Name)
	defer hangUp()
	err = m.with(ctx, c, func(cluster *lifecycle.Cluster) (err error) {
		ctx, end := cluster.Bound(ctx)
		defer end()
		if err := checkSurroundings(ctx, c, request.Config); err != nil {
			return err
		}
		if !c.dryRun && len(request.Remove) == 0 {
			defer m.keepFromPruning(ctx)()
		}
		result, err = cluster.Apply(ctx, request)
		plan = planOf(cluster)
		plan.Upgrade = upgradeOf(result.Upgraded)
		return err
	})
	if err != nil {
		return result, nil, err
	}
	if len(result.Kept) > 0 {
		m.reporter().Notef("Keeping %q, which the config does not list; --prune removes them.", result.Kept)
	}
	return result, plan, nil
}
