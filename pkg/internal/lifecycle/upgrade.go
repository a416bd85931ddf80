package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// UpgradeOptions say which Kubernetes a cluster is to get.
type UpgradeOptions struct {
	Version kubeversion.Version
	// Source defaults to the cluster's. The two files are as in a config.
	Source, DistroBinary, DistroImages string
	// Nodes names those to upgrade. Empty means all.
	Nodes []string
	// Snapshots, if set, gets a snapshot before anything changes.
	Snapshots *snapshot.Store
	// Kubeconfig is the file whose credentials to refresh, or "" for those that kubectl reads.
	Kubeconfig string
}

// Upgraded says what an upgrade has done, or in a dry run, would do.
type Upgraded struct {
	Version kubeversion.Version
	// Nodes were upgraded, and Behind still have an older version.
	Nodes, Behind []string
	// Snapshot names the one from before the upgrade, which the command that was cut off may have taken.
	Snapshot string
	// CreateFlags are those with which "create cluster" brings that back.
	CreateFlags string
}

// upgrade takes a cluster to another version, one node at a time.
type upgrade struct {
	*Cluster
	UpgradeOptions
	// nodes are the members that stay, and order has those whose turn it is.
	nodes, order []*observe.Node
	installed    map[string]nodeSoftware
	fetched      map[string]provider.Upgrade
	rendered     rendering
	result       Upgraded
}

// Upgrade returns when the cluster is usable. It also finishes an upgrade that has failed or was cut off.
// The timeout holds for each node.
func (c *Cluster) Upgrade(ctx context.Context, options UpgradeOptions) (Upgraded, error) {
	ctx, end := c.Bound(ctx)
	defer end()
	u := &upgrade{Cluster: c, UpgradeOptions: options}
	err := inOrder(ctx,
		c.lock,
		c.observe,
		c.checkExists,
		c.checkManageable,
		c.checkUndisrupted,
		u.checkRequest,
		c.reviveHalfUpgraded,
		u.takeAllNodes,
		u.checkHealthy,
		u.prepare,
		u.execute,
		u.awaitUsable,
	)
	return u.result, err
}

func (u *upgrade) checkRequest(context.Context) error {
	return planner.Upgrade{To: u.Version, Nodes: u.Nodes}.CheckRequest(u.observed)
}

func (u *upgrade) takeAllNodes(context.Context) error {
	u.nodes = u.observed.Nodes
	return nil
}

// prepare makes every refusal, and changes nothing.
func (u *upgrade) prepare(ctx context.Context) error {
	return inOrder(ctx, u.chooseSoftware, u.plan, u.checkSnapshotPossible, u.fetch, u.plan, u.render)
}

func (u *upgrade) execute(ctx context.Context) error {
	if len(u.order) == 0 {
		return nil
	}
	u.Announce("Upgrading %s to Kubernetes %s ...", strings.Join(u.result.Nodes, ", "), u.Version)
	return inOrder(ctx, u.stage, u.takeSnapshot, u.recordIntent, u.upgradeNodes, u.refreshKubeconfig)
}

// reviveHalfUpgraded starts the kubelet of the node at which an upgrade was cut off, and waits for its API server.
func (c *Cluster) reviveHalfUpgraded(ctx context.Context) error {
	if !c.records.Upgrade.Unfinished() {
		return nil
	}
	n := c.observed.Node(c.records.Upgrade.Pending[0])
	if !n.Running || (n.Fault == "" && c.observed.APIProblem == nil) {
		return nil
	}
	var plan steps.Plan
	plan.Add(steps.Step{Title: awaitingAPI, Node: n.Name(), Do: func(ctx context.Context) error {
		if err := (power{c}).kubelet(n).Start(ctx); err != nil || c.observed.APIProblem == nil || n.API == nil {
			return err
		}
		return n.API.AwaitReady(ctx)
	}})
	if err := c.run(ctx, &plan); err != nil {
		return err
	}
	return c.Effect(func() error { return c.observe(ctx) })
}

// checkHealthy lets an upgrade be finished although the node at which it has stopped is not healthy.
func (u *upgrade) checkHealthy(ctx context.Context) error {
	if begun := u.records.Upgrade; begun.Unfinished() {
		return u.checkMembersWork(filter(u.nodes, func(n *observe.Node) bool {
			return n.Name() != begun.Pending[0] || !n.Running
		}))
	}
	if problems := u.probeHealth(ctx, u.nodes).Problems; len(problems) > 0 {
		return errUnhealthy(u.Name, problems)
	}
	return context.Cause(ctx)
}

