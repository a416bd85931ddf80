package lifecycle

import (
	"cmp"
	"context"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons/builtin"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/load"
)

// This file gets the add-ons' software, and refuses add-ons that cannot be had, before anything is changed.

// fetchAddons comes before any machine is made, since a failure afterwards would take the cluster with it.
func (b *bootstrap) fetchAddons(ctx context.Context) error {
	for _, image := range b.resolved.Nodes {
		if err := addons.CheckVersion(b.target, image.Version); err != nil && !image.Uninspected {
			return err
		}
	}
	return b.Effect(func() error {
		for _, image := range b.resolved.Nodes {
			for _, name := range b.target.Addons {
				if _, err := b.software.Get(ctx, name, image.Arch, image.Source); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// checkAddons is fetchAddons for a cluster that exists.
func (a *apply) checkAddons(ctx context.Context) error {
	if a.Config == nil || len(a.Config.Addons) == 0 {
		return nil
	}
	version, _ := kubeversion.Parse(a.records.KubernetesVersion) // A damaged one is refused when it is rendered.
	if a.ApplyOptions.Upgrade.Version.Minor > version.Minor {
		version = a.ApplyOptions.Upgrade.Version
	}
	// A dry run has not started a cluster that is down.
	if err := addons.CheckVersion(a.Config, version); err != nil || !a.via().Serving() {
		return err
	}
	for _, name := range filter(a.Config.Addons, a.lacksAddon) {
		if err := builtin.CheckVacant(ctx, a.via().API, name); err != nil {
			return err
		}
		if err := a.Effect(func() error {
			_, err := a.addonSoftware(ctx, name)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) lacksAddon(name config.Addon) bool {
	_, listed := c.records.Addons[name]
	return !listed
}

// addonSoftware is for the architecture of a control plane.
func (c *Cluster) addonSoftware(ctx context.Context, name config.Addon) (nodeimage.SourcedAddon, error) {
	arch, err := load.Arch(ctx, c.via())
	if err != nil {
		return nodeimage.SourcedAddon{}, err
	}
	return c.software.Get(ctx, name, arch, cmp.Or(c.records.Addons[name].Source, c.records.Source))
}

func (c *Cluster) readAddonCRDs(ctx context.Context, name config.Addon) ([]byte, error) {
	software, err := c.addonSoftware(ctx, name)
	if err != nil {
		return nil, err
	}
	return software.CRDs()
}
