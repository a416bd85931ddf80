package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/kube/localpath"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/load"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const uncordoning = "Uncordoning nodes"

// join adds nodes to a cluster that is up: all of them, or none.
type join struct {
	provisioning
	options ApplyOptions
	// through is a control plane that stays.
	through *observe.Node

	rendered rendering
	entries  []record.Node
}

func (j *join) execute(ctx context.Context) error {
	ctx, end := j.watch(ctx)
	defer end()
	err := inOrder(ctx,
		j.resolveImages,
		j.redraft,
		j.announce,
		j.provisionMachines,
		j.connectControlPlanes,
		j.joinNodes,
		j.awaitUsable,
		j.recordMembers,
	)
	if err != nil {
		return j.rollBack(ctx, err)
	}
	return nil
}

func (j *join) announce(context.Context) error {
	j.warn(j.resolved.Warnings...)
	return nil
}

func (j *join) joinNodes(ctx context.Context) (err error) {
	connecting := steps.Step{Title: "Checking API server connectivity", NoDiagnosis: true}
	perNode(&j.plan, connecting, j.nodes(), j.checkConnectivity)
	j.planIntent()
	j.rendered, j.entries, err = j.render()
	if err != nil {
		return err
	}
	j.rendered.installer.Join(&j.plan, asMember(j.through))
	j.planKeepingEtcd(uncordoning, j.plan.All())
	podNetwork{j.Cluster, j.through.API, j.rendered.Rendered}.planUpdate(&j.plan, j.nodes())
	joined := j.plan.All()
	j.planRenewals(&j.plan, j.nodes(), joined)
	j.plan.Add(steps.Step{Title: load.Title, After: joined, NoDiagnosis: true, Do: j.copyLoadedImages})
	perNode(&j.plan, steps.Step{Title: uncordoning}, j.nodes(), func(ctx context.Context, n *observe.Node) error {
		return cordon(n, j.through, false)(ctx)
	})
	return j.run(ctx, &j.plan)
}

// copyLoadedImages gives the new nodes the images that were loaded into all others, before pods can ask for them.
func (j *join) copyLoadedImages(ctx context.Context) error {
	// Its API server may outlive its kubelet, and then no member counts as working.
	members := []node.Node{j.through.Node}
	for _, n := range filter(j.undisrupted(), func(n *observe.Node) bool { return n != j.through }) {
		members = append(members, n.Node)
	}
	var targets []load.Load
	for _, n := range j.nodes() {
		// Hosts may differ in their architectures.
		targets = append(targets, j.loader(provider.Infrastructure{Machines: []provider.Machine{n.Machine}}))
	}
	err := load.Copy(ctx, members, targets)
	// The member that is broken may be the one that these replace.
	if errors.Is(err, load.ErrUnreadable) && ctx.Err() == nil {
		j.Report.Notef("Warning: the new nodes lack any images that were loaded, so load those again; %v", err)
		return nil
	}
	return err
}

// planIntent records the new nodes before anything in the cluster is changed. Undoing it takes them out again.
func (j *join) planIntent() {
	recorded := j.plan.Then(steps.Step{
		Title: distro.Configuring,
		Do:    func(ctx context.Context) error { return j.records.commit(ctx, j.records.With(j.entries...)) },
		Undo: func(ctx context.Context) error {
			return j.records.commit(ctx, j.records.Without(observe.Names(j.nodes())...))
		},
	})
	lastControlPlane := recorded
	for i := range j.added {
		n, after := &j.added[i], recorded
		if n.ControlPlane() {
			// So that they are taken out of etcd one at a time.
			after = lastControlPlane
		}
		n.prepared = j.plan.Add(steps.Step{
			Title: distro.Configuring, Node: n.Name(), After: []*steps.Step{after},
			Do: func(ctx context.Context) error {
				// The others may have taken the record without this one.
				_, err := record.Read(ctx, n)
				return err
			},
			Undo: func(ctx context.Context) error { return j.rollBackNode(ctx, n.Node) },
		})
		if n.ControlPlane() {
			lastControlPlane = n.prepared
		}
	}
}

