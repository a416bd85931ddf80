package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kindlike/kindlike/internal/interruptible"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// ApplyOptions are a goal, and the conditions on it.
type ApplyOptions struct {
	planner.Goal
	// MustBeNew refuses a cluster that exists.
	MustBeNew bool
	// Upgrade is carried out if its version is set, and is newer than that of a cluster that exists.
	Upgrade UpgradeOptions
	// NoWait leaves out the last wait until the cluster is usable, and Retain the rollback of new nodes.
	NoWait, Retain bool
	// Forget lets a node be removed whose machine cannot be reached.
	Forget bool
	// DiscardVolumes lets nodes be removed although some of their volumes cannot be saved.
	DiscardVolumes bool
	// Confirm, if set, is asked before any member is removed, or any volume moved for that. Its error ends the verb.
	Confirm func(nodes []string, volumes []VolumeChange) error
	// Kubeconfig, if set, is the file to add the cluster to.
	Kubeconfig string
	// From, if set, is a snapshot to create the cluster from.
	From *snapshot.Opened
}

// Result says what was done, by the nodes' names.
type Result struct {
	Created                                           bool
	Started, Restored, Joined, Updated, Removed, Kept []string
	RemovedControlPlane                               bool
	Addons                                            AddonsResult
	// Reconfigured is set if any setting has changed, and Upgraded has nodes if any were upgraded.
	Reconfigured bool
	Upgraded     Upgraded
	// HasOwnSource is set if new nodes get their Kubernetes from a source, and not only from the cluster's image.
	HasOwnSource bool
	// Access is set if a kubeconfig was written.
	Access Access
}

// apply brings a cluster to a goal.
type apply struct {
	*Cluster
	ApplyOptions
	// draft is of the config as a new cluster. It is empty if that has to wait for a named image.
	draft  draft
	addons addons.Installer
	change planner.Change
	result Result
}

// Apply creates a cluster, adds and removes nodes, and finishes what another run began.
func (c *Cluster) Apply(ctx context.Context, options ApplyOptions) (Result, error) {
	ctx, end := c.Bound(ctx)
	defer end()
	a := &apply{Cluster: c, ApplyOptions: options}
	err := inOrder(ctx, a.checkConfig, a.readManifests, a.identifyNodes, a.pullImages, a.takeLock, a.plan)
	switch {
	case err != nil:
	case a.change.Bootstrap:
		a.result = Result{Created: true, Joined: a.change.Join}
		b := a.newBootstrap(a.change.Target)
		err = b.execute(ctx)
	default:
		err = inOrder(ctx, a.startNodes, a.restoreNodes, a.checkAddons, a.changeNodes, a.updateAddons, a.writeKubeconfig)
	}
	if errors.Is(err, provider.ErrExists) {
		infra, _ := c.infrastructure(ctx) // The rest of the advice holds without it.
		err = errExists(c.Name, infra)
	}
	return a.result, err
}

// PreviewCreate is a dry run of a new cluster that connects to nothing.
func (c *Cluster) PreviewCreate(ctx context.Context, options ApplyOptions) error {
	a := &apply{Cluster: c, ApplyOptions: options}
	b := a.newBootstrap(planner.WithNames(options.Config))
	b.resolve = func(context.Context) (err error) {
		b.resolved, err = c.connector.Preview(b.request)
		return err
	}
	return inOrder(ctx, a.readManifests, b.execute)
}

// errExists begins with the words that scripts written for kind match.
func errExists(name string, infra provider.Infrastructure) error {
	advice := "choose another with --name, or run 'kindlike delete cluster --name %s'"
	if slices.ContainsFunc(infra.Machines, func(m provider.Machine) bool { return m.Stopped }) {
		advice = "to use its stopped nodes again, run 'kindlike start cluster --name %s', or choose another --name"
	}
	return fmt.Errorf("%w %q; "+advice, provider.ErrExists, name, name)
}

