package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Request is a goal, and the conditions on it.
type Request struct {
	planner.Goal
	// MustBeNew refuses a cluster that exists.
	MustBeNew bool
	// Version, if set, refuses a cluster that exists and has another Kubernetes.
	Version kubeversion.Version
	// Confirm, if set, is asked before any member is removed, or any volume moved for that. Its error ends the operation.
	Confirm func(nodes []string, volumes []VolumeChange) error
	// Furnish, if set, comes once the cluster is usable. A new cluster is undone if it fails.
	Furnish Furnisher
	// Publish, if set, is the last step. A new cluster is undone if it fails.
	Publish func(context.Context) error
}

// Result says what was done, by the nodes' names.
type Result struct {
	Created                                           bool
	Started, Restored, Joined, Updated, Removed, Kept []string
	RemovedControlPlane                               bool
}

// Converge brings the cluster to a goal. Creating it, adding and removing nodes, and finishing
// what another run began are all this.
func (o *Operation) Converge(ctx context.Context, request Request) (result Result, err error) {
	if ctx, err = o.enter(ctx, request); err != nil {
		return result, err
	}
	change, err := o.decide(ctx, request)
	if err != nil {
		return result, err
	}
	if change.Bootstrap {
		return Result{Created: true, Joined: change.Join}, o.found(ctx, change.Target, request)
	}
	if change.NeedsStart {
		result.Started = change.Start
		if change, err = o.wakeAndDecide(ctx, request, change); err != nil {
			return result, err
		}
	}
	if len(change.Restore) > 0 {
		result.Restored = change.Restore
		if change, err = o.restoreAndDecide(ctx, request, change); err != nil {
			return result, err
		}
	}
	result.Joined, result.Kept = slices.Concat(change.Adopt, change.Join), change.Extra
	result.Removed = slices.DeleteFunc(slices.Concat(change.Clear, change.Remove), func(name string) bool { return slices.Contains(change.Join, name) })
	result.RemovedControlPlane = slices.ContainsFunc(o.observed.Named(result.Removed), (*observe.Node).ControlPlane)
	if result.Updated, err = o.carryOut(ctx, request, change); err == nil {
		err = o.furnishChanged(ctx, request, change)
	}
	if err != nil || request.Publish == nil || o.DryRun != nil {
		return result, err
	}
	return result, request.Publish(ctx)
}

// enter takes the lock. For a new cluster it gets the software first, which others need not wait for.
func (o *Operation) enter(ctx context.Context, request Request) (context.Context, error) {
	if request.Config == nil {
		return o.open(ctx)
	}
	infra, err := o.Provider.Discover(ctx)
	switch {
	case err != nil:
		return nil, err
	case infra.Exists() && request.MustBeNew:
		return nil, provider.ErrExists
	case !infra.Exists() && o.DryRun == nil:
		target := planner.WithNames(request.Config)
		driver, err := o.NewDriver(target)
		if err != nil {
			return nil, err
		}
		end := o.Timeline.Begin("Getting the software")
		_, err = o.Provider.Prepare(ctx, o.withNetwork(driver, machineRequest(driver, target, target.NodeNames(), nil)))
		if end(); err != nil {
			return nil, err
		}
	}
	return o.lock(ctx)
}

func (o *Operation) decideNow(ctx context.Context, request Request) (planner.Change, error) {
	if err := o.observe(ctx); err != nil {
		return planner.Change{}, err
	}
	if request.MustBeNew && o.observed.Infrastructure.Exists() {
		return planner.Change{}, provider.ErrExists
	}
	if has, _ := kubeversion.Parse(o.record.KubernetesVersion); o.observed.Bootstrapped() && !request.Version.Admits(has) {
		return planner.Change{}, fmt.Errorf("--kubernetes-version cannot be changed in a cluster that exists (it is %s); leave it out, or delete the cluster and apply again", has.Bare())
	}
	return planner.Plan(request.Goal, o.observed)
}

