package container

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/imagecache"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// imageCacheLabel is on the image cache's container and volume.
const imageCacheLabel = "kindlike.image-cache"

var _ provider.ImageCacheProvider = (*clusterProvider)(nil)

// imageCache returns the cache's container, or nil.
func (e engineClient) imageCache(ctx context.Context) (*machine, error) {
	found, err := e.labelled(ctx, imageCacheLabel)
	if i := slices.IndexFunc(found, func(m *machine) bool { return m.name == imagecache.Name }); i >= 0 {
		return found[i], nil
	}
	return nil, err
}

// EnsureImageCache returns when the cache answers on the cluster's network. Other runs may be doing the same.
func (c *clusterProvider) EnsureImageCache(ctx context.Context, desired *config.Cluster) error {
	apiLB, networkName, err := c.apiLB(ctx)
	if err != nil {
		return err
	}
	cache, err := c.client.imageCache(ctx)
	if cache == nil && err == nil {
		cache, err = c.createImageCache(ctx, desired, apiLB.image, networkName)
	}
	if err != nil {
		return err
	}
	if cache.endpoints[networkName] == nil {
		if err := c.client.NetworkConnect(ctx, networkName, cache.id, nil); err != nil && !engine.Says(err, "already") {
			return fmt.Errorf("connecting %s to the network %s: %w", cache.name, networkName, err)
		}
	}
	changed, err := c.configureImageCache(ctx, cache, desired, networkName)
	if err != nil {
		return fmt.Errorf("configuring %s: %w", cache.name, err)
	}
	if changed {
		err = c.client.ContainerRestart(ctx, cache.id, container.StopOptions{})
	} else {
		err = c.client.ContainerStart(ctx, cache.id, container.StartOptions{})
	}
	if err != nil {
		return errImageCacheStart(err)
	}
	conn, err := node.Relay(ctx, apiLB, "tcp", imagecache.Address())
	if err != nil {
		return fmt.Errorf("%w; the engine's log of %s may say why", err, cache.name)
	}
	return conn.Close()
}

func errImageCacheStart(err error) error {
	return fmt.Errorf("starting %s: %w; remove that container, which keeps the images, and create or apply again",
		imagecache.Name, err)
}

// createImageCache names the container only once it has its agent, so that no other run starts half of one.
func (c *clusterProvider) createImageCache(
	ctx context.Context, desired *config.Cluster, imageName, networkName string,
) (*machine, error) {
	image, err := c.obtain(ctx, imageName, desired)
	if err != nil {
		return nil, err
	}
	labels := map[string]string{imageCacheLabel: "true"}
	_, err = c.client.VolumeCreate(ctx, volume.CreateOptions{Name: imagecache.Name, Labels: labels})
	if err != nil && !engine.Says(err, "already exists") {
		return nil, err
	}
	d := newDefinition("", imagecache.Name+"-"+strings.ToLower(rand.Text()), "image-cache", networkName, image)
	d.Labels, d.Tty, d.StopSignal = labels, false, "SIGTERM"
	d.Entrypoint = []string{node.AgentPath, "cache-images"}
	d.host.CapDrop = []string{"ALL"}
	d.host.Mounts = []mount.Mount{{Type: mount.TypeVolume, Source: imagecache.Name, Target: protocol.ImageCacheDir}}
	made, err := c.client.create(ctx, d)
	if made == nil {
		return nil, err
	}
	if err == nil {
		err = c.client.ContainerRename(ctx, made.id, imagecache.Name)
	}
	if err != nil {
		err = errors.Join(err, c.client.Remove(context.WithoutCancel(ctx), made.id))
	}
	// If the name is taken, another run has been quicker.
	if cache, _ := c.client.imageCache(ctx); cache != nil {
		return cache, nil
	}
	if engine.IsNameConflict(err) || err == nil {
		return nil, errInTheWay(imagecache.Name, "the image cache")
	}
	return nil, err
}

// readImageCacheFile works on a stopped cache too. It returns absent if there is no such file.
func readImageCacheFile[T any](ctx context.Context, cache *machine, name string, absent T) (T, error) {
	data, err := cache.engine.ReadFile(ctx, cache.id, path.Join(protocol.ImageCacheDir, name))
	if errors.Is(err, fs.ErrNotExist) || cerrdefs.IsNotFound(err) || (err == nil && len(data) == 0) {
		return absent, nil
	}
	if err != nil {
		return absent, err
	}
	return format.Decode[T](name+" of "+cache.name, data, protocol.ImageCacheFormatVersion)
}

// configureImageCache gives the cache the config's size, if it has one, and the proxy that a new node would get.
func (c *clusterProvider) configureImageCache(
	ctx context.Context, cache *machine, desired *config.Cluster, networkName string,
) (changed bool, err error) {
	settings := protocol.DefaultImageCacheSettings()
	old, err := readImageCacheFile(ctx, cache, protocol.ImageCacheSettingsName, settings)
	if err != nil {
		return false, err
	}
	settings.Limit = cmp.Or(desired.ImageCacheBytes(), old.Limit)
	if err := c.addProxy(ctx, &settings, networkName); err != nil || settings == old {
		return false, err
	}
	data, err := json.Marshal(settings)
	if err != nil {
		return false, err
	}
	archive := tarstream.Reader([]tarstream.File{{Path: protocol.ImageCacheSettingsName, Mode: 0o600, Data: data}})
	defer archive.Close()
	err = c.client.CopyToContainer(ctx, cache.id, protocol.ImageCacheDir, archive, container.CopyToContainerOptions{})
	return true, err
}

func (c *clusterProvider) addProxy(ctx context.Context, settings *protocol.ImageCacheSettings, network string) error {
	controlPlanes, err := c.withRole(ctx, controlPlaneRole)
	if err != nil || len(controlPlanes) == 0 {
		return err
	}
	details, err := controlPlanes[0].inspect(ctx)
	if err != nil {
		return err
	}
	inherited, err := environmentOf(ctx, controlPlanes[0], details.Config.Env)
	proxy := c.proxy(inherited)
	if err != nil || !proxy.Named() {
		return err
	}
	shared, err := inspectNetwork(ctx, c.client.Engine, network)
	settings.HTTPProxy, settings.HTTPSProxy = proxy.HTTP.Reveal(), proxy.HTTPS.Reveal()
	settings.NoProxy = proxy.Except + "," + shared.subnet.String()
	return err
}

// StartImageCache starts the cache if it is stopped, and the cluster uses it.
func (c *clusterProvider) StartImageCache(ctx context.Context) error {
	cache, err := c.client.imageCache(ctx)
	if cache == nil || cache.running() {
		return err
	}
	users, err := c.client.imageCacheUsers(ctx, c.Cluster)
	if len(users) == 0 {
		return err
	}
	if err := c.client.ContainerStart(ctx, cache.id, container.StartOptions{}); err != nil {
		return errImageCacheStart(err)
	}
	return nil
}