// checkConfig finds the mistakes in patches before anything is built or connected to.
func (a *apply) checkConfig(ctx context.Context) (err error) {
	if a.Config == nil {
		return nil
	}
	r := a.renderer()
	a.draft, err = interruptible.Get(ctx, func() (_ draft, err error) {
		target := planner.WithNames(a.Config)
		r.driver, err = a.newDriver(target, a.Report)
		if err != nil {
			return draft{}, err
		}
		request := r.request(target, target.NodeNames())
		resolved, err := a.connector.Preview(request)
		// A named image may turn out to be other than it seems, so with one, the patches are judged once it is here.
		uninspected := func(image provider.ResolvedImage) bool { return image.Uninspected }
		if err != nil || slices.ContainsFunc(slices.Collect(maps.Values(resolved.Nodes)), uninspected) {
			return draft{}, err
		}
		return r.draft(request, resolved)
	})
	return err
}

func (a *apply) readManifests(ctx context.Context) error {
	a.addons = addons.Installer{Session: a.Session, Capabilities: a.capabilities}
	if a.Config == nil {
		return nil
	}
	if err := a.trustCAs(ctx, a.Config); err != nil {
		return err
	}
	return a.addons.ReadManifests(ctx, a.Config)
}

// identifyNodes has the provider name the nodes whose machines it knows.
func (a *apply) identifyNodes(ctx context.Context) (err error) {
	a.addons.Provider, err = a.Connect(ctx)
	if err != nil {
		return err
	}
	if a.Config != nil {
		if err := a.addons.CheckSupported(a.Config); err != nil {
			return err
		}
		a.Config, err = a.provider.Identify(ctx, a.Config)
		return err
	}
	if len(a.Add) == 0 {
		return nil
	}
	added, err := a.provider.Identify(ctx, &config.Cluster{Name: a.Name, Nodes: a.Add})
	if err == nil {
		a.Add = added.Nodes
	}
	return err
}

func (a *apply) pullImages(ctx context.Context) error {
	if a.Config == nil {
		return nil
	}
	defer a.StopClock()()
	return a.Effect(func() error { return a.addons.PullImages(ctx, a.Config) })
}

// takeLock gets a new cluster's images first, which others need not wait for.
func (a *apply) takeLock(ctx context.Context) error {
	infra, err := a.infrastructure(ctx)
	switch {
	case err != nil:
		return err
	case infra.Exists() && a.MustBeNew:
		return provider.ErrExists
	case infra.Exists():
		return a.Lock(ctx, infra.Locker)
	case a.Config == nil:
		return &NotFoundError{Name: a.Name}
	}
	return a.Effect(func() error {
		batch, err := a.prepareNewCluster(ctx)
		if err != nil {
			return err
		}
		return a.Lock(ctx, batch)
	})
}

func (a *apply) prepareNewCluster(ctx context.Context) (_ provider.Batch, err error) {
	defer a.Timeline.Begin("Getting images")()
	defer a.StopClock()()
	target, r := planner.WithNames(a.Config), a.renderer()
	r.driver, err = a.newDriver(target, a.Report)
	if err != nil {
		return nil, err
	}
	request := r.request(target, target.NodeNames())
	request.Network = a.draft.Network
	return a.provider.Prepare(ctx, request)
}

// plan observes the cluster, and works out the change.
// Where that is refused only because running control planes are unhealthy, it waits for them.
func (a *apply) plan(ctx context.Context) error {
	refusal := a.planNow(ctx)
	if a.DryRun || !planner.MayHeal(refusal) || retry.IsPermanent(refusal) {
		return refusal
	}
	var waiting steps.Plan
	waiting.Add(steps.Step{Title: "Waiting for the API and etcd", Do: func(ctx context.Context) error {
		crashloop.Need(ctx, "")
		return retry.Do(ctx, func(time.Duration) time.Duration { return 2 * time.Second }, func() error {
			refusal = a.planNow(ctx)
			if planner.MayHeal(refusal) || ctx.Err() != nil {
				return refusal
			}
			return nil
		})
	}})
	if err := a.run(ctx, &waiting); err != nil {
		return err
	}
	return refusal
}

func (a *apply) planNow(ctx context.Context) (err error) {
	if err := inOrder(ctx, a.discover, a.settleFaults, a.probe); err != nil {
		return err
	}
	if a.MustBeNew && a.observed.Infrastructure.Exists() {
		return provider.ErrExists
	}
	// The API may not work until that is done.
	if len(a.halfConfigured()) > 0 && a.observed.QuorumDeficit(func(n *observe.Node) bool { return n.Running }) == 0 &&
		a.records.Recovery == nil && !a.observed.EndpointDown() && a.checkConnected(ctx) == nil {
		if err := inOrder(ctx, a.undoInterruptedChange, a.observe); err != nil {
			return err
		}
	}
	a.change, err = planner.Plan(a.Goal, a.observed)
	return err
}

