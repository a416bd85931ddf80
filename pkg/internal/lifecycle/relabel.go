package lifecycle

import (
	"context"
	"reflect"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// updateNodes brings the labels and taints of the nodes that stay in line, and records the adopted ones.
// With a config, it also undoes changes that were made by hand.
func (r *reconcile) updateNodes(ctx context.Context) error {
	var entries, old []record.Node
	plan, via := &r.relabelling, r.via(r.change.Remove...)
	for i, desired := range r.change.Target.Nodes {
		if slices.Contains(r.change.Join, desired.Name) {
			continue
		}
		n := r.observed.Node(desired.Name)
		edit := planner.NodeEdit{
			Old: n.Recorded.LabelsAndTaints, New: r.draft.Nodes[i].LabelsAndTaints,
			Restore: r.options.Config != nil && !slices.Contains(r.change.Extra, desired.Name),
		}
		needed := edit.Needed(n)
		if needed {
			r.relabelled = append(r.relabelled, desired.Name)
			plan.Add(relabel(n, via, edit))
		}
		if needed || isOutdated(n.Recorded, desired) {
			before := n.Recorded
			before.Phase = record.Member
			old = append(old, before)
			entries = append(entries, updatedEntry(before, desired, edit.New))
		}
	}
	if len(r.change.Adopt) > 0 {
		plan.Add(revokeJoinTokens(via))
	}
	for _, n := range r.observed.Named(r.change.Adopt) {
		plan.Add(steps.Step{Title: uncordoning, Node: n.Name(), Do: cordon(n, via, false)})
	}
	if settings, changed := r.updatedSettings(); changed || len(entries) > 0 {
		plan.Then(steps.Step{
			Title: recording,
			Do: func(ctx context.Context) error {
				next := r.records.With(entries...)
				next.Config = settings
				return r.records.commit(ctx, next)
			},
			Undo: func(ctx context.Context) error { return r.records.commit(ctx, r.records.With(old...)) },
		})
	}
	return r.run(ctx, plan)
}

func relabel(n, via *observe.Node, edit planner.NodeEdit) steps.Step {
	name, reverse := n.Recorded.KubernetesName, planner.NodeEdit{Old: edit.New, New: edit.Old}
	return steps.Step{
		Title: "Updating labels and taints", Node: n.Name(),
		Do:   func(ctx context.Context) error { return via.API.EditNode(ctx, name, edit.Apply) },
		Undo: func(ctx context.Context) error { return via.API.EditNode(ctx, name, reverse.Apply) },
	}
}

func isOutdated(entry record.Node, desired config.Node) bool {
	return entry.Phase != record.Member || entry.Config.SSH.Host != desired.SSH.Host ||
		!reflect.DeepEqual(entry.Config.Schedulable, desired.Schedulable)
}

func updatedEntry(entry record.Node, desired config.Node, given record.LabelsAndTaints) record.Node {
	entry.Config.Labels = desired.Labels
	entry.Config.Taints = desired.Taints
	entry.Config.Schedulable = desired.Schedulable
	entry.Config.SSH = desired.SSH
	entry.LabelsAndTaints = given
	return entry
}

// updatedSettings returns the recorded settings with the files and images that the config names.
// Later joins will read those.
func (r *reconcile) updatedSettings() (_ *config.Cluster, changed bool) {
	settings, target := *r.records.Config, r.change.Target
	changed = !slices.Equal(settings.Images, target.Images) ||
		settings.DistroBinary != target.DistroBinary || settings.DistroImages != target.DistroImages
	settings.Images = target.Images
	settings.DistroBinary, settings.DistroImages = target.DistroBinary, target.DistroImages
	return &settings, changed
}
