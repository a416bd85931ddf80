package lifecycle

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const recordingCluster = "Recording the cluster"

// bootstrap makes a cluster from nothing.
type bootstrap struct {
	provisioning
	options ApplyOptions
	target  *config.Cluster
	// resolve is resolveImages, but for a dry run that must connect to nothing.
	resolve phase
	// populate comes once the cluster is usable. The cluster is rolled back if that fails.
	populate *populate

	generatePKI func() (*distro.PKI, error)
}

func (b *bootstrap) execute(ctx context.Context) error {
	ctx, end := b.watch(ctx)
	defer end()
	err := inOrder(ctx,
		b.removeLeftovers,
		b.resolve,
		b.checkSnapshot,
		b.fetchAddons,
		b.redraft,
		b.announce,
		b.startGeneratingPKI,
		b.provisionMachines,
		b.awaitPKI,
		b.connectControlPlanes,
		b.installKubernetes,
		b.noteInstalled,
		b.populate.execute,
	)
	if err != nil {
		return b.rollBack(ctx, err)
	}
	return nil
}

func (b *bootstrap) removeLeftovers(ctx context.Context) error {
	if err := b.useDriver(b.target); err != nil {
		return err
	}
	var plan steps.Plan
	if infra := b.observed.Infrastructure; infra.Exists() || len(infra.ServiceProxies) > 0 {
		plan.Add(steps.Step{Title: "Removing what an unfinished run left", Do: func(ctx context.Context) error {
			_, err := b.deleteMachines(ctx)
			return err
		}})
	}
	err := b.run(ctx, &plan)
	b.setObserved(&observe.Cluster{Name: b.Name})
	b.request = b.renderer().request(b.target, b.target.NodeNames())
	return err
}

// checkSnapshot refuses, before any machine is made, a snapshot that the images cannot take.
func (b *bootstrap) checkSnapshot(context.Context) error {
	for _, image := range b.resolved.Nodes {
		if b.options.From == nil || image.Uninspected {
			continue
		}
		if err := CheckSnapshot(b.options.From.Snapshot, b.target.Distro, image.Version); err != nil {
			return err
		}
	}
	return nil
}

func (b *bootstrap) announce(context.Context) error {
	b.warn(slices.Concat(b.target.Warnings(), b.draft.Warnings, b.resolved.Warnings)...)
	with := fmt.Sprint("Kubernetes ", b.resolved.Nodes[b.target.Nodes[0].Name].Version)
	if b.target.Distro != config.Kubeadm {
		with = string(b.target.Distro) + " and " + with
	}
	b.Announce("Creating cluster %q with %s ...", b.Name, with)
	return nil
}

// startGeneratingPKI makes the keys while the machines start.
func (b *bootstrap) startGeneratingPKI(context.Context) error {
	return b.Effect(func() error {
		b.generatePKI = sync.OnceValues(b.driver.GeneratePKI)
		go func() { _, _ = b.generatePKI() }()
		return nil
	})
}

func (b *bootstrap) awaitPKI(context.Context) error {
	return b.Effect(func() (err error) {
		b.observer.PKI, err = b.generatePKI()
		return err
	})
}

func (b *bootstrap) installKubernetes(ctx context.Context) error {
	b.planFirstRecords()
	rendered, entries, err := b.render()
	if err != nil {
		return err
	}
	b.records.Record = b.firstRecord(rendered.Network, entries)

	network := podNetwork{b.Cluster, b.firstControlPlane().API, rendered.Rendered}
	controlPlanesDone := rendered.installer.Bootstrap(&b.plan)
	network.planUpdate(&b.plan, b.nodes())
	installed := b.plan.All()
	isWorker := func(n *observe.Node) bool { return !n.ControlPlane() }
	b.planRenewals(&b.plan, filter(b.nodes(), isWorker), installed)
	renewing := b.planRenewals(&b.plan, filter(b.nodes(), (*observe.Node).ControlPlane), controlPlanesDone)
	b.planMembership(renewing)
	b.planKeepingEtcd(recordingCluster, controlPlanesDone)
	if b.options.NoWait {
		return b.run(ctx, &b.plan)
	}
	recorded := b.plan.All()
	settled := network.planWaits(&b.plan, installed, b.nodes())
	b.populate.planBaseline(&b.plan, slices.Concat(recorded, settled))
	return network.runUntilUsable(ctx, &b.plan)
}

