package addons

import (
	"context"
	"fmt"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/load"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// PullImages gets those of a config's images that the engine lacks.
func (in *Installer) PullImages(ctx context.Context, desired *config.Cluster) error {
	if len(desired.Images) == 0 {
		return nil
	}
	source, release, err := load.Engine(ctx, in.Provider)
	if err != nil {
		return fmt.Errorf("%s: %w", desired.Locate("images"), err)
	}
	defer release()
	for i, image := range desired.Images {
		if err := in.pullIfMissing(ctx, source, image); err != nil {
			return fmt.Errorf("%s: %w", desired.Locate(fmt.Sprintf("images[%d]", i)), err)
		}
	}
	return nil
}

func (in *Installer) pullIfMissing(ctx context.Context, source *engine.Engine, image string) error {
	if have, err := source.HasImage(ctx, image); have || err != nil {
		return err
	}
	pull := func(meter *progress.Meter) error { return source.Pull(ctx, image, meter) }
	if err := in.Report.Measured("Pulling "+image, pull); err != nil {
		return fmt.Errorf("the engine does not have %s, and cannot pull it; check the name, or build it first\n  | %w",
			image, err)
	}
	return nil
}

func (in *Installer) loadImages(ctx context.Context, settings *config.Cluster, nodes []string) error {
	infra, err := in.Provider.Discover(ctx)
	if err != nil {
		return err
	}
	l := load.Load{
		Cluster: in.Name, Capabilities: in.Capabilities, Machines: infra.Machines, Nodes: nodes, Report: in.Report,
	}
	_, err = l.Run(ctx, load.FromEngine(in.Provider, settings.Images), nil)
	return err
}

// PlanForNewNodes gives nodes that have joined the cluster's images. They stay without them, so that is no failure.
func (in *Installer) PlanForNewNodes(settings *config.Cluster, nodes []string) *steps.Plan {
	plan := &steps.Plan{NoDiagnosis: true}
	if len(settings.Images) == 0 || len(nodes) == 0 {
		return plan
	}
	plan.Add(steps.Step{Title: load.Title, Do: func(ctx context.Context) error {
		err := in.PullImages(ctx, settings)
		if err == nil {
			err = in.loadImages(ctx, settings, nodes)
		}
		if err == nil || ctx.Err() != nil {
			return err
		}
		in.Report.Notef("Warning: the new nodes lack the config's images; "+
			"load them with 'kindlike load docker-image': %v", err)
		return nil
	}})
	return plan
}
