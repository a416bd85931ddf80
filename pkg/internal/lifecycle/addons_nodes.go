package lifecycle

import (
	"context"
	"fmt"
	"os"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/load"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/imageload"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// This file gives nodes what the add-ons need there: the images, and a kubelet that metrics-server can verify.

// keepAddons is for nodes that may have missed an add-on, or lost it. It returns when the add-ons work there.
func (c *Cluster) keepAddons(ctx context.Context, nodes []*observe.Node) error {
	kept := c.records.KeptAddons()
	if len(kept) == 0 {
		return nil
	}
	plan := steps.Plan{NoDiagnosis: true}
	c.planAddonImages(&plan, kept)
	c.planKubeletCertificates(&plan, c.records.Config, nodes)
	if err := c.run(ctx, &plan); err != nil {
		return err
	}
	return c.awaitAddons(ctx, kept, nodes)
}

// keepAddons leaves out a start that has no quorum, and so no API.
func (s *start) keepAddons(ctx context.Context) error {
	if s.network.api == nil {
		return nil
	}
	return s.Cluster.keepAddons(ctx, s.members)
}

// prepareForAddons comes before any removal, which may evict an add-on's pod to a new node.
// The wait until the cluster is usable then covers the kubelets' restarts.
func (r *reconcile) prepareForAddons(ctx context.Context) error {
	if len(r.change.Target.Addons) == 0 {
		return nil
	}
	plan := steps.Plan{NoDiagnosis: true}
	if kept := r.records.KeptAddons(); len(r.joined) > 0 && len(kept) > 0 {
		r.planAddonImages(&plan, kept)
	}
	// New nodes have got their certificates with their other files.
	if r.options.Config != nil {
		staying := r.observed.Named(r.change.Target.NodeNames())
		r.planKubeletCertificates(&plan, r.change.Target, filter(staying, func(n *observe.Node) bool {
			return n.Up() && !n.IsNew()
		}))
	}
	return r.run(ctx, &plan)
}

func (a *apply) awaitAddonsOnNewNodes(ctx context.Context) error {
	if a.NoWait || len(a.change.Join) == 0 {
		return nil
	}
	return a.awaitAddons(ctx, a.records.KeptAddons(), a.observed.Named(a.change.Join))
}

// planKubeletCertificates goes one node at a time, since a node's pods are not ready just after its kubelet's restart.
func (c *Cluster) planKubeletCertificates(plan *steps.Plan, settings *config.Cluster, nodes []*observe.Node) {
	certifier, needed := c.driver.(distro.KubeletCertifier)
	if !needed || !settings.HasAddon(config.Metrics) {
		return
	}
	var previous []*steps.Step
	for _, n := range nodes {
		previous = []*steps.Step{plan.Add(steps.Step{
			Title: "Checking the kubelets' certificates", Node: n.Name(), After: previous,
			Do: func(ctx context.Context) error { return certifier.CertifyKubelet(ctx, n, n.Addresses, c.observer.PKI) },
		})}
	}
}

// planAddonImages gives the images to every node that runs.
func (c *Cluster) planAddonImages(plan *steps.Plan, names []config.Addon) *steps.Step {
	return plan.Add(steps.Step{Title: "Loading the add-ons' images", Do: func(ctx context.Context) error {
		infra, err := c.infrastructure(ctx)
		if err != nil {
			return err
		}
		byArch, err := c.loader(infra, observe.Names(c.undisrupted())...).ByArch(ctx)
		if err != nil {
			return err
		}
		for arch, nodes := range byArch {
			if _, err := nodes.Run(ctx, c.addonImages(names, arch), nil); err != nil {
				return err
			}
		}
		return nil
	}})
}

// addonImages takes each image from another node where one has it, so that a cluster needs its source only once.
func (c *Cluster) addonImages(names []config.Addon, arch string) load.Source {
	return func(ctx context.Context, loader *imageload.Loader) ([]imageload.Loaded, error) {
		for _, name := range names {
			everywhere, err := loader.Spread(ctx, c.records.Addons[name].Image)
			if err == nil && !everywhere {
				err = c.loadFromSource(ctx, loader, name, arch)
			}
			if err != nil {
				return nil, err
			}
		}
		return nil, nil
	}
}

func (c *Cluster) loadFromSource(ctx context.Context, loader *imageload.Loader, name config.Addon, arch string) error {
	installed := c.records.Addons[name]
	software, err := c.software.Get(ctx, name, arch, installed.Source)
	if err != nil {
		return err
	}
	if software.Image != installed.Image {
		return fmt.Errorf("no %s node has the image %s, and the source has %s; "+
			"remove the add-on %s with 'kindlike apply', and add it again", arch, installed.Image, software.Image, name)
	}
	archive, err := os.Open(software.ImagePath())
	if err != nil {
		return err
	}
	defer archive.Close()
	_, err = load.FromArchive(archive)(ctx, loader)
	return err
}