func (o *Operation) wakeAndDecide(ctx context.Context, request Request, foreseen planner.Change) (planner.Change, error) {
	if err := o.wake(ctx, o.observed.Named(foreseen.Start), foreseen.Start); err != nil || o.DryRun != nil {
		return foreseen, err
	}
	change, err := o.decide(ctx, request)
	if err == nil && change.NeedsStart {
		err = errors.Join(fmt.Errorf("the cluster did not stay up; see 'kindlike status --name %s'", o.Cluster), o.observed.APIProblem)
	}
	return change, err
}

// restoreAndDecide takes back a removal that was cut off.
func (o *Operation) restoreAndDecide(ctx context.Context, request Request, foreseen planner.Change) (planner.Change, error) {
	var plan steps.Plan
	nodes, via := o.observed.Named(foreseen.Restore), o.via()
	perNode(&plan, puttingBack, nodes, func(ctx context.Context, n *observe.Node) error { return cordon(n, via, false)(ctx) })
	plan.Then(steps.Step{Title: puttingBack, Do: func(ctx context.Context) error {
		return o.commit(ctx, o.record.InPhase(record.Member, foreseen.Restore...))
	}})
	if err := o.run(ctx, &plan); err != nil {
		return foreseen, err
	}
	for _, n := range nodes {
		n.Recorded.Phase = record.Member
	}
	foreseen.Start = foreseen.Restore
	return o.wakeAndDecide(ctx, request, foreseen)
}

// changing is a change that is being carried out.
type changing struct {
	planner.Change
	outcome distro.Rendered
	// inventory is the latest. It is nil in a dry run on a cluster that is down.
	inventory *localpath.Inventory
	// discardable names the volumes that the preflight found cannot be saved.
	discardable []string
	// moved is set once a volume may be on another node than it was.
	moved bool
}

// carryOut changes a cluster that is up, and returns the nodes whose labels or taints it changed.
func (o *Operation) carryOut(ctx context.Context, request Request, change planner.Change) (updated []string, err error) {
	goal := request.Goal
	// A mistake in a patch must show before anything is changed.
	foreseen, err := o.Provider.Preview(machineRequest(o.driver, change.Target, change.Join, &o.observed.Infrastructure))
	if err != nil {
		return nil, err
	}
	design, err := o.rehearse(change.Target, foreseen, o.observed.Infrastructure.Endpoint)
	if err != nil {
		return nil, err
	}
	outcome := design.Rendered()
	if goal.Config != nil {
		o.warn(slices.Concat(goal.Config.Warnings(), outcome.Warnings))
	}
	c := &changing{Change: change, outcome: outcome}
	stranded, err := o.preflight(ctx, c, request)
	if err != nil {
		return nil, err
	}
	// In a dry run on a cluster that is down, the start has listed these steps.
	var connecting steps.Plan
	o.planPodNetwork(&connecting, o.via().API, slices.DeleteFunc(o.working(), func(n *observe.Node) bool {
		return n.Object == nil || slices.Contains(change.Remove, n.Name()) || slices.Contains(change.Clear, n.Name())
	}))
	if err := o.run(ctx, &connecting); err != nil {
		return nil, err
	}
	hasVolumes := c.inventory != nil && len(c.inventory.Volumes) > 0
	if c.unfinished() {
		if err := o.finishMoves(ctx, c); err != nil {
			return nil, err
		}
	}
	if err := o.remove(ctx, change.Clear, c, &steps.Plan{}); err != nil {
		return nil, err
	}
	if err := o.join(ctx, change); err != nil {
		return nil, err
	}
	// Before any removal, so that the pods of the last worker have control planes to go to.
	var updating steps.Plan
	if updated, err = o.update(ctx, &updating, c, goal.Config != nil); err != nil {
		return nil, err
	}
	if err := o.remove(ctx, change.Remove, c, &updating); err != nil {
		return nil, err
	}
	changed := len(change.Clear)+len(change.Join)+len(change.Adopt)+len(change.Remove)+len(updated) > 0
	if stranded || (changed && hasVolumes) {
		if err := o.followPods(ctx, c); err != nil {
			return nil, err
		}
	}
	if o.DryRun == nil {
		err = o.balance(ctx)
	}
	// A dry run of a cluster that is as the config says has no steps.
	needless := (goal.Config == nil && len(change.Clear)+len(change.Remove) == 0) || (o.DryRun != nil && len(slices.Concat(o.DryRun.Stages...)) == 0)
	if err != nil || o.NoWait || needless {
		return updated, err
	}
	return updated, o.awaitUsable(ctx, &steps.Plan{}, o.awaited(goal, change), outcome.Expected)
}