func (j *join) awaitUsable(ctx context.Context) error {
	if j.options.NoWait {
		return nil
	}
	return j.podNetwork(j.rendered.Rendered).awaitUsable(ctx, &j.plan, j.nodes())
}

func (j *join) recordMembers(ctx context.Context) error {
	names := observe.Names(j.nodes())
	j.plan.Then(steps.Step{
		Title: recording, Do: j.records.setPhase(record.Member, names), Undo: j.records.setPhase(record.Joining, names),
	})
	return j.run(ctx, &j.plan)
}

// checkConnectivity tries the connections that a new node will need.
func (j *join) checkConnectivity(ctx context.Context, n *observe.Node) error {
	api, err := j.observer.PKI.API(n.Node, j.rendered.Endpoint)
	if err != nil {
		return err
	}
	defer api.Close()
	ctx, cancel := context.WithTimeoutCause(ctx, 2*j.ProbeTimeout(), errors.New("check the firewall between the nodes"))
	defer cancel()
	if err := api.AwaitReady(ctx); err != nil {
		return fmt.Errorf("the node cannot reach the API at %s: %w", j.rendered.Endpoint, err)
	}
	for _, member := range j.observed.Etcd {
		if host := j.observed.Node(member.Node); !n.ControlPlane() || host == nil || !j.records.isMember(host) {
			continue
		}
		peer := netip.AddrPortFrom(member.Address(), etcd.PeerPort)
		conn, err := n.Dial(ctx, "tcp", peer.String())
		if err != nil {
			return fmt.Errorf("the node cannot reach etcd on %s at %s: %w", member.Node, peer, err)
		}
		_ = conn.Close()
	}
	return nil
}

func (j *join) rollBack(ctx context.Context, cause error) error {
	if j.options.Retain && j.plan.Undoable() {
		j.Report.Notef("Keeping the new nodes. Remove them with 'kindlike delete node'.")
		return cause
	}
	if err := j.undo(ctx, rollingBack, &j.plan); err != nil {
		return errors.Join(cause, fmt.Errorf("the join could not be undone: %w\n"+
			"'kindlike status --name %s' says what is left", err, j.Name))
	}
	return cause
}

// rollBackNode takes a node whose join has failed out of the cluster again.
func (j *join) rollBackNode(ctx context.Context, n *observe.Node) error {
	if n.ControlPlane() && !j.records.ExternalEtcd {
		if err := kube.Retry(ctx, func() error { return j.restoreQuorum(ctx, n) }); err != nil {
			return fmt.Errorf("etcd on %s: %w", j.through.Name(), err)
		}
	}
	if err := j.checkUnused(ctx, n); err != nil {
		return fmt.Errorf("%w; 'kindlike delete node %s --name %s' moves what is on it, and removes it",
			err, n.Name(), j.Name)
	}
	for _, stage := range (departure{j.Cluster, n, j.through}).leaveKubernetes() {
		if err := stage.Do(ctx); err != nil {
			return err
		}
	}
	return nil
}

// restoreQuorum is for a new control plane that got its vote and then died, so that there may be no quorum without it.
func (j *join) restoreQuorum(ctx context.Context, n *observe.Node) error {
	starting, cancel := context.WithTimeout(ctx, 4*j.ProbeTimeout())
	defer cancel()
	_ = n.Start(starting) // If the quorum does not need it, neither do we.
	return j.observer.Within(ctx, func(ctx context.Context) error { return j.through.Etcd.Health(ctx).Problem })
}

// checkUnused fails if a pod has got a volume on a node in the short time since it joined.
func (j *join) checkUnused(ctx context.Context, n *observe.Node) error {
	if err := cordon(n, j.through, true)(ctx); err != nil {
		return err
	}
	inventory, err := localpath.List(ctx, j.through.API, nil)
	if err == nil && inventory.AnyOn(n.Recorded.KubernetesName) {
		err = errors.New("the node has a volume already")
	}
	return err
}
