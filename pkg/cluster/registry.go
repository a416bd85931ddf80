package cluster

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/imagecache"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/backends"
)

// ImageCacheName is the image cache's [Registry.Host].
const ImageCacheName = imagecache.Name

// Registry is a local registry, which clusters get with [config.Cluster.RegistryPort], or the image cache.
type Registry struct {
	// Host starts the names of its images, such as "localhost:5001". The image cache has [ImageCacheName], and no port.
	Host     string          `json:"host"`
	Port     int32           `json:"port"`
	Provider config.Provider `json:"provider"`
	// State is "running", another word of the engine's, or "missing" if only its content is left.
	State string `json:"state"`
	// Clusters are those that use it.
	Clusters []string `json:"clusters"`
	// Cache is set for the image cache.
	Cache *CacheUsage `json:"cache,omitempty"`
}

// CacheUsage is in bytes. Both fields are 0 for a cache that has lost its container.
type CacheUsage struct {
	Size  int64 `json:"size"`
	Limit int64 `json:"limit"`
}

func hostOf(r provider.Registry) string {
	if r.Cache != nil {
		return ImageCacheName
	}
	return r.Port.Host()
}

// Registries lists each engine's local registries, and then its image cache.
func (m *Manager) Registries(ctx context.Context) (registries []Registry, err error) {
	err = eachRegistry(ctx, func(_ provider.RegistryBackend, r provider.Registry) error {
		listed := Registry{
			Host: hostOf(r), Port: int32(r.Port), Provider: r.Provider,
			State: r.State, Clusters: append([]string{}, r.Clusters...),
		}
		if r.Cache != nil {
			listed.Cache = &CacheUsage{Size: r.Cache.Size, Limit: r.Cache.Limit}
		}
		registries = append(registries, listed)
		return nil
	})
	return registries, err
}

func eachRegistry(ctx context.Context, do func(provider.RegistryBackend, provider.Registry) error) error {
	for _, keeper := range backends.With[provider.RegistryBackend]() {
		registries, err := keeper.Registries(ctx)
		for i := 0; err == nil && i < len(registries); i++ {
			err = do(keeper, registries[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// DeleteRegistryOptions say how to delete a registry.
type DeleteRegistryOptions struct {
	// Force deletes one that clusters use. [Manager.Apply] gives them an empty one again.
	Force bool
}

// DeleteRegistry removes a local registry and its images. Port 0 means [config.DefaultRegistryPort].
// A registry that is not there is no error.
func (m *Manager) DeleteRegistry(ctx context.Context, port int32, options DeleteRegistryOptions) error {
	return m.deleteRegistry(ctx, localregistry.Port(cmp.Or(port, config.DefaultRegistryPort)).Host(), options)
}

// DeleteImageCache is [Manager.DeleteRegistry] for the image cache. Clusters that lose it pull from the registries.
func (m *Manager) DeleteImageCache(ctx context.Context, options DeleteRegistryOptions) error {
	return m.deleteRegistry(ctx, ImageCacheName, options)
}

func (m *Manager) deleteRegistry(ctx context.Context, host string, options DeleteRegistryOptions) error {
	deleted := false
	err := eachRegistry(ctx, func(keeper provider.RegistryBackend, r provider.Registry) error {
		if hostOf(r) != host {
			return nil
		}
		if len(r.Clusters) > 0 && !options.Force {
			return fmt.Errorf("the clusters %q use the registry %s; delete them first, or add --force", r.Clusters, host)
		}
		deleted = true
		return keeper.DeleteRegistry(ctx, r)
	})
	if err != nil {
		return err
	}
	if deleted {
		m.reporter().Notef("Deleted the registry %s, and its images.", host)
	} else {
		m.reporter().Notef("There is no registry at %s.", host)
	}
	return nil
}