func (a *apply) newBootstrap(target *config.Cluster) *bootstrap {
	b := &bootstrap{options: a.ApplyOptions, target: target}
	b.provisioning = provisioning{Cluster: a.Cluster, draft: a.draft}
	b.resolve = b.resolveImages
	b.populate = &populate{apply: a, target: target}
	return b
}

func (a *apply) startNodes(ctx context.Context) error {
	if !a.change.NeedsStart {
		return nil
	}
	a.result.Started = a.change.Start
	return a.startAndPlanAgain(ctx, a.change.Start)
}

// startAndPlanAgain leaves a dry run with the plan that it has, since too little is known of a stopped cluster.
func (a *apply) startAndPlanAgain(ctx context.Context, names []string) error {
	s := &start{Cluster: a.Cluster, nodes: a.observed.Named(names), awaited: names}
	if err := s.startAndWait(ctx); err != nil {
		return err
	}
	return a.Effect(func() error {
		err := a.plan(ctx)
		if err == nil && a.change.NeedsStart {
			down := fmt.Errorf("the cluster did not stay up; see 'kindlike status --name %s'", a.Name)
			return errors.Join(down, a.observed.APIProblem)
		}
		return err
	})
}

// restoreNodes rolls back a removal that was cut off.
func (a *apply) restoreNodes(ctx context.Context) error {
	names := a.change.Restore
	if len(names) == 0 {
		return nil
	}
	a.result.Restored = names
	var plan steps.Plan
	nodes, via := a.observed.Named(names), a.via()
	perNode(&plan, steps.Step{Title: restoringNodes}, nodes, func(ctx context.Context, n *observe.Node) error {
		return cordon(n, via, false)(ctx)
	})
	plan.Then(steps.Step{Title: restoringNodes, Do: a.records.setPhase(record.Member, names)})
	if err := a.run(ctx, &plan); err != nil {
		return err
	}
	for _, n := range nodes {
		n.Recorded.Phase = record.Member
	}
	return a.startAndPlanAgain(ctx, names)
}

func (a *apply) noteChange() {
	change := a.change
	a.result.Joined = slices.Concat(change.Adopt, change.Join)
	a.result.Kept = change.Extra
	a.result.Removed = filter(change.Leaving(), func(name string) bool { return !slices.Contains(change.Join, name) })
	a.result.RemovedControlPlane = slices.ContainsFunc(a.observed.Named(a.result.Removed), (*observe.Node).ControlPlane)
	a.result.HasOwnSource = a.records.Source != ""
}

func (a *apply) reconcile(ctx context.Context) error {
	r := &reconcile{Cluster: a.Cluster, options: a.ApplyOptions, change: a.change}
	err := r.execute(ctx)
	a.result.Updated = append(a.result.Updated, r.relabelled...)
	return err
}

// updateAddons is for a cluster that was there before. Without a config, only the new nodes need anything.
func (a *apply) updateAddons(ctx context.Context) error {
	if a.Config == nil {
		if err := a.run(ctx, a.addons.PlanForNewNodes(a.change.Target, a.change.Join)); err != nil {
			return err
		}
		return a.awaitAddonsOnNewNodes(ctx)
	}
	running := a.observed.Select(func(n *observe.Node) bool { return n.Running && a.records.isMember(n) })
	if err := a.run(ctx, a.addons.Plan(a.change.Target, a.via().API, observe.Names(running))); err != nil {
		return err
	}
	if err := a.changeAddons(ctx, a.change.Target); err != nil {
		return err
	}
	if err := a.run(ctx, a.addons.PlanManifests(a.change.Target, a.via().API)); err != nil {
		return err
	}
	return a.Effect(func() error {
		if a.result.Reconfigured {
			if err := a.followBaseline(ctx); err != nil {
				return err
			}
		}
		return a.updateBaseline(ctx, a.addons.Manifests)
	})
}

func (a *apply) writeKubeconfig(ctx context.Context) error {
	if a.ApplyOptions.Kubeconfig == "" {
		return nil
	}
	return a.Effect(func() (err error) {
		a.result.Access, err = a.mergeKubeconfig(ctx, a.ApplyOptions.Kubeconfig)
		return err
	})
}