// chooseSoftware goes on with the very software of an upgrade that some nodes still lack.
func (u *upgrade) chooseSoftware(ctx context.Context) (err error) {
	u.installed, err = readInstalled(ctx, u.nodes)
	if err != nil {
		return err
	}
	begun := cmp.Or(u.records.Upgrade, &record.Upgrade{})
	if version, err := kubeversion.Parse(begun.Version); err == nil && u.Version.Matches(version) {
		u.Version, u.Source = version, cmp.Or(u.Source, begun.Source)
		u.DistroBinary = cmp.Or(u.DistroBinary, begun.DistroBinary)
		u.DistroImages = cmp.Or(u.DistroImages, begun.DistroImages)
	}
	// A bundle's directory has only the version that the cluster has.
	recorded, _ := kubeversion.Parse(u.records.KubernetesVersion) // It has been rendered before.
	if u.Source == "" && filepath.IsAbs(u.ownSource()) && !u.Version.Matches(recorded) {
		u.Source = nodeimage.CustomSource
	}
	u.Source = cmp.Or(u.Source, u.ownSource())
	if u.records.Distribution == string(config.Kubeadm) && u.DistroBinary+u.DistroImages != "" {
		return errors.New("--distro-binary and --distro-images are only for k0s and k3s; leave them out")
	}
	return nil
}

// ownSource is where the cluster's present version has come from, if that is known.
func (u *upgrade) ownSource() string {
	return cmp.Or(u.records.Source, u.installed[u.nodes[0].Name()].image.Source)
}

func (u *upgrade) plan(context.Context) (err error) {
	goal := planner.Upgrade{
		To: u.Version, Nodes: u.Nodes, Installed: map[string]kubeversion.Version{}, Policy: u.driver.UpgradePolicy(),
	}
	for name, has := range u.installed {
		goal.Installed[name] = has.image.Version
	}
	u.order, err = goal.Order(u.observed)
	u.result.Version, u.result.Nodes = u.Version, observe.Names(u.order)
	u.result.Behind = observe.Names(filter(u.nodes, func(n *observe.Node) bool {
		return goal.Installed[n.Name()].Compare(u.Version) < 0 && !slices.Contains(u.order, n)
	}))
	return err
}

// upgraded returns the record as it is once all control planes have the version.
func (u *upgrade) upgraded() record.Record {
	next := u.records.Record
	next.KubernetesVersion, next.Source = u.Version.String(), u.Source
	next.Config = new(*next.Config)
	next.Config.DistroBinary, next.Config.DistroImages = u.DistroBinary, u.DistroImages
	return next
}

// checkFilesGiven asks for the new version of each thing that the cluster did not download.
func (u *upgrade) checkFilesGiven() (problems error) {
	if u.Source == nodeimage.CustomSource {
		problems = fmt.Errorf("cluster %q was made from a bundle; give the directory of the new one as --source", u.Name)
	}
	for _, file := range []struct{ had, given, field, flag string }{
		{u.records.Config.DistroBinary, u.DistroBinary, "distroBinary", "--distro-binary"},
		{u.records.Config.DistroImages, u.DistroImages, "distroImages", "--distro-images"},
	} {
		if file.had != "" && file.given == "" {
			problems = errors.Join(problems, fmt.Errorf("cluster %q has a %s that was given to it; give the new one as %s",
				u.Name, file.field, file.flag))
		} else if file.had == "" && file.given != "" {
			u.warn(fmt.Sprintf("new nodes will need the file of %s too; add it to your config as %s", file.flag, file.field))
		}
	}
	return problems
}

// fetch gets every node's software, or in a dry run, finds out which it would be. That fills in the patch version.
func (u *upgrade) fetch(ctx context.Context) error {
	if len(u.order) == 0 && u.Version.Patch != "" {
		return nil
	}
	if err := u.checkFilesGiven(); err != nil {
		return err
	}
	defer u.StopClock()()
	request := nodeimage.Request{KubernetesVersion: u.Version.String(), Source: u.Source}
	if u.DistroBinary == "" {
		request.Distro, _ = u.driver.(nodeimage.Distro)
	}
	u.fetched = map[string]provider.Upgrade{}
	for _, n := range u.nodes {
		fetched, err := u.fetchFor(ctx, n, request)
		if err != nil {
			return err
		}
		u.fetched[n.Name()] = fetched
		request.KubernetesVersion, request.Source = fetched.Version.String(), fetched.Source
	}
	// "1.34" asks for no downgrade of a cluster that is past the patch which the source takes it to mean.
	first := u.nodes[0].Name()
	if has := u.installed[first].image.Version; u.Version.Patch == "" && has.Compare(u.fetched[first].Version) > 0 {
		u.Version = has
		return inOrder(ctx, u.plan, u.fetch)
	}
	u.Version, u.Source = u.fetched[first].Version, request.Source
	return nil
}