// noteInstalled has later phases see the cluster as one that exists. A dry run goes on with the stand-ins.
func (b *bootstrap) noteInstalled(context.Context) error {
	installed := &observe.Cluster{
		Name: b.Name, Nodes: b.nodes(), Record: b.records.InPhase(record.Member, b.target.NodeNames()...),
		Infrastructure: provider.Infrastructure{Endpoint: b.endpoint},
	}
	for _, n := range installed.Nodes {
		n.Recorded.Phase = record.Member
	}
	b.setObserved(installed)
	return nil
}

// planFirstRecords gives each machine the record before any of Kubernetes, so that a later run can tell what it is.
func (b *bootstrap) planFirstRecords() {
	for i := range b.added {
		n := &b.added[i]
		n.writable = b.plan.Add(steps.Step{
			Title: distro.Configuring, Detail: "Writing the record", Node: n.Name(), After: []*steps.Step{n.writable},
			Do: func(ctx context.Context) error { return record.Write(ctx, n, b.records.Record) },
		})
		n.prepared = b.plan.Add(steps.Barrier(distro.Configuring, n.writable, n.prepared))
	}
}

func (b *bootstrap) firstRecord(network node.Network, entries []record.Node) record.Record {
	settings := *b.target
	settings.Nodes, settings.Manifests, settings.KubernetesVersion = nil, nil, ""
	if network.Tunnel == node.WireGuard {
		settings.Networking.Encryption = config.WireGuard
	}
	first := b.firstControlPlane()
	return record.Record{
		ID: rand.Text(), Generation: 1, Provider: string(b.connector.Name()), Distribution: string(settings.Distro),
		KubernetesVersion: first.image.Version.String(), Source: first.image.Source,
		CreateTimeoutSeconds: int(b.Timeout.Seconds()), PatchRules: record.CurrentPatchRules,
		ExternalEtcd: network.ExternalEtcd, Config: &settings, InitNode: first.Recorded.Config, Nodes: entries,
	}
}

// planMembership records the control planes as soon as they are complete. From then on, a run
// that is cut off leaves a cluster to finish, and not one to make again.
func (b *bootstrap) planMembership(controlPlanesDone []*steps.Step) {
	after := slices.Clone(controlPlanesDone)
	names := map[config.Role][]string{}
	for _, n := range b.added {
		// The first record must not land after a later one.
		after = append(after, n.prepared)
		names[n.Role] = append(names[n.Role], n.Name())
	}
	b.plan.Add(steps.Step{
		Title: recordingCluster, After: after, Do: b.records.setPhase(record.Member, names[config.ControlPlane]),
	})
	if workers := names[config.Worker]; len(workers) > 0 {
		b.plan.Then(steps.Step{Title: recordingCluster, Do: b.records.setPhase(record.Member, workers)})
	}
}

func (b *bootstrap) rollBack(ctx context.Context, cause error) error {
	if b.options.Retain && b.plan.Undoable() {
		b.Report.Notef("Keeping the nodes. Remove them with 'kindlike delete cluster --name %s'.", b.Name)
		return cause
	}
	if err := b.undo(ctx, rollingBack, &b.plan); err != nil {
		return errors.Join(cause, fmt.Errorf("the nodes could not be removed (%w); 'kindlike apply' finishes the cluster, "+
			"and 'kindlike delete cluster --name %s' removes it", err, b.Name))
	}
	return cause
}
