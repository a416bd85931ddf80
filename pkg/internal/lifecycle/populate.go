package lifecycle

import (
	"context"
	"errors"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const savingBaseline = "Saving the baseline"

// populate puts in a new cluster what its user has asked for, and saves the result as its baseline.
type populate struct {
	*apply
	target *config.Cluster
	// baseline is nil for a cluster that cannot be reset. That includes one whose create does not wait, since
	// the controllers have then not made the cluster's own objects.
	baseline *baseline
}

// planBaseline begins the baseline. A cluster that gets no more objects saves it at once, beside the last checks.
func (p *populate) planBaseline(plan *steps.Plan, after []*steps.Step) {
	if p.records.ExternalEtcd {
		return
	}
	p.baseline = &baseline{Nodes: p.snapshotNodes()}
	if p.From == nil && !addons.CreatesObjects(p.target) {
		plan.Add(steps.Step{Title: savingBaseline, After: after, NoDiagnosis: true, Do: p.saveBaseline})
	}
}

func (p *populate) execute(ctx context.Context) error {
	return inOrder(ctx,
		p.installAddons,
		p.readPristine,
		p.restoreSnapshot,
		p.applyManifests,
		p.finishBaseline,
		p.writeKubeconfig,
	)
}

func (p *populate) installAddons(ctx context.Context) error {
	if err := p.run(ctx, p.addons.Plan(p.target, p.via().API, p.target.NodeNames())); err != nil {
		return err
	}
	return p.changeAddons(ctx, p.target)
}

func (p *populate) readPristine(ctx context.Context) error {
	return p.Effect(func() error { return p.readPristineOnce(ctx) })
}

func (p *populate) readPristineOnce(ctx context.Context) error {
	if p.baseline == nil || p.baseline.Pristine != nil {
		return nil
	}
	pristine, err := p.readObjects(ctx)
	if errors.Is(err, errUnreadable) && p.From == nil {
		p.baseline = nil
		return nil
	}
	p.baseline.Pristine = pristine.Encode()
	return err
}

func (p *populate) restoreSnapshot(ctx context.Context) error {
	if p.From == nil {
		return nil
	}
	if p.records.ExternalEtcd {
		return p.checkRestorable(ctx)
	}
	r := &reset{Cluster: p.Cluster, ResetOptions: ResetOptions{Snapshot: p.From}, baseline: p.baseline}
	if err := inOrder(ctx, r.chooseTarget, r.compare, r.restore, r.moveStrandedVolumes, r.followAddons); err != nil {
		return err
	}
	plan := steps.Plan{NoDiagnosis: true}
	plan.Add(steps.Step{Title: savingBaseline, Do: func(ctx context.Context) error {
		p.baseline.Volumes = p.From.Volumes
		cloned, err := r.asBaseline(ctx)
		if err != nil {
			return err
		}
		p.baseline.Cloned = cloned.Encode()
		return copyBaselineVolumes(ctx, p.baseline, p.From, p.baselineHolders())
	}})
	return p.run(ctx, &plan)
}

func (p *populate) applyManifests(ctx context.Context) error {
	return p.run(ctx, p.addons.PlanManifests(p.target, p.via().API))
}

func (p *populate) finishBaseline(ctx context.Context) error {
	if p.baseline == nil || p.baseline.Generation > 0 {
		return nil
	}
	return p.Effect(func() error {
		defer p.Timeline.Begin(savingBaseline)()
		return p.saveBaseline(ctx)
	})
}

func (p *populate) saveBaseline(ctx context.Context) error {
	if err := p.readPristineOnce(ctx); err != nil || p.baseline == nil {
		return err
	}
	p.baseline.Manifests = p.addons.Manifests
	if len(p.baseline.Manifests) > 0 {
		if err := p.captureApplied(ctx, p.baseline); err != nil {
			return err
		}
	}
	return p.writeBaseline(ctx, p.baseline)
}
