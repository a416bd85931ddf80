package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons/builtin"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// etcdCopies has what etcd's members held before each recovery.
const etcdCopies = "/var/lib/kindlike"

// RecoverOptions say what a cluster is recovered from.
type RecoverOptions struct {
	// Snapshot, if set, has the objects that take the place of etcd's data.
	Snapshot *snapshot.Opened
	// SnapshotGiven is how another command would name it.
	SnapshotGiven string
	// Confirm, if set, is asked before etcd's data is touched. Its error ends the verb.
	Confirm func(Recovery) error
}

// Recovery says what a recovery does.
type Recovery struct {
	// From is the control plane from which etcd starts again. The Rejoining ones get its data in place of theirs.
	From      string
	Rejoining []string
	// Lost are the control planes that leave the cluster. Unreachable are those of them that may still be running.
	Lost, Unreachable []string
	// SnapshotTaken is when the snapshot was, and is zero without one.
	SnapshotTaken time.Time
	// Copy is the directory in which each surviving control plane keeps the data that it had.
	Copy string
}

// recovery rebuilds an etcd that has lost its quorum for good.
type recovery struct {
	*Cluster
	RecoverOptions
	survivors, lost []*observe.Node
	// withData are the survivors that have some of etcd's data. It is empty once a recovery has begun.
	withData []*observe.Node
	from     *observe.Node
	rendered rendering
	// reset has the snapshot's objects.
	reset  *reset
	result Recovery
}

// Recover returns when the cluster is usable. It also finishes a recovery that was cut off.
func (c *Cluster) Recover(ctx context.Context, options RecoverOptions) (Recovery, error) {
	ctx, end := c.Bound(ctx)
	defer end()
	r := &recovery{Cluster: c, RecoverOptions: options}
	if err := inOrder(ctx, c.lock, c.observe, c.checkExists, c.checkUndisrupted); err != nil {
		return r.result, err
	}
	r.survivors, r.lost = planner.Survivors(r.observed)
	if planner.OnlyRemovalIsLeft(r.observed) {
		err := r.removeLost(ctx)
		return r.result, err
	}
	err := inOrder(ctx,
		r.check,
		r.startSurvivors,
		r.readSnapshot,
		r.chooseMember,
		r.renewExpired,
		r.checkStaysDown,
		r.confirm,
		r.checkStillDown,
		r.rebuild,
		r.removeLost,
	)
	return r.result, err
}

func (r *recovery) check(context.Context) error {
	begun := r.records.Recovery
	if begun == nil {
		if err := planner.CheckManageable(r.observed); err != nil {
			return err
		}
	} else if begun.Snapshot != "" && r.Snapshot == nil {
		// etcd's data may be gone by now.
		return planner.UnfinishedRecovery(r.observed)
	}
	return planner.CheckRecovery(r.observed)
}

// startSurvivors starts only their machines, and the API load balancer.
func (r *recovery) startSurvivors(ctx context.Context) (err error) {
	var plan steps.Plan
	stopped := filter(r.survivors, func(n *observe.Node) bool { return !n.Running })
	perNode(&plan, startingNodes, stopped, func(ctx context.Context, n *observe.Node) error { return n.Start(ctx) })
	if r.observed.EndpointDown() {
		r.planLoadBalancer(&plan)
	}
	if err := r.run(ctx, &plan); err != nil {
		return err
	}
	for _, n := range stopped {
		n.Running = true
	}
	if err := r.observer.Connect(ctx, r.observed); err != nil {
		return err
	}
	return r.render(ctx)
}

// render has to follow each probe, which closes the clients that the members were rendered with.
func (r *recovery) render(ctx context.Context) error {
	installed, err := readInstalled(ctx, r.survivors)
	if err == nil {
		r.rendered, err = r.renderInPlace(r.records.Record, installed)
	}
	return err
}

func (r *recovery) recoverer(n *observe.Node) distro.Recoverer {
	return r.rendered.installer.Maintain(n.Name())
}

