package lifecycle

import (
	"context"
	"maps"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons/builtin"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// This file has a reset leave the add-ons as the config says, whichever the saved state has.

// keepAddonCRDs adds the definitions that the target lacks. Their source may no longer be at hand.
func (r *reset) keepAddonCRDs(ctx context.Context) error {
	var missing []string
	for _, name := range r.records.KeptAddons() {
		for _, definition := range builtin.CRDNames(name) {
			if key := objects.CRDs + "/" + definition; r.target[key] == nil {
				missing = append(missing, key)
			}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	live, err := r.readObjects(ctx)
	r.target = maps.Clone(r.target)
	for _, key := range missing {
		if live[key] != nil {
			r.target[key] = live[key]
		}
	}
	return err
}

// followAddons installs the add-ons that the target lacks, or has in another version, and removes the others.
func (r *reset) followAddons(ctx context.Context) error {
	kept := r.records.KeptAddons()
	plan := steps.Plan{NoDiagnosis: true}
	r.planAddonInstall(&plan, filter(kept, func(name config.Addon) bool {
		image, _ := builtin.ImageIn(r.target, name)
		return image != r.records.Addons[name].Image
	}))
	for _, name := range config.Addons() {
		if _, saved := builtin.ImageIn(r.target, name); saved && !slices.Contains(kept, name) {
			r.planAddonRemoval(&plan, name)
		}
	}
	r.addonsDiffered = len(plan.All()) > 0
	if r.addonsDiffered {
		if err := r.run(ctx, &plan); err != nil {
			return err
		}
	}
	return r.awaitAddons(ctx, kept, r.working())
}
