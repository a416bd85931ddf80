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
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/kubelet"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Rehearse fills in DryRun with the making of a new cluster. It asks the provider nothing that needs a connection.
func (o *Operation) Rehearse(wanted *config.Cluster, furnish Furnisher) error {
	o.begin()
	o.observed, o.offline = &observe.Cluster{Name: o.Cluster}, true
	return o.found(context.Background(), planner.WithNames(wanted), Request{Furnish: furnish})
}

// found makes a cluster from nothing.
func (o *Operation) found(ctx context.Context, target *config.Cluster, request Request) error {
	if err := o.drive(target); err != nil {
		return err
	}
	if err := o.clearRemains(ctx); err != nil {
		return err
	}
	wanted := machineRequest(o.driver, target, target.NodeNames(), nil)
	resolved, err := o.prepare(ctx, wanted)
	if err != nil {
		return err
	}
	rehearsed, err := o.rehearse(target, resolved, resolved.Example)
	if err != nil {
		return err
	}
	wanted.Network = rehearsed.Rendered().Network
	o.warn(slices.Concat(target.Warnings(), rehearsed.Rendered().Warnings, resolved.Warnings))
	if o.DryRun == nil {
		made := string(target.Distro) + " and "
		if target.Distro == config.Kubeadm {
			made = ""
		}
		o.Report.Notef("Creating cluster %q with %sKubernetes %s ...", o.Cluster, made, resolved.Nodes[target.Nodes[0].Name].Version)
	}

	d := &delivery{}
	defer d.close()
	if err = o.install(ctx, d, wanted, resolved); err == nil {
		err = o.furnish(ctx, request.Furnish, target, d.firstControlPlane().API, nodesOf(d.newcomers))
	}
	if err == nil && o.DryRun == nil && request.Publish != nil {
		err = request.Publish(ctx)
	}
	switch {
	case err == nil || !d.Undoable():
	case o.Retain:
		o.Report.Notef("Keeping the nodes. Remove them with 'kindlike delete cluster --name %s'.", o.Cluster)
	default:
		if failure := o.undo(ctx, removingOwn, &d.Plan); failure != nil {
			err = errors.Join(err, fmt.Errorf("the nodes could not be removed (%w); 'kindlike apply' finishes the cluster, and 'kindlike delete cluster --name %s' removes it", failure, o.Cluster))
		}
	}
	return err
}

const removingOwn = "Removing what this run made"

func (o *Operation) clearRemains(ctx context.Context) error {
	var plan steps.Plan
	if o.observed.Infrastructure.Exists() || len(o.observed.Infrastructure.ServiceProxies) > 0 {
		plan.Add(steps.Step{Title: "Removing what an unfinished run left", Do: func(ctx context.Context) error {
			_, err := o.Provider.Delete(ctx)
			return err
		}})
	}
	err := o.run(ctx, &plan)
	o.observed, o.record = &observe.Cluster{Name: o.Cluster}, record.Record{}
	return err
}

func (o *Operation) install(ctx context.Context, d *delivery, wanted provider.Request, resolved provider.Resolved) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	// The keys are made while the machines start.
	makeKeys := sync.OnceValues(o.driver.GeneratePKI)
	if o.DryRun == nil {
		go func() { _, _ = makeKeys() }()
	}
	if err := o.deliver(ctx, d, wanted, resolved, fail); err != nil {
		return err
	}
	if o.DryRun == nil {
		access, err := makeKeys()
		if o.observer.Credentials = access; err != nil {
			return err
		}
	}
	if err := o.connect(d.newcomers); err != nil {
		return err
	}
	for i, n := range d.newcomers {
		recorded := d.Add(steps.Step{Title: distro.Configuring, Detail: "Writing the record", Node: n.Name(), After: []*steps.Step{n.writable}, Do: func(ctx context.Context) error {
			return record.Write(ctx, n, o.record)
		}})
		d.newcomers[i].writable, d.newcomers[i].prepared = recorded, d.Add(steps.Barrier(distro.Configuring, recorded, n.prepared))
	}
	design, err := o.design(wanted.Config, d.newcomers, d.endpoint)
	if err != nil {
		return err
	}
	outcome := design.Rendered()
	first := d.firstControlPlane()
	settings := *wanted.Config
	settings.Nodes, settings.Manifests = nil, nil
	if outcome.Network.Tunnel == node.WireGuard {
		settings.Networking.Encryption = config.WireGuard
	}
	o.record = record.Record{
		ID: rand.Text(), Source: first.software.Source, Generation: 1, Provider: o.Provider.Name(), Distribution: string(settings.Distro), KubernetesVersion: first.software.Version.String(),
		CreateTimeoutSeconds: int(o.Timeout.Seconds()), ExternalEtcd: outcome.Network.ExternalEtcd, Config: &settings, Nodes: o.describe(d.newcomers, wanted.Config, outcome),
	}
	o.record.InitNode = first.Recorded.Config
	o.record.PatchRules = record.CurrentPatchRules

	founded := design.Bootstrap(&d.Plan)
	o.planPodNetwork(&d.Plan, first.API, nodesOf(d.newcomers))
	installed := d.All()
	o.planMembership(d, founded)
	o.planKeepingEtcd(&d.Plan, recordingCluster, d.newcomers, founded)
	if !o.NoWait {
		nodes := nodesOf(d.newcomers)
		readiness.Plan(&d.Plan, installed, first.API, targets(nodes), outcome.Expected, o.prober(first.API, outcome.Expected, nodes))
		planRoutes(&d.Plan, first.API, outcome.Expected, nodes)
	}
	if err := o.run(ctx, &d.Plan); err != nil {
		return err
	}
	if caveat := outcome.Expected.Caveat(); caveat != "" && !o.NoWait && o.DryRun == nil {
		o.Report.Notef("%s", caveat)
	}
	return nil
}

const recordingCluster = "Recording the cluster"

// planKeepingEtcd has an etcd that a patch has put on a tmpfs outlast a restart of the engine.
func (o *Operation) planKeepingEtcd(plan *steps.Plan, title string, newcomers []newcomer, after []*steps.Step) {
	for _, n := range newcomers {
		if !o.hasStaticEtcd(n.Node) {
			continue
		}
		plan.Add(steps.Step{Title: title, Detail: "Checking etcd's disk", Node: n.Name(), After: after, Do: func(ctx context.Context) error {
			_, err := kubelet.KeepEtcd(ctx, n)
			return err
		}})
	}
}

// planMembership records the control planes as soon as they are complete. From then on, a run
// that is cut off leaves a cluster to finish, and not one to make again.
func (o *Operation) planMembership(d *delivery, founded []*steps.Step) {
	const title = recordingCluster
	var controlPlanes, workers []string
	for _, n := range d.newcomers {
		// The first record must not land after a later one.
		if founded = append(founded, n.prepared); n.ControlPlane() {
			controlPlanes = append(controlPlanes, n.Name())
		} else {
			workers = append(workers, n.Name())
		}
	}
	admit := func(names []string) func(context.Context) error {
		return func(ctx context.Context) error { return o.commit(ctx, o.record.InPhase(record.Member, names...)) }
	}
	d.Add(steps.Step{Title: title, After: founded, Do: admit(controlPlanes)})
	if len(workers) > 0 {
		d.Then(steps.Step{Title: title, Do: admit(workers)})
	}
}

func nodesOf(newcomers []newcomer) (nodes []*observe.Node) {
	for _, n := range newcomers {
		nodes = append(nodes, n.Node)
	}
	return nodes
}
