package container

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/docker/docker/api/types/volume"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/unused"
	"github.com/kindlike/kindlike/pkg/internal/node/imagecache"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// imageCacheLife is how long prune leaves a cache that no cluster uses, as it does downloads.
const imageCacheLife = 30 * 24 * time.Hour

// imageCacheUsers names the clusters whose record has the cache on. With a name, it asks only that cluster.
func (e engineClient) imageCacheUsers(ctx context.Context, cluster string) ([]string, error) {
	containers, err := e.list(ctx, cluster)
	settings := recordedSettings(ctx, containers)
	maps.DeleteFunc(settings, func(_ string, recorded *config.Cluster) bool { return !recorded.ImageCache })
	return slices.Sorted(maps.Keys(settings)), err
}

// describeImageCache returns the engine's cache, if it has one.
func (e engineClient) describeImageCache(ctx context.Context) ([]provider.Registry, error) {
	volumes, err := e.VolumeList(ctx, volume.ListOptions{Filters: labelFilter(imageCacheLabel)})
	cache, cacheErr := e.imageCache(ctx)
	if err := errors.Join(err, cacheErr); err != nil || (cache == nil && len(volumes.Volumes) == 0) {
		return nil, err
	}
	found := provider.Registry{Provider: config.Provider(e.Name), State: "missing", Cache: &protocol.ImageCacheUsage{}}
	if cache != nil {
		found.State = cache.state
		// One that cannot say what it holds must still be listed, so that it can be deleted.
		*found.Cache, _ = readImageCacheFile(ctx, cache, protocol.ImageCacheUsageName, *found.Cache)
	}
	found.Clusters, err = e.imageCacheUsers(ctx, "")
	return []provider.Registry{found}, err
}

func (e engineClient) deleteImageCache(ctx context.Context) error {
	if _, err := e.removeLabelled(ctx, imageCacheLabel); err != nil {
		return err
	}
	return ignoreNotFound(e.VolumeRemove(ctx, imagecache.Name, false))
}

// unusedImageCache returns the containers that killed runs left unnamed, and the cache if no cluster uses it.
func (e engineClient) unusedImageCache(ctx context.Context, all bool) (items []unused.Item, err error) {
	containers, err := e.labelled(ctx, imageCacheLabel)
	for _, each := range containers {
		if each.name != imagecache.Name && !each.running() && time.Since(each.created) > abandonedAfter {
			items = append(items, unused.Item{Kind: unused.Container, Name: each.name, Remove: each.removeIfStopped})
		}
	}
	caches, cachesErr := e.describeImageCache(ctx)
	if err := errors.Join(err, cachesErr); err != nil {
		return nil, err
	}
	if len(caches) > 0 && isPrunable(caches[0], all, time.Now()) {
		items = append(items, unused.Item{
			Kind: unused.ImageCache, Name: imagecache.Name, Size: caches[0].Cache.Size, Remove: e.deleteImageCache,
		})
	}
	return items, nil
}

func isPrunable(cache provider.Registry, all bool, now time.Time) bool {
	lastUsed := cache.Cache.LastUsed
	return len(cache.Clusters) == 0 && (all || (!lastUsed.IsZero() && now.Sub(lastUsed) > imageCacheLife))
}