// chooseMember takes the one whose log is committed furthest.
func (r *recovery) chooseMember(ctx context.Context) error {
	if begun := r.records.Recovery; begun != nil && slices.Contains(observe.Names(r.survivors), begun.Node) {
		r.from = r.observed.Node(begun.Node)
		return nil
	}
	positions := make([]etcd.Position, len(r.survivors))
	err := parallel.Each(r.survivors, func(n *observe.Node) (err error) {
		positions[slices.Index(r.survivors, n)], err = etcd.ReadPosition(ctx, n, r.recoverer(n).EtcdDir())
		return err
	})
	if err != nil {
		return err
	}
	newest := slices.MaxFunc(positions, func(a, b etcd.Position) int { return cmp.Compare(a.Commit, b.Commit) })
	r.from = r.survivors[slices.Index(positions, newest)]
	if newest.Commit == 0 && r.Snapshot == nil {
		return fmt.Errorf("no control plane of cluster %q has any of etcd's data left; "+
			"run the command again with --snapshot, or if there is none, run 'kindlike delete cluster --name %[1]s'", r.Name)
	}
	for i, n := range r.survivors {
		if positions[i].Commit > 0 {
			r.withData = append(r.withData, n)
		}
	}
	return nil
}

func (r *recovery) describeLost() {
	r.result.Lost = observe.Names(r.lost)
	r.result.Unreachable = observe.Names(filter(r.lost, isUnreachable))
}

func (r *recovery) confirm(context.Context) error {
	r.describeLost()
	r.result.From, r.result.Rejoining = r.from.Name(), observe.Names(r.rejoining())
	r.result.Copy = etcdCopies + "/etcd-" + time.Now().UTC().Format("20060102-150405")
	if begun := r.records.Recovery; begun != nil {
		r.result.Copy = begun.Copy
	}
	if r.Confirm == nil {
		return nil
	}
	defer r.StopClock()()
	return r.Confirm(r.result)
}

func (r *recovery) rejoining() []*observe.Node {
	return filter(r.survivors, func(n *observe.Node) bool { return n != r.from })
}

func (r *recovery) rebuild(ctx context.Context) error {
	var plan steps.Plan
	plan.Add(steps.Step{Title: recording, Do: r.recordIntent})
	if err := r.run(ctx, &plan); err != nil {
		return err
	}
	running := r.observed.Select(func(n *observe.Node) bool { return n.Running && n.Joined() })
	if r.Snapshot != nil {
		perNode(&plan, steps.Step{Title: "Stopping pods"}, running, r.clearNode)
	}
	perNode(&plan, steps.Step{Title: "Keeping a copy of etcd's data"}, r.survivors, r.stopAndCopy)
	plan.Then(steps.Step{Title: "Starting etcd alone", Node: r.from.Name(), Do: r.startAlone})
	if r.Snapshot != nil {
		plan.Then(steps.Step{Title: restoringObjects, Node: r.from.Name(), Do: r.writeSnapshot})
	}
	for _, n := range r.rejoining() {
		plan.Then(steps.Step{Title: distro.RejoiningEtcd, Node: n.Name(), Do: func(ctx context.Context) error {
			r.RestartClock()
			return etcd.WipeData(ctx, n, r.recoverer(n).EtcdDir())
		}})
		r.recoverer(n).Rejoin(&plan, asMember(r.from))
	}
	perNode(&plan, steps.Step{Title: "Restarting the API's clients"}, running, r.restartClients)
	plan.Then(steps.Step{Title: "Restarting the API's clients", Do: r.restartServiceProxies})
	if r.Snapshot != nil {
		perNode(&plan, steps.Step{Title: restoringLabels}, running, r.markNode)
	}
	plan.Then(steps.Step{Title: recording, Do: func(ctx context.Context) error {
		next := r.records.Record
		next.Recovery = nil
		return r.records.commit(ctx, next)
	}})
	if err := r.run(ctx, &plan); err != nil {
		return fmt.Errorf("%w\nRun the command again to finish the recovery. If the data of %s is damaged, add --snapshot",
			err, r.from.Name())
	}
	return nil
}

