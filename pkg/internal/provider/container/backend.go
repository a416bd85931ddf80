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
func (Backend) Open(options provider.Options) provider.Connector { return &Cluster{Options: options} }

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
		containers, err := (&Provider{Engine: each}).List(ctx, "")
		if err != nil {
			return nil, err
		}
		for i, c := range containers {
			if i == 0 || containers[i-1].Cluster != c.Cluster {
				clusters = append(clusters, provider.Summary{Name: c.Cluster, Provider: config.Provider(each.Name)})
			}
			last := &clusters[len(clusters)-1]
			last.Machines = append(last.Machines, c.summary())
		}
	}
	if engines.Silent != nil {
		return clusters, &provider.UnavailableError{Err: engines.Silent, Partial: true}
	}
	return clusters, nil
}

func (c *Container) summary() provider.MachineSummary {
	summary := provider.MachineSummary{Name: c.name, Role: config.Role(c.Role), State: c.State}
	if c.Address.IsValid() {
		summary.Address = c.Address.String()
	}
	return summary
}

// Registries lists those of every engine.
func (Backend) Registries(ctx context.Context) (all []provider.Registry, err error) {
	engines, err := chooseEngines(ctx)
	if err != nil {
		return nil, err
	}
	defer engines.Close()
	for _, each := range engines.Engines {
		found, err := (&Provider{Engine: each}).Registries(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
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
	return (&Provider{Engine: engines.Engines[0]}).DeleteRegistry(ctx, registry.Port)
}

// Prunable returns node images, and what killed runs have left.
func (Backend) Prunable(ctx context.Context, store cache.Cache, all bool) ([]unused.Item, func(), error) {
	var items []unused.Item
	engines, problems := chooseEngines(ctx)
	for _, each := range engines.Engines {
		leftovers, leftoversErr := (&Provider{Engine: each}).Unused(ctx)
		images, imagesErr := (&nodeimage.Builder{Engine: each, Cache: store}).UnusedOnEngine(ctx, all)
		items = slices.Concat(items, leftovers, images)
		problems = errors.Join(problems, leftoversErr, imagesErr)
	}
	return items, engines.Close, problems
}
