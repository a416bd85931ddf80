package cluster

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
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
	all, err := connect(ctx, "")
	if err != nil {
		return nil, err
	}
	defer all.close()
	for _, provider := range all {
		found, err := provider.Registries(ctx)
		if err != nil {
			return nil, err
		}
		for _, r := range found {
			registries = append(registries, Registry{
				Host: r.Port.Host(), Port: int32(r.Port), Provider: provider.Name, State: r.State, Clusters: append([]string{}, r.Clusters...),
			})
		}
	}
	return registries, nil
}

// DeleteRegistryOptions say how to delete a registry.
type DeleteRegistryOptions struct {
	// Force deletes one that clusters use. [Manager.Apply] gives them an empty one again.
	Force bool
}

// DeleteRegistry removes a local registry and its images. Port 0 means [config.DefaultRegistryPort].
// A registry that is not there is no error.
func (m *Manager) DeleteRegistry(ctx context.Context, port int32, options DeleteRegistryOptions) error {
	wanted := localregistry.Port(cmp.Or(port, config.DefaultRegistryPort))
	all, err := connect(ctx, "")
	if err != nil {
		return err
	}
	defer all.close()
	deleted := false
	for _, provider := range all {
		found, err := provider.Registries(ctx)
		if err != nil {
			return err
		}
		for _, r := range found {
			if r.Port != wanted {
				continue
			}
			if len(r.Clusters) > 0 && !options.Force {
				return fmt.Errorf("the clusters %q use the registry %s; delete them first, or add --force", r.Clusters, wanted.Host())
			}
			if err := provider.DeleteRegistry(ctx, wanted); err != nil {
				return err
			}
			deleted = true
		}
	}
	if deleted {
		m.reporter().Notef("Deleted the registry %s, and its images.", wanted.Host())
	} else {
		m.reporter().Notef("There is no registry at %s.", wanted.Host())
	}
	return nil
}