// awaited returns the nodes that must be usable after a change. One that is sick is no reason for the removal of another to fail.
func (o *Operation) awaited(goal planner.Goal, change planner.Change) (nodes []*observe.Node) {
	for _, name := range change.Target.NodeNames() {
		n, asked := o.observed.Node(name), goal.Config != nil && !slices.Contains(change.Extra, name)
		switch {
		case o.DryRun != nil && slices.Contains(change.Join, name):
			nodes = append(nodes, &observe.Node{Machine: provider.Machine{Node: node.Absent(name)}})
		case n.Running && (asked || (n.Ready() && n.Fault == "")):
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (o *Operation) isMember(n *observe.Node) bool {
	listed := o.record.Find(n.Name())
	return listed != nil && listed.Phase == record.Member
}

func (o *Operation) warn(warnings []string) {
	for _, warning := range warnings {
		o.Report.Notef("Warning: %s", warning)
	}
	if o.DryRun != nil {
		o.DryRun.Warnings = append(o.DryRun.Warnings, warnings...)
	}
}

// machineRequest asks for machines to join a site, or with none, to make a new cluster.
func machineRequest(driver distro.Driver, target *config.Cluster, names []string, infra *provider.Infrastructure) provider.Request {
	wanted := provider.Request{Config: target, Joining: infra != nil, Requirements: driver.Requirements()}
	if infra != nil {
		wanted.Infrastructure = *infra
	}
	for i, n := range target.Nodes {
		if slices.Contains(names, n.Name) {
			wanted.New = append(wanted.New, i)
		}
	}
	return wanted
}

// prepare gets the software of new machines, with the clock stopped.
func (o *Operation) prepare(ctx context.Context, wanted provider.Request) (provider.Resolved, error) {
	wanted = o.withNetwork(o.driver, wanted)
	if o.DryRun != nil {
		if !o.offline {
			if err := o.Provider.Preflight(ctx, wanted); err != nil {
				return provider.Resolved{}, err
			}
		}
		return o.Provider.Preview(wanted)
	}
	defer o.Timeline.Begin("Checking the software")()
	defer o.StopClock()()
	resolved, err := o.Provider.Prepare(ctx, wanted)
	for _, software := range resolved.Nodes {
		if err == nil {
			err = o.driver.FetchBinaries(ctx, wanted.Config, distro.Platform{Version: software.Version, Arch: software.Arch})
		}
	}
	return resolved, err
}

// via returns a control plane that works, and if there is one, that is not among those to avoid.
func (o *Operation) via(avoid ...string) *observe.Node {
	candidates := o.observed.Select(func(n *observe.Node) bool { return n.Serving() && o.isMember(n) })
	if i := slices.IndexFunc(candidates, func(n *observe.Node) bool { return !slices.Contains(avoid, n.Name()) }); i >= 0 {
		return candidates[i]
	}
	// A dry run on a stopped cluster has none that works, and needs only a name.
	return append(candidates, o.observed.Select(func(n *observe.Node) bool { return n.ControlPlane() })...)[0]
}

func asMember(n *observe.Node) distro.Member {
	return distro.Member{Node: n.Node, Addresses: n.Addresses, API: n.API, Etcd: n.Etcd}
}
