package lifecycle

import (
	"context"
	"maps"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons/builtin"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// AddonsResult says what was done about the config's add-ons.
type AddonsResult struct {
	Added, Removed []config.Addon
	// IngressURLs are set if the cluster has the ingress.
	IngressURLs []string
}

// addonChange brings the add-ons of a usable cluster to its config. Each step goes by what is there,
// so the next run finishes one that was cut off.
type addonChange struct {
	*Cluster
	wanted []config.Addon
	noWait bool
	// entries are what the record is to list: those that it has, and the added ones.
	entries map[config.Addon]record.Addon
	result  *AddonsResult
}

// changeAddons does nothing for a cluster that neither has add-ons nor wants any.
func (a *apply) changeAddons(ctx context.Context, target *config.Cluster) error {
	if len(target.Addons)+len(a.records.Addons)+len(a.records.Config.Addons) == 0 {
		return nil
	}
	c := &addonChange{Cluster: a.Cluster, wanted: target.Addons, noWait: a.NoWait, result: &a.result.Addons}
	for _, name := range config.Addons() {
		switch _, listed := a.records.Addons[name]; {
		case target.HasAddon(name) && !slices.Contains(a.records.KeptAddons(), name):
			c.result.Added = append(c.result.Added, name)
		case !target.HasAddon(name) && listed:
			c.result.Removed = append(c.result.Removed, name)
		}
	}
	return inOrder(ctx, c.fetchAdded, c.recordIntent, c.remove, c.install)
}

func (c *addonChange) fetchAdded(ctx context.Context) error {
	c.entries = map[config.Addon]record.Addon{}
	maps.Copy(c.entries, c.records.Addons)
	return c.Effect(func() error {
		for _, name := range filter(c.wanted, c.lacksAddon) {
			software, err := c.addonSoftware(ctx, name)
			if err != nil {
				return err
			}
			c.entries[name] = record.Addon{Image: software.Image, Source: software.Source}
		}
		return nil
	})
}

func (c *addonChange) recordIntent(ctx context.Context) error {
	if len(c.result.Added) == 0 && slices.Equal(c.records.Config.Addons, c.wanted) {
		return nil
	}
	var plan steps.Plan
	plan.Add(steps.Step{Title: recording, Do: func(ctx context.Context) error {
		next := c.records.Record
		next.Config = new(*next.Config)
		next.Config.Addons, next.Addons = c.wanted, c.entries
		return c.records.commit(ctx, next)
	}})
	return c.run(ctx, &plan)
}

func (c *addonChange) remove(ctx context.Context) error {
	if len(c.result.Removed) == 0 {
		return nil
	}
	plan := steps.Plan{NoDiagnosis: true}
	for _, name := range c.result.Removed {
		c.planAddonRemoval(&plan, name)
	}
	plan.Then(steps.Step{Title: recording, Do: func(ctx context.Context) error {
		next := c.records.Record
		next.Addons = maps.Clone(next.Addons)
		for _, name := range c.result.Removed {
			delete(next.Addons, name)
		}
		return c.records.commit(ctx, next)
	}})
	return c.run(ctx, &plan)
}

func (c *Cluster) planAddonRemoval(plan *steps.Plan, name config.Addon) {
	plan.Add(steps.Step{Title: "Removing " + builtin.Program(name), Do: func(ctx context.Context) error {
		if proxies := c.serviceProxies(); proxies != nil && name == config.Ingress {
			if err := builtin.CloseIngress(ctx, proxies); err != nil {
				return err
			}
		}
		return builtin.Remove(ctx, c.via().API, name)
	}})
}

// serviceProxies is nil for a provider that has no port forwards.
func (c *Cluster) serviceProxies() provider.ServiceProxyProvider {
	proxies, _ := c.provider.(provider.ServiceProxyProvider)
	return proxies
}

func (c *addonChange) install(ctx context.Context) error {
	plan := steps.Plan{NoDiagnosis: true}
	c.planAddonInstall(&plan, c.wanted)
	if slices.Contains(c.wanted, config.Ingress) {
		plan.Add(steps.Step{Title: "Publishing the ingress", Do: c.publishIngress})
	}
	if err := c.run(ctx, &plan); err != nil || c.noWait {
		return err
	}
	return c.awaitAddons(ctx, c.wanted, c.working())
}

// planAddonInstall loads the images first, so that no kubelet tries to pull them, and backs off.
func (c *Cluster) planAddonInstall(plan *steps.Plan, names []config.Addon) {
	if len(names) == 0 {
		return
	}
	images := c.planAddonImages(plan, names)
	for _, name := range names {
		title, after := "Installing "+builtin.Program(name), []*steps.Step{images}
		if len(builtin.CRDNames(name)) > 0 {
			after = append(after, plan.Add(steps.Step{Title: title, Detail: "CRDs", Do: func(ctx context.Context) error {
				return builtin.InstallCRDs(ctx, c.via().API, name, func() ([]byte, error) { return c.readAddonCRDs(ctx, name) })
			}}))
		}
		plan.Add(steps.Step{Title: title, After: after, Do: func(ctx context.Context) error {
			settings := builtin.Settings{Image: c.records.Addons[name].Image, Forwarded: c.serviceProxies() != nil}
			return builtin.Install(ctx, c.via().API, name, settings)
		}})
	}
}

func (c *addonChange) publishIngress(ctx context.Context) error {
	proxies := c.serviceProxies()
	if proxies == nil {
		c.result.IngressURLs = builtin.NodePortURLs(c.via().Addresses.Primary())
		return nil
	}
	token, err := addons.ServiceProxyToken(ctx, c.via().API)
	if err == nil {
		c.result.IngressURLs, err = builtin.ForwardIngress(ctx, proxies, token)
	}
	return err
}
