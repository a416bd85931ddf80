package container

import (
	"context"
	"errors"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/artifact/unused"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// Backend makes nodes as containers.
type Backend struct{}

var (
	_ provider.RegistryBackend = Backend{}
	_ provider.PruneBackend    = Backend{}
)

// Names has docker first: the engine is where a cluster is, and no setting that a later apply must repeat.
func (Backend) Names() []config.Provider {
	return []config.Provider{config.DockerProvider, config.PodmanProvider}
}

// Capabilities are all that there are.
func (Backend) Capabilities() node.Capabilities {
	return node.Capabilities{
		ProvisionsMachines: true, NodeImages: true, SharedKernel: true,
		PrivateNetwork: true, PowersOff: true, PublishesAPI: true,
	}
}

// Knows is false, since only the engine knows its clusters.
func (Backend) Knows(string) (bool, error) { return false, nil }

// Open connects to nothing.
func (Backend) Open(options provider.Options) provider.Connector {
	return &clusterProvider{Options: options, images: map[string]nodeimage.Image{}}
}

func chooseEngines(ctx context.Context) (engine.Set, error) {
	engines, err := engine.Choose(ctx, "")
	if err != nil {
		return engines, &provider.UnavailableError{Err: err, Absent: !engine.Installed()}
	}
	return engines, nil
}

// List includes kind's clusters.
func (Backend) List(ctx context.Context) (clusters []provider.Summary, err error) {
	engines, err := chooseEngines(ctx)
	if err != nil {
		return nil, err
	}
	defer engines.Close()
	for _, each := range engines.Engines {
		containers, err := engineClient{each}.list(ctx, "")
		if err != nil {
			return nil, err
		}
		for i, c := range containers {
			if i == 0 || containers[i-1].cluster != c.cluster {
				clusters = append(clusters, provider.Summary{Name: c.cluster, Provider: config.Provider(each.Name)})
			}
			summary := provider.MachineSummary{Name: c.name, Role: config.Role(c.role), State: c.state}
			summary.Address = addressText(c.address)
			last := &clusters[len(clusters)-1]
			last.Machines = append(last.Machines, summary)
		}
	}
	if engines.Unreachable != nil {
		return clusters, &provider.UnavailableError{Err: engines.Unreachable, Partial: true}
	}
	return clusters, nil
}

// Registries lists those of every engine.
func (Backend) Registries(ctx context.Context) (all []provider.Registry, err error) {
	engines, err := chooseEngines(ctx)
	if err != nil {
		return nil, err
	}
	defer engines.Close()
	for _, each := range engines.Engines {
		found, err := engineClient{each}.registries(ctx)
		caches, cachesErr := engineClient{each}.describeImageCache(ctx)
		if err := errors.Join(err, cachesErr); err != nil {
			return nil, err
		}
		all = slices.Concat(all, found, caches)
	}
	return all, nil
}

// DeleteRegistry removes the container and its volume.
func (Backend) DeleteRegistry(ctx context.Context, registry provider.Registry) error {
	engines, err := engine.Choose(ctx, string(registry.Provider))
	if err != nil {
		return err
	}
	defer engines.Close()
	client, port := engineClient{engines.Engines[0]}, registry.Port
	if registry.Cache != nil {
		return client.deleteImageCache(ctx)
	}
	if _, err := client.removeLabelled(ctx, registrySelector(port)); err != nil {
		return err
	}
	return ignoreNotFound(client.VolumeRemove(ctx, port.Name(), false))
}

// Prunable returns node images, the image cache, and what killed runs have left.
func (Backend) Prunable(ctx context.Context, store cache.Cache, all bool) ([]unused.Item, func(), error) {
	var items []unused.Item
	engines, problems := chooseEngines(ctx)
	for _, each := range engines.Engines {
		leftovers, leftoversErr := engineClient{each}.leftovers(ctx)
		images, imagesErr := (&nodeimage.Builder{Engine: each, Cache: store}).UnusedOnEngine(ctx, all)
		caches, cachesErr := engineClient{each}.unusedImageCache(ctx, all)
		items = slices.Concat(items, leftovers, caches, images)
		problems = errors.Join(problems, leftoversErr, cachesErr, imagesErr)
	}
	return items, engines.Close, problems
}
