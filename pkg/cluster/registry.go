package cluster

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/backends"
)

// Registry is a local registry, which clusters get with [config.Cluster.RegistryPort].
type Registry struct {
	// Host starts the names of its images, such as "localhost:5001".
	Host     string          `json:"host"`
	Port     int32           `json:"port"`
	Provider config.Provider `json:"provider"`
	// State is "running", another word of the engine's, or "missing" if only its content is left.
	State string `json:"state"`
	// Clusters are those that use it.
	Clusters []string `json:"clusters"`
}

// Registries lists the local registries.
func (m *Manager) Registries(ctx context.Context) (registries []Registry, err error) {
	err = eachRegistry(ctx, func(_ provider.RegistryBackend, r provider.Registry) error {
		registries = append(registries, Registry{
			Host: r.Port.Host(), Port: int32(r.Port), Provider: r.Provider,
			State: r.State, Clusters: append([]string{}, r.Clusters...),
		})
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
	desired := localregistry.Port(cmp.Or(port, config.DefaultRegistryPort))
	deleted := false
	err := eachRegistry(ctx, func(keeper provider.RegistryBackend, r provider.Registry) error {
		if r.Port != desired {
			return nil
		}
		if len(r.Clusters) > 0 && !options.Force {
			return fmt.Errorf("the clusters %q use the registry %s; delete them first, or add --force",
				r.Clusters, r.Port.Host())
		}
		deleted = true
		return keeper.DeleteRegistry(ctx, r)
	})
	if err != nil {
		return err
	}
	if deleted {
		m.reporter().Notef("Deleted the registry %s, and its images.", desired.Host())
	} else {
		m.reporter().Notef("There is no registry at %s.", desired.Host())
	}
	return nil
}
