package container

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

const (
	// registryLabel has the port on a registry's container and volume, and usesRegistryLabel on a cluster's containers.
	registryLabel     = "kindlike.registry"
	usesRegistryLabel = "kindlike.uses-registry"
)

// Registries returns them in the order of their ports.
func (p *Provider) Registries(ctx context.Context) (all []provider.Registry, err error) {
	volumes, volumesErr := p.Engine.VolumeList(ctx, volume.ListOptions{Filters: filters.NewArgs(filters.Arg("label", registryLabel))})
	containers, containersErr := p.labelled(ctx, registryLabel)
	users, usersErr := p.labelled(ctx, usesRegistryLabel)
	if err := errors.Join(volumesErr, containersErr, usersErr); err != nil {
		return nil, err
	}
	portIn := func(label string) localregistry.Port {
		port, _ := strconv.ParseUint(label, 10, 16) // We wrote it.
		return localregistry.Port(port)
	}
	states := map[localregistry.Port]string{}
	for _, content := range volumes.Volumes {
		states[portIn(content.Labels[registryLabel])] = "missing"
	}
	for _, c := range containers {
		states[portIn(c.labels[registryLabel])] = c.State
	}
	for _, port := range slices.Sorted(maps.Keys(states)) {
		registry := provider.Registry{Port: port, Provider: config.Provider(p.Engine.Name), State: states[port]}
		for _, user := range users {
			if portIn(user.labels[usesRegistryLabel]) == port && !slices.Contains(registry.Clusters, user.Cluster) {
				registry.Clusters = append(registry.Clusters, user.Cluster)
			}
		}
		all = append(all, registry)
	}
	return all, nil
}

// DeleteRegistry removes a registry that [Provider.Registries] has listed, and its content.
func (p *Provider) DeleteRegistry(ctx context.Context, port localregistry.Port) error {
	if _, err := p.removeLabelled(ctx, fmt.Sprint(registryLabel, "=", int32(port))); err != nil {
		return err
	}
	if err := p.Engine.VolumeRemove(ctx, port.Name(), false); !cerrdefs.IsNotFound(err) {
		return err
	}
	return nil
}

func registryMapping(port localregistry.Port) config.PortMapping {
	return config.PortMapping{ContainerPort: localregistry.InnerPort, HostPort: int32(port), ListenAddress: "127.0.0.1", Protocol: config.TCP}
}

func (c *Cluster) hasRegistry(ctx context.Context, port localregistry.Port) (bool, error) {
	found, err := c.Provider.labelled(ctx, fmt.Sprint(registryLabel, "=", int32(port)))
	return len(found) > 0, err
}

func errRegistryPortTaken(wanted *config.Cluster) error {
	return fmt.Errorf("%s: the host port %d is in use by something other than this engine's local registry; stop that, or choose another, as in --registry=%d",
		wanted.Locate("registryPort"), wanted.RegistryPort, wanted.RegistryPort%65535+1)
}

func (c *Cluster) checkRegistryPort(ctx context.Context, request provider.Request) error {
	port := localregistry.Port(request.Config.RegistryPort)
	if port == 0 || request.Joining || !c.Provider.PortTaken(registryMapping(port)) {
		return nil
	}
	if has, err := c.hasRegistry(ctx, port); has || err != nil {
		return err
	}
	return errRegistryPortTaken(request.Config)
}

// registryImage returns a node image with the registry in it, or "" if the registry exists. kind's images have none.
func (c *Cluster) registryImage(ctx context.Context, wanted *config.Cluster, nodeImage string) (string, error) {
	if has, err := c.hasRegistry(ctx, localregistry.Port(wanted.RegistryPort)); has || err != nil {
		return "", err
	}
	image, err := c.obtain(ctx, nodeImage, wanted)
	if err == nil && !image.HasRegistry {
		image, err = c.obtain(ctx, "", wanted)
	}
	return image.Name, err
}

