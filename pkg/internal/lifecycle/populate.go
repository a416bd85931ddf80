package lifecycle

import (
	"context"
	"errors"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const savingBaseline = "Saving the baseline"

// populate puts in a new cluster what its user has asked for, and saves the result as its baseline.
type populate struct {
	*apply
	target *config.Cluster
	// baseline is nil for a cluster that cannot be reset.
	baseline *baseline
}

func (p *populate) execute(ctx context.Context) error {
	// Controllers make the cluster's own objects only while a create waits.
	if !p.NoWait && !p.records.ExternalEtcd {
		p.baseline = &baseline{Nodes: p.snapshotNodes()}
	}
	return inOrder(ctx, p.installAddons, p.readPristine, p.restoreSnapshot, p.applyManifests, p.finish)
}

func (p *populate) installAddons(ctx context.Context) error {
	return p.run(ctx, p.addons.Plan(p.target, p.via().API, p.target.NodeNames()))
}

// readPristine may wait for finish if nothing is to come, and so costs a plain create no time.
func (p *populate) readPristine(ctx context.Context) error {
	if p.From == nil && len(p.target.Manifests) == 0 {
		return nil
	}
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
	if err := inOrder(ctx, r.chooseTarget, r.compare, r.restore, r.moveStrandedVolumes); err != nil {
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

func (p *populate) finish(ctx context.Context) error {
	// Without a published API, the kubeconfig takes a new observation, which ends the connection to etcd.
	if !p.capabilities.PublishesAPI {
		return inOrder(ctx, p.saveBaseline, p.writeKubeconfig)
	}
	return parallel.Each([]phase{p.writeKubeconfig, p.saveBaseline}, func(each phase) error { return each(ctx) })
}

func (p *populate) saveBaseline(ctx context.Context) error {
	return p.Effect(func() error {
		defer p.Timeline.Begin(savingBaseline)()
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
	})
}
