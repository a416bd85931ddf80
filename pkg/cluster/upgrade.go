package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
)

// UpgradeOptions say which Kubernetes a cluster is to get. Only the version is needed.
type UpgradeOptions struct {
	// KubernetesVersion is like "1.34.3" or "1.34". It may be at most one minor version ahead of the control planes.
	KubernetesVersion string
	// Source is as in [BuildOptions], and defaults to the cluster's.
	Source string
	// DistroBinary and DistroImages are the new k0s or k3s, and its air-gap archive. By default both are downloaded.
	DistroBinary, DistroImages string
	// Nodes names those to upgrade. Empty means all. Workers can follow only once all control planes are upgraded.
	Nodes []string
	// NoSnapshot leaves out the snapshot that is taken first.
	NoSnapshot bool
	// Kubeconfig is the file whose credentials are refreshed. The default follows kubectl's rules.
	Kubeconfig string
	// Timeout holds for each node, and defaults to [DefaultTimeout].
	Timeout time.Duration
}

// Upgrade says what an upgrade does.
type Upgrade struct {
	KubernetesVersion string
	// Nodes are upgraded, in this order. Behind are those that keep an older version.
	Nodes, Behind []string
	// Snapshot names the one from before the upgrade. A cluster that is created from it has the old version.
	Snapshot string
	// CreateFlags are those with which "kindlike create cluster" does that. Words in capitals are for the user to fill in.
	CreateFlags string
}

func upgradeOf(u lifecycle.Upgraded) Upgrade {
	if u.Version.Minor == 0 {
		return Upgrade{}
	}
	return Upgrade{
		KubernetesVersion: u.Version.String(), Nodes: u.Nodes, Behind: u.Behind,
		Snapshot: u.Snapshot, CreateFlags: u.CreateFlags,
	}
}

// Upgrade takes a healthy cluster to another version of Kubernetes, in place: control planes one at a time, and then
// workers. Each node is drained first, and its volumes stay on it. Upgrade returns when the cluster is usable.
//
// An upgrade that fails or is cut off stops at that node, and the next call finishes it.
func (m *Manager) Upgrade(ctx context.Context, name string, options UpgradeOptions) (Upgrade, error) {
	plan, err := m.upgrade(ctx, name, options, false)
	if err != nil {
		return Upgrade{}, err
	}
	return plan.Upgrade, nil
}

// PlanUpgrade returns what Upgrade would do, or its refusal. It changes nothing, and downloads nothing.
func (m *Manager) PlanUpgrade(ctx context.Context, name string, options UpgradeOptions) (*Plan, error) {
	return m.upgrade(ctx, name, options, true)
}

func (m *Manager) upgrade(
	ctx context.Context, name string, options UpgradeOptions, dryRun bool,
) (plan *Plan, err error) {
	if options.KubernetesVersion == "" {
		return nil, errors.New("no version was given; name one with --kubernetes-version, such as 1.34")
	}
	request, err := upgradeRequest(options)
	if err != nil {
		return nil, err
	}
	ctx, hangUp := withEnginesRoute(ctx, "")
	defer hangUp()
	c := call{command: "upgrade cluster", name: name, timeout: options.Timeout, dryRun: dryRun}
	err = m.with(ctx, c, func(cluster *lifecycle.Cluster) error {
		if !dryRun {
			defer m.keepFromPruning(ctx)()
		}
		upgraded, err := cluster.Upgrade(ctx, request)
		if err == nil {
			plan = planOf(cluster)
			plan.Upgrade = upgradeOf(upgraded)
		}
		return err
	})
	return plan, err
}

// upgradeRequest returns one that asks for nothing if there is no version.
func upgradeRequest(options UpgradeOptions) (r lifecycle.UpgradeOptions, err error) {
	r = lifecycle.UpgradeOptions{Source: options.Source, Nodes: options.Nodes, Kubeconfig: options.Kubeconfig}
	if options.KubernetesVersion == "" {
		return r, nil
	}
	r.Version, err = kubeversion.Parse(options.KubernetesVersion)
	if err != nil {
		return r, err
	}
	files := &config.Cluster{DistroBinary: options.DistroBinary, DistroImages: options.DistroImages}
	files, err = files.WithAbsolutePaths()
	if err != nil {
		return r, err
	}
	r.DistroBinary, r.DistroImages = files.DistroBinary, files.DistroImages
	if options.NoSnapshot {
		return r, nil
	}
	store, err := snapshot.DefaultStore()
	r.Snapshots = &store
	return r, err
}