func (r *recovery) recordIntent(ctx context.Context) error {
	next := r.records.InPhase(record.Leaving, r.result.Lost...)
	next.Recovery = &record.Recovery{Node: r.from.Name(), Copy: r.result.Copy}
	if r.Snapshot != nil {
		next.Recovery.Snapshot = cmp.Or(r.SnapshotGiven, r.Snapshot.Name)
	}
	return r.records.commit(ctx, next)
}

func (r *recovery) stopAndCopy(ctx context.Context, n *observe.Node) error {
	if err := r.recoverer(n).StopEtcd(ctx); err != nil {
		return err
	}
	if err := n.Updater.Claim(ctx, r.result.Copy, r.result.Copy+".new"); err != nil {
		return err
	}
	return etcd.CopyData(ctx, n, r.recoverer(n).EtcdDir(), r.result.Copy)
}

func (r *recovery) startAlone(ctx context.Context) error {
	if r.Snapshot != nil {
		if err := etcd.WipeData(ctx, r.from, r.recoverer(r.from).EtcdDir()); err != nil {
			return err
		}
	}
	for _, n := range r.survivors {
		n.APIProblem = errors.New("it is being recovered")
	}
	r.from.APIProblem = r.recoverer(r.from).StartAlone(ctx)
	return r.from.APIProblem
}

// restartClients is needed because resource versions may have gone back, and watches would miss what follows.
func (r *recovery) restartClients(ctx context.Context, n *observe.Node) error {
	if n.ControlPlane() {
		if err := n.API.AwaitReady(ctx); err != nil {
			return err
		}
	} else if err := (power{r.Cluster}).kubelet(n).Restart(ctx); err != nil {
		return err
	}
	clients := []string{"kube-proxy", "kindnet-cni", "coredns", "local-path-provisioner"}
	for _, name := range r.records.KeptAddons() {
		clients = append(clients, builtin.Program(name))
	}
	restart := cri.StopCommand(clients...)
	// An embedded containerd has restarted too.
	return kube.Retry(ctx, func() error { return node.Exec(ctx, n, restart...) })
}

func (r *recovery) restartServiceProxies(ctx context.Context) error {
	return parallel.Each(r.observed.Infrastructure.ServiceProxies, func(proxy provider.Machine) error {
		if err := proxy.Stop(ctx, true); err != nil {
			return err
		}
		return proxy.Start(ctx)
	})
}

// removeLost takes the path of any other removal, and of a start, which also finishes what the loss has cut off.
func (r *recovery) removeLost(ctx context.Context) error {
	r.RestartClock()
	r.describeLost()
	a := &apply{Cluster: r.Cluster, ApplyOptions: ApplyOptions{Goal: planner.Goal{Remove: r.result.Lost}, Forget: true}}
	a.NoWait = true
	err := inOrder(ctx, a.plan, a.reconcile)
	if errors.Is(err, ErrVolumesAtRisk) {
		flags := "--discard-volumes"
		if len(r.result.Unreachable) > 0 {
			flags += " --forget"
		}
		return fmt.Errorf("the API works again, but %w\nTo give them up, run 'kindlike delete node %s %s --name %s'",
			err, strings.Join(r.result.Lost, " "), flags, r.Name)
	} else if err != nil {
		return fmt.Errorf("the API works again, but the lost nodes are still listed: %w\n"+
			"Run the command again to remove them", err)
	}
	if err := r.observe(ctx); err != nil {
		return err
	}
	up := observe.Names(r.observed.Select(func(n *observe.Node) bool { return n.Running && n.Joined() }))
	s := &start{Cluster: r.Cluster, nodes: r.observed.Named(up), awaited: up}
	return inOrder(ctx, s.startAndWait, s.keepAddons)
}
