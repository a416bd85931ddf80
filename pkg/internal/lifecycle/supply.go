package lifecycle

import (
	"context"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// The titles of the steps that bring machines, and then make them run commands.
var (
	supplying = map[config.Provider]string{config.DockerProvider: "Creating nodes", config.SSHProvider: "Preparing hosts"}
	booting   = map[config.Provider]string{config.DockerProvider: "Booting nodes", config.SSHProvider: "Installing containerd and the images"}
)

// delivery is new machines, and the plan that has made them and goes on to use them.
type delivery struct {
	steps.Plan
	newcomers []newcomer
	endpoint  provider.Endpoint
	batch     provider.Batch
}

func (d *delivery) firstControlPlane() newcomer {
	return d.newcomers[slices.IndexFunc(d.newcomers, func(n newcomer) bool { return n.ControlPlane() })]
}

func (d *delivery) close() {
	if d.batch != nil {
		d.batch.Close()
	}
}

// deliver makes an order's machines, and plans their boot. If one stops unasked, stopped is called.
func (o *Operation) deliver(ctx context.Context, d *delivery, wanted provider.Request, resolved provider.Resolved, stopped func(error)) error {
	// Stand-ins are all that a dry run has.
	d.newcomers, d.endpoint = o.standIns(wanted.Config, resolved), resolved.Example
	if wanted.Joining {
		d.endpoint = wanted.Infrastructure.Endpoint
	}
	made := d.Add(steps.Step{Title: supplying[wanted.Config.Provider], Do: func(ctx context.Context) (err error) {
		var machines []provider.Machine
		d.batch = o.Provider.NewBatch(wanted, resolved)
		machines, d.endpoint, err = d.batch.Make(ctx, stopped)
		for i, machine := range machines {
			d.newcomers[i] = newcomer{Node: o.observer.NewNode(machine), software: resolved.Nodes[machine.Name()]}
			o.observed.Nodes = append(o.observed.Nodes, d.newcomers[i].Node)
		}
		return err
	}, Undo: func(ctx context.Context) error { return d.batch.Remove(ctx) }})
	if o.DryRun != nil {
		for _, n := range d.newcomers {
			d.Add(steps.Step{Title: supplying[wanted.Config.Provider], Node: n.Name()})
		}
	}
	if err := o.run(ctx, &d.Plan); err != nil {
		return err
	}
	for i, n := range d.newcomers {
		d.newcomers[i].prepared = d.Add(steps.Step{Title: booting[wanted.Config.Provider], Node: n.Name(), After: []*steps.Step{made}, Do: n.AwaitBoot})
		if d.newcomers[i].writable = d.newcomers[i].prepared; n.WritableAtOnce {
			d.newcomers[i].writable = made
		}
	}
	return nil
}

// connect gives the new control planes their clients.
func (o *Operation) connect(newcomers []newcomer) error {
	for _, n := range newcomers {
		if n.ControlPlane() && o.DryRun == nil {
			if err := o.observer.Attach(n.Node); err != nil {
				return err
			}
		}
	}
	return nil
}

// describe fills in the newcomers' entries for the record, and returns them.
func (o *Operation) describe(newcomers []newcomer, target *config.Cluster, outcome distro.Rendered) (entries []record.Node) {
	for i, wanted := range target.Nodes {
		for _, n := range newcomers {
			if n.Name() != wanted.Name {
				continue
			}
			n.Recorded.Config, n.Recorded.KubernetesName, n.Recorded.LabelsAndTaints = wanted, outcome.Nodes[i].KubernetesName, outcome.Nodes[i].LabelsAndTaints
			entries = append(entries, n.Recorded)
			if o.DryRun != nil {
				o.DryRun.Nodes = append(o.DryRun.Nodes, RehearsedNode{Node: n.Recorded, NodeImage: n.software, ShownConfig: outcome.Nodes[i].ShownConfig})
			}
			o.Log.Debug(string(target.Distro)+" config:\n"+outcome.Nodes[i].ShownConfig, "node", n.Name())
		}
	}
	return entries
}
