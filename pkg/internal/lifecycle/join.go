package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const (
	checkingReach = "Checking the way to the API"
	opening       = "Opening nodes to pods"
)

// join adds nodes to a cluster that is up: all of them, or none.
func (o *Operation) join(ctx context.Context, change planner.Change) error {
	if len(change.Join) == 0 {
		return nil
	}
	wanted := machineRequest(o.driver, change.Target, change.Join, &o.observed.Infrastructure)
	resolved, err := o.prepare(ctx, wanted)
	if err != nil {
		return err
	}
	rehearsed, err := o.rehearse(change.Target, resolved, o.observed.Infrastructure.Endpoint)
	if err != nil {
		return err
	}
	wanted.Network = rehearsed.Rendered().Network
	o.warn(resolved.Warnings)

	d := &delivery{}
	defer d.close()
	err = o.admit(ctx, d, wanted, resolved, o.via(slices.Concat(change.Clear, change.Remove)...))
	switch {
	case err == nil && o.DryRun == nil && len(change.Remove) > 0:
		// The removals may have to go through a control plane that has only now joined.
		return o.observe(ctx)
	case err == nil || !d.Undoable():
		return err
	case o.Retain:
		o.Report.Notef("Keeping the new nodes. Remove them with 'kindlike delete node'.")
		return err
	}
	if failure := o.undo(ctx, removingOwn, &d.Plan); failure != nil {
		return errors.Join(err, fmt.Errorf("the join could not be undone: %w\n'kindlike status --name %s' says what is left", failure, o.Cluster))
	}
	return err
}

func (o *Operation) admit(ctx context.Context, d *delivery, wanted provider.Request, resolved provider.Resolved, via *observe.Node) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	if err := o.deliver(ctx, d, wanted, resolved, fail); err != nil {
		return err
	}
	if err := o.connect(d.newcomers); err != nil {
		return err
	}
	var (
		outcome distro.Rendered
		entries []record.Node
		names   = observe.Names(nodesOf(d.newcomers))
	)
	perNode(&d.Plan, checkingReach, nodesOf(d.newcomers), func(ctx context.Context, n *observe.Node) error { return o.checkReach(ctx, n, outcome) })
	announced := d.Then(steps.Step{
		Title: distro.Configuring,
		Do:    func(ctx context.Context) error { return o.commit(ctx, o.record.With(entries...)) },
		Undo:  func(ctx context.Context) error { return o.commit(ctx, o.record.Without(names...)) },
	})
	lastControlPlane := announced
	for i, n := range d.newcomers {
		after := announced
		if n.ControlPlane() {
			// So that they are taken out of etcd one at a time.
			after = lastControlPlane
		}
		d.newcomers[i].prepared = d.Add(steps.Step{
			Title: distro.Configuring, Node: n.Name(), After: []*steps.Step{after},
			// The others may have taken the record without this one.
			Do:   func(ctx context.Context) error { _, err := record.Read(ctx, n); return err },
			Undo: func(ctx context.Context) error { return o.withdraw(ctx, n.Node, via) },
		})
		if n.ControlPlane() {
			lastControlPlane = d.newcomers[i].prepared
		}
	}
	design, err := o.design(wanted.Config, d.newcomers, d.endpoint)
	if err != nil {
		return err
	}
	outcome = design.Rendered()
	entries = o.describe(d.newcomers, wanted.Config, outcome)
	design.Join(&d.Plan, asMember(via))
	o.planKeepingEtcd(&d.Plan, opening, d.newcomers, d.All())
	o.planPodNetwork(&d.Plan, via.API, nodesOf(d.newcomers))
	perNode(&d.Plan, opening, nodesOf(d.newcomers), func(ctx context.Context, n *observe.Node) error { return cordon(n, via, false)(ctx) })
	if err := o.run(ctx, &d.Plan); err != nil {
		return err
	}
	if !o.NoWait {
		if err := o.awaitUsable(ctx, &d.Plan, nodesOf(d.newcomers), outcome.Expected); err != nil {
			return err
		}
	}
	d.Then(steps.Step{
		Title: recording,
		Do:    func(ctx context.Context) error { return o.commit(ctx, o.record.InPhase(record.Member, names...)) },
		Undo:  func(ctx context.Context) error { return o.commit(ctx, o.record.InPhase(record.Joining, names...)) },
	})
	return o.run(ctx, &d.Plan)
}

// checkReach tries the ways that a new node will need, before anything in the cluster is changed.
func (o *Operation) checkReach(ctx context.Context, n *observe.Node, outcome distro.Rendered) error {
	api, err := o.observer.Credentials.API(n.Node, outcome.Endpoint)
	if err != nil {
		return err
	}
	defer api.Close()
	ctx, cancel := context.WithTimeoutCause(ctx, 2*o.Brief(), errors.New("check the firewall between the nodes"))
	defer cancel()
	if err := api.AwaitReady(ctx); err != nil {
		return fmt.Errorf("it cannot reach the API at %s: %w", outcome.Endpoint, err)
	}
	for _, member := range o.observed.Etcd {
		if host := o.observed.Node(member.Node); !n.ControlPlane() || host == nil || !o.isMember(host) {
			continue
		}
		peer := netip.AddrPortFrom(member.Address(), etcd.PeerPort)
		conn, err := n.Dial(ctx, "tcp", peer.String())
		if err != nil {
			return fmt.Errorf("it cannot reach etcd on %s at %s: %w", member.Node, peer, err)
		}
		_ = conn.Close()
	}
	return nil
}

// withdraw takes a node whose join has failed out of the cluster again.
func (o *Operation) withdraw(ctx context.Context, n, via *observe.Node) error {
	if n.ControlPlane() && !o.record.ExternalEtcd {
		// If it got the vote and then died, there may be no quorum without it.
		if err := kube.Retry(ctx, func() error {
			startCtx, cancel := context.WithTimeout(ctx, 4*o.Brief())
			defer cancel()
			_ = n.Start(startCtx) // If the quorum does not need it, neither do we.
			return o.observer.Within(ctx, func(ctx context.Context) error { return via.Etcd.Health(ctx).Problem })
		}); err != nil {
			return fmt.Errorf("etcd on %s: %w", via.Name(), err)
		}
	}
	if err := keepIfUsed(ctx, n, via); err != nil {
		return fmt.Errorf("%w; 'kindlike delete node %s --name %s' moves what is on it, and removes it", err, n.Name(), o.Cluster)
	}
	for _, stage := range o.leavingStages(n) {
		if err := stage.do(ctx, n, via); err != nil {
			return err
		}
	}
	return nil
}

// keepIfUsed fails if a pod has got a volume on a node in the short time since it joined.
func keepIfUsed(ctx context.Context, n, via *observe.Node) error {
	if err := cordon(n, via, true)(ctx); err != nil {
		return err
	}
	inventory, err := localpath.List(ctx, via.API, nil)
	if err == nil && inventory.AnyOn(n.Recorded.KubernetesName) {
		err = errors.New("the node has a volume already")
	}
	return err
}