func (u *upgrade) fetchFor(ctx context.Context, n *observe.Node, to nodeimage.Request) (provider.Upgrade, error) {
	from := u.installed[n.Name()].image
	if !u.DryRun {
		return n.Updater.FetchUpgrade(ctx, from, to, u.driver.Requirements())
	}
	image, err := nodeimage.Preview("", to)
	from.Version, from.Images, from.Source = image.Version, image.Images, to.Source
	return provider.Upgrade{ResolvedImage: from}, err
}

func (u *upgrade) render(ctx context.Context) (err error) {
	if len(u.order) == 0 {
		return nil
	}
	defer u.StopClock()()
	next, software := u.upgraded(), map[string]nodeSoftware{}
	binaries := map[distro.Platform]distro.Binaries{}
	for name, fetched := range u.fetched {
		platform := platformOf(fetched.ResolvedImage)
		if _, known := binaries[platform]; !known && !u.DryRun {
			binaries[platform], err = u.driver.FetchBinaries(ctx, next.Config, platform)
			if err != nil {
				return err
			}
		}
		software[name] = nodeSoftware{fetched.ResolvedImage, binaries[platform]}
	}
	u.rendered, err = u.renderInPlace(next, software)
	return err
}

// stage is for all nodes that are behind, since the add-ons get their new images once the control planes are done.
func (u *upgrade) stage(ctx context.Context) error {
	defer u.RestartClock()
	plan := steps.Plan{NoDiagnosis: true}
	nodes := slices.Concat(u.order, u.observed.Named(u.result.Behind))
	copying := steps.Step{Title: "Copying binaries and images"}
	perNode(&plan, copying, nodes, func(ctx context.Context, n *observe.Node) error {
		if err := u.fetched[n.Name()].Stage(ctx); err != nil {
			return err
		}
		return u.rendered.installer.Maintain(n.Name()).Stage(ctx)
	})
	return u.run(ctx, &plan)
}

func (u *upgrade) recordIntent(ctx context.Context) error {
	intent := &record.Upgrade{
		Version: u.Version.String(), Source: u.Source, DistroBinary: u.DistroBinary, DistroImages: u.DistroImages,
		Snapshot: u.result.Snapshot, Pending: u.result.Nodes,
	}
	if begun := u.records.Upgrade; begun.Unfinished() {
		intent.Snapshot, intent.Cordoned = begun.Snapshot, begun.Cordoned
	}
	if u.result.Snapshot != "" {
		u.Announce("To go back, delete the cluster, and create it again with: %s", u.result.CreateFlags)
	}
	var plan steps.Plan
	plan.Add(steps.Step{Title: recording, Do: func(ctx context.Context) error {
		next := u.records.Record
		next.Upgrade, next.Updated = intent, true
		return u.records.commit(ctx, next)
	}})
	return u.run(ctx, &plan)
}

func (u *upgrade) upgradeNodes(ctx context.Context) error {
	resumed := u.observed.Record.Upgrade.Unfinished()
	for i, n := range u.order {
		u.RestartClock()
		t := &upgradeTurn{upgrade: u, turn: turn{u.Cluster, n, u.rendered.Rendered}, touched: resumed && i == 0}
		if err := t.execute(ctx); err != nil {
			return err
		}
		u.installed[n.Name()] = nodeSoftware{image: u.fetched[n.Name()].ResolvedImage}
	}
	return nil
}

func (u *upgrade) refreshKubeconfig(ctx context.Context) error {
	return u.tryRefreshingKubeconfig(ctx, u.UpgradeOptions.Kubeconfig, always)
}

func (u *upgrade) awaitUsable(ctx context.Context) error {
	if len(u.order) == 0 {
		return nil
	}
	u.RestartClock()
	if err := u.podNetwork(u.rendered.Rendered).awaitUsable(ctx, &steps.Plan{}, u.nodes); err != nil {
		return err
	}
	return u.awaitAddons(ctx, u.records.KeptAddons(), u.nodes)
}