// EnsureRegistry returns when the cluster's registry answers on the cluster's network. Other runs may be doing the same.
func (c *Cluster) EnsureRegistry(ctx context.Context, wanted *config.Cluster) error {
	on, port := c.Provider.Engine, localregistry.Port(wanted.RegistryPort)
	front, networkName, err := c.front(ctx)
	if err != nil {
		return err
	}
	image, err := c.registryImage(ctx, wanted, front.image)
	if image != "" && err == nil {
		err = c.createRegistry(ctx, port, image, networkName)
	}
	if err != nil {
		return err
	}
	// Podman shows the name as taken a moment before it shows the container.
	details, err := on.ContainerInspect(ctx, port.Name())
	for try := 0; cerrdefs.IsNotFound(err) && try < 50; try++ {
		time.Sleep(100 * time.Millisecond)
		details, err = on.ContainerInspect(ctx, port.Name())
	}
	if err != nil {
		return err
	}
	if details.Config.Labels[registryLabel] == "" {
		return fmt.Errorf("a container named %s is in the way of the local registry; remove or rename it", port.Name())
	}
	if details.NetworkSettings.Networks[networkName] == nil {
		if err := on.NetworkConnect(ctx, networkName, details.ID, nil); err != nil && !engine.Says(err, "already") {
			return fmt.Errorf("connecting %s to the network %s: %w", port.Name(), networkName, err)
		}
	}
	if err := on.ContainerStart(ctx, details.ID, container.StartOptions{}); engine.Says(err, collisionWords...) {
		return errRegistryPortTaken(wanted)
	} else if err != nil {
		return fmt.Errorf("starting %s: %w", port.Name(), err)
	}
	conn, err := node.Relay(ctx, front, "tcp", port.InnerHost())
	if err != nil {
		return fmt.Errorf("%w; the engine's log of %s may say why", err, port.Name())
	}
	return conn.Close()
}

func (c *Cluster) createRegistry(ctx context.Context, port localregistry.Port, image, networkName string) error {
	labels := map[string]string{registryLabel: fmt.Sprint(int32(port))}
	if _, err := c.Provider.Engine.VolumeCreate(ctx, volume.CreateOptions{Name: port.Name(), Labels: labels}); err != nil && !engine.Says(err, "already exists") {
		return err
	}
	// With its config in its command, the container is whole as soon as another run can see it.
	const serve = `printf %s "$1" >/run/registry.yaml && exec docker-registry serve /run/registry.yaml`
	d := definition{
		name:   port.Name(),
		Config: container.Config{Image: image, Labels: labels, StopSignal: "SIGTERM", Entrypoint: []string{"sh", "-c", serve, "sh", string(embedded.Read("services/registry.yaml"))}},
		host: container.HostConfig{
			NetworkMode: container.NetworkMode(networkName), RestartPolicy: restartPolicy("registry"), UsernsMode: "host",
			Mounts: []mount.Mount{{Type: mount.TypeVolume, Source: port.Name(), Target: "/var/lib/registry"}},
		},
		network: network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{networkName: {}}},
	}
	err := d.publish(registryMapping(port))
	if err == nil {
		_, err = c.Provider.create(ctx, d)
	}
	if engine.IsNameConflict(err) {
		return nil
	}
	return err
}

// StartRegistry starts the cluster's registry, if it has one that is stopped.
func (c *Cluster) StartRegistry(ctx context.Context) error {
	fronts, err := c.withRole(ctx, LoadBalancerRole)
	if err != nil || len(fronts) == 0 || fronts[0].labels[usesRegistryLabel] == "" {
		return err
	}
	found, err := c.Provider.labelled(ctx, registryLabel+"="+fronts[0].labels[usesRegistryLabel])
	if err != nil || len(found) == 0 || found[0].Running() {
		return err
	}
	if err := c.Provider.Engine.ContainerStart(ctx, found[0].id, container.StartOptions{}); err != nil {
		return fmt.Errorf("starting %s: %w", found[0].name, err)
	}
	return nil
}
