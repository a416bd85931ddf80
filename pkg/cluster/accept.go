package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/internal/interruptible"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/distro/drivers"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/backends"
)

// accept finds every mistake in a config and its options that can be found with no connection.
// It returns the config as it is recorded, and a call for its cluster.
func (m *Manager) accept(given *config.Cluster, options CreateOptions) (*config.Cluster, call, error) {
	given = cmp.Or(given, &config.Cluster{})
	desired := given.WithDefaults()
	backend, unknown := backendFor(desired)
	if err := errors.Join(unknown, desired.Validate()); err != nil {
		return nil, call{}, err
	}
	desired, err := desired.WithAbsolutePaths()
	if err != nil {
		return nil, call{}, err
	}
	desired.KubernetesVersion = cmp.Or(options.KubernetesVersion, desired.KubernetesVersion)
	c := call{name: desired.Name, timeout: options.Timeout, awaitBoot: true, backend: backend, options: provider.Options{
		Software:      nodeimage.Request{KubernetesVersion: desired.KubernetesVersion, Source: options.Source},
		ImageFromFlag: options.Image != "", Force: options.Force, InstallPackages: options.InstallPackages,
	}}
	if given.Provider != "" {
		c.options.Name = desired.Provider
	}
	desired.Provider = backend.Names()[0]
	for i := range desired.Nodes {
		desired.Nodes[i].Image = cmp.Or(options.Image, desired.Nodes[i].Image)
	}
	driver, err := drivers.New(desired, m.reporter())
	if err != nil {
		return nil, call{}, err
	}
	if desired.DistroBinary == "" {
		c.options.Software.Distro, _ = driver.(nodeimage.Distro)
	}
	if options.Force && (backend.Capabilities().ProvisionsMachines || driver.Requirements().Wipe == nil) {
		return nil, call{}, errors.New("--force is only for k0s on hosts; leave it out")
	}
	return desired, c, errors.Join(checkInstallPackages(c), checkImages(c, desired))
}

func checkInstallPackages(c call) error {
	if c.options.InstallPackages && c.backend.Capabilities().NodeImages {
		return fmt.Errorf("--install-packages is not supported with the provider %s; leave it out", c.backend.Names()[0])
	}
	return nil
}

func checkImages(c call, desired *config.Cluster) error {
	namesNoImage := func(n config.Node) bool { return n.Image == "" }
	// Add-ons are in no image, so they can have a source beside one.
	forAddons := len(desired.Addons) > 0 && c.options.Software.KubernetesVersion == ""
	switch {
	case c.options.ImageFromFlag && !c.backend.Capabilities().NodeImages:
		return fmt.Errorf("--image is not supported with the provider %s, which installs a bundle; "+
			"use --kubernetes-version or --source", desired.Provider)
	case c.options.Software.Chooses() && !forAddons && !slices.ContainsFunc(desired.Nodes, namesNoImage):
		return errors.New("an image has its Kubernetes in it already; give either the image, or a version and source")
	}
	return nil
}

// checkSurroundings finds what is wrong with a config in files that it names, and in other providers.
func checkSurroundings(ctx context.Context, c call, desired *config.Cluster) (err error) {
	if desired == nil {
		return nil
	}
	if !c.dryRun {
		err = interruptible.Do(ctx, func() error { return drivers.CheckFiles(desired) })
	}
	return errors.Join(err, checkOneProvider(ctx, c, desired))
}

// checkOneProvider keeps a name from meaning two clusters.
func checkOneProvider(ctx context.Context, c call, desired *config.Cluster) error {
	other, err := backends.Of(desired.Name)
	if err != nil || other.Names()[0] == c.backend.Names()[0] {
		return err
	}
	if knows, _ := other.Knows(desired.Name); knows {
		return provider.NameConflict(desired, other.Names()[0])
	}
	// What does not answer has no cluster to mistake for this one.
	clusters, _ := other.List(ctx)
	for _, each := range clusters {
		if each.Name == desired.Name {
			return provider.NameConflict(desired, each.Provider)
		}
	}
	return nil
}
