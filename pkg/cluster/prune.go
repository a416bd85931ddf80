package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/artifact/unused"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/backends"
)

// PruneOptions say how much to prune.
type PruneOptions struct {
	// All also takes the node images, cache entries and image cache that a new cluster would use.
	All bool
	// DryRun only lists.
	DryRun bool
}

// Pruned is one thing that [Manager.Prune] removed, or would.
type Pruned struct {
	// Kind is "image", "cache", "image-cache", "container" or "network". Later versions may add kinds.
	Kind string `json:"kind"`
	// Name is the engine's, or a path in the cache.
	Name string `json:"name"`
	// Size is in bytes, or 0 where it is not known. Images count the layers that they share.
	Size int64 `json:"size"`
}

// Prune removes the node images and bundles that this version would not use, downloads and an image cache
// unused for 30 days, and what killed runs have left. It never takes a cluster, a local registry, an image that a
// container has, or one that the user has named. It waits for builds and creates that share the cache.
// After an error, it still returns what it removed.
func (m *Manager) Prune(ctx context.Context, options PruneOptions) (pruned []Pruned, err error) {
	store, err := cache.Default(m.reporter())
	if err != nil {
		return nil, err
	}
	if !options.DryRun {
		release, err := store.Exclude(ctx)
		if err != nil {
			return nil, withCause(ctx, err)
		}
		defer release()
	}
	var items []unused.Item
	var problems error
	for _, pruner := range backends.With[provider.PruneBackend]() {
		own, release, err := pruner.Prunable(ctx, store, options.All)
		defer release()
		items = append(items, own...)
		problems = errors.Join(problems, m.excuseSilentEngine(ctx, err))
	}
	cached, err := nodeimage.UnusedInCache(store, options.All)
	for _, item := range append(items, cached...) {
		if !options.DryRun {
			if err := item.Remove(ctx); err != nil {
				problems = errors.Join(problems, fmt.Errorf("removing %s: %w", item.Name, err))
				continue
			}
		}
		pruned = append(pruned, Pruned{Kind: string(item.Kind), Name: item.Name, Size: item.Size})
	}
	return pruned, withCause(ctx, errors.Join(problems, err))
}

// excuseSilentEngine is for a user whose clusters are all elsewhere, and who may have no engine.
func (m *Manager) excuseSilentEngine(ctx context.Context, err error) error {
	if _, silent := errors.AsType[*provider.UnavailableError](err); !silent {
		return err
	}
	if elsewhere, _, _ := list(ctx); len(elsewhere) == 0 {
		return err
	}
	m.reporter().Notef("Pruning only the cache, because no engine answers.")
	return nil
}

// keepFromPruning protects the images and bundles that a call is about to use.
func (m *Manager) keepFromPruning(ctx context.Context) (release func()) {
	store, err := cache.Default(m.reporter())
	if err != nil {
		return func() {}
	}
	return store.Use(ctx)
}
