package lifecycle

import (
	"context"
	"reflect"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// update brings the labels and taints of the nodes that stay in line, and records the adopted ones.
// With restore, it also undoes changes that were made by hand.
func (o *Operation) update(ctx context.Context, plan *steps.Plan, c *changing, restore bool) (updated []string, err error) {
	var (
		change, outcome = c.Change, c.outcome
		entries, old    []record.Node
		via             = o.via(change.Remove...)
	)
	for i, wanted := range change.Target.Nodes {
		if slices.Contains(change.Join, wanted.Name) {
			continue
		}
		n := o.observed.Node(wanted.Name)
		entry := n.Recorded
		remark := planner.NodeEdit{Old: entry.LabelsAndTaints, New: outcome.Nodes[i].LabelsAndTaints, Restore: restore && !slices.Contains(change.Extra, wanted.Name)}
		needed := remark.Needed(n)
		if needed {
			updated = append(updated, wanted.Name)
			plan.Add(steps.Step{Title: "Updating labels and taints", Node: wanted.Name, Do: func(ctx context.Context) error {
				return via.API.EditNode(ctx, entry.KubernetesName, remark.Apply)
			}, Undo: func(ctx context.Context) error {
				return via.API.EditNode(ctx, entry.KubernetesName, planner.NodeEdit{Old: remark.New, New: remark.Old}.Apply)
			}})
		}
		if needed || entry.Phase != record.Member || !reflect.DeepEqual(entry.Config.Schedulable, wanted.Schedulable) || entry.Config.SSH.Host != wanted.SSH.Host {
			entry.Config.Labels, entry.Config.Taints, entry.Config.Schedulable = wanted.Labels, wanted.Taints, wanted.Schedulable
			entry.Config.SSH, entry.LabelsAndTaints, entry.Phase = wanted.SSH, remark.New, record.Member
			entries = append(entries, entry)
			before := entry
			before.Config, before.LabelsAndTaints = n.Recorded.Config, n.Recorded.LabelsAndTaints
			old = append(old, before)
		}
	}
	if len(change.Adopt) > 0 {
		plan.Add(o.revoking(via))
	}
	for _, n := range o.observed.Named(change.Adopt) {
		plan.Add(steps.Step{Title: opening, Node: n.Name(), Do: cordon(n, via, false)})
	}
	if settings, moved := o.withFilesOf(change.Target); len(entries) > 0 || moved {
		plan.Then(steps.Step{Title: recording, Do: func(ctx context.Context) error {
			next := o.record.With(entries...)
			next.Config = settings
			return o.commit(ctx, next)
		}, Undo: func(ctx context.Context) error { return o.commit(ctx, o.record.With(old...)) }})
	}
	return updated, o.run(ctx, plan)
}

// withFilesOf returns the recorded settings with the files, variables and images that a config names, which later joins will read.
func (o *Operation) withFilesOf(target *config.Cluster) (settings *config.Cluster, moved bool) {
	settings = new(*o.record.Config)
	if moved = len(target.Registries) > 0 && !reflect.DeepEqual(settings.Registries, target.Registries); moved {
		o.warn([]string{"registries names other files or variables than before. Only nodes that join from now on get what is in them"})
	}
	moved = moved || settings.DistroBinary != target.DistroBinary || settings.DistroImages != target.DistroImages || !slices.Equal(settings.Images, target.Images)
	settings.Images = target.Images
	settings.Registries, settings.DistroBinary, settings.DistroImages = target.Registries, target.DistroBinary, target.DistroImages
	return settings, moved
}
