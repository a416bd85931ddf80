package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

const (
	// registryLabel has the port on a registry's container and volume, and usesRegistryLabel on a cluster's containers.
	registryLabel     = "kindlike.registry"
	usesRegistryLabel = "kindlike.uses-registry"
)

// registries returns the engine's registries in the order of their ports.
func (e engineClient) registries(ctx context.Context) (all []provider.Registry, err error) {
	volumes, volumesErr := e.VolumeList(ctx, volume.ListOptions{Filters: labelFilter(registryLabel)})
	containers, containersErr := e.labelled(ctx, registryLabel)
	users, usersErr := e.list(ctx, "")
	if err := errors.Join(volumesErr, containersErr, usersErr); err != nil {
		return nil, err
	}
	states := map[localregistry.Port]string{}
	for _, content := range volumes.Volumes {
		states[portIn(content.Labels[registryLabel])] = "missing"
	}
	for _, c := range containers {
		states[portIn(c.labels[registryLabel])] = c.state
	}
	if len(states) == 0 {
		return nil, nil
	}
	used := registriesOf(ctx, users)
	for _, port := range slices.Sorted(maps.Keys(states)) {
		registry := provider.Registry{Port: port, Provider: config.Provider(e.Name), State: states[port]}
		for _, cluster := range slices.Sorted(maps.Keys(used)) {
			if used[cluster] == port {
				registry.Clusters = append(registry.Clusters, cluster)
			}
		}
		all = append(all, registry)
	}
	return all, nil
}

func portIn(label string) localregistry.Port {
	port, _ := strconv.ParseUint(label, 10, 16) // We wrote it.
	return localregistry.Port(port)
}

// registriesOf returns the registry that each of these containers' clusters uses, or 0.
// A label cannot follow a change, so it counts only for a cluster that has no record yet.
func registriesOf(ctx context.Context, containers []*machine) map[string]localregistry.Port {
	ports, generations := map[string]localregistry.Port{}, map[string]int{}
	records := parallel.Map(containers, func(m *machine) (own record.Record) {
		if m.role == controlPlaneRole {
			own, _ = record.Read(ctx, m) // kind's clusters have none.
		}
		return own
	})
	for i, m := range containers {
		if records[i].Generation > generations[m.cluster] {
			ports[m.cluster], generations[m.cluster] = localregistry.Port(records[i].Config.RegistryPort), records[i].Generation
		} else if generations[m.cluster] == 0 {
			ports[m.cluster] = cmp.Or(ports[m.cluster], portIn(m.labels[usesRegistryLabel]))
		}
	}
	return ports
}

func registrySelector(port localregistry.Port) string {
	return fmt.Sprint(registryLabel, "=", int32(port))
}

func registryMapping(port localregistry.Port) config.PortMapping {
	return loopbackMapping(int32(port), localregistry.InnerPort, config.TCP)
}

func errRegistryPortTaken(desired *config.Cluster) error {
	return fmt.Errorf("%s: the host port %d is in use by something other than this engine's local registry; "+
		"stop that, or choose another, as in --registry=%d",
		desired.Locate("registryPort"), desired.RegistryPort, desired.RegistryPort%65535+1)
}

func (c *clusterProvider) checkRegistryPort(ctx context.Context, request provider.Request) error {
	port := localregistry.Port(request.Config.RegistryPort)
	if port == 0 || request.Joining || !c.client.portTaken(registryMapping(port)) {
		return nil
	}
	if found, err := c.client.labelled(ctx, registrySelector(port)); len(found) > 0 || err != nil {
		return err
	}
	return errRegistryPortTaken(request.Config)
}

// registryImage returns the named node image, or a built one if that has no registry. It is "" if the registry exists.
func (c *clusterProvider) registryImage(ctx context.Context, desired *config.Cluster, name string) (string, error) {
	found, err := c.client.labelled(ctx, registrySelector(localregistry.Port(desired.RegistryPort)))
	if len(found) > 0 || err != nil {
		return "", err
	}
	image, err := c.obtain(ctx, name, desired)
	if err == nil && !image.HasRegistry {
		image, err = c.obtain(ctx, "", desired)
	}
	return image.Name, err
}

// EnsureRegistry returns when the registry answers on the cluster's network. Other runs may be doing the same.
func (c *clusterProvider) EnsureRegistry(ctx context.Context, desired *config.Cluster) error {
	on, port := c.client, localregistry.Port(desired.RegistryPort)
	apiLB, networkName, err := c.apiLB(ctx)
	if err != nil {
		return err
	}
	image, err := c.registryImage(ctx, desired, apiLB.image)
	if image != "" && err == nil {
		err = c.createRegistry(ctx, port, image, networkName)
	}
	if err != nil {
		return err
	}
	var details inspection
	// The last answer says more than a timeout would.
	_ = wait.PollUntilContextTimeout(ctx, pollInterval, 5*time.Second, true, func(context.Context) (bool, error) {
		// Podman shows the name as taken a moment before it shows the container.
		details, err = on.ContainerInspect(ctx, port.Name())
		return !cerrdefs.IsNotFound(err), nil
	})
	if err != nil {
		return fmt.Errorf("inspecting %s: %w", port.Name(), err)
	}
	if details.Config.Labels[registryLabel] == "" {
		return errInTheWay(port.Name(), "the local registry")
	}
	if details.NetworkSettings.Networks[networkName] == nil {
		if err := on.NetworkConnect(ctx, networkName, details.ID, nil); err != nil && !engine.Says(err, "already") {
			return fmt.Errorf("connecting %s to the network %s: %w", port.Name(), networkName, err)
		}
	}
	if err := on.ContainerStart(ctx, details.ID, container.StartOptions{}); engine.Says(err, collisionWords...) {
		return errRegistryPortTaken(desired)
	} else if err != nil {
		return fmt.Errorf("starting %s: %w", port.Name(), err)
	}
	conn, err := node.Relay(ctx, apiLB, "tcp", port.InnerHost())
	if err != nil {
		return fmt.Errorf("%w; the engine's log of %s may say why", err, port.Name())
	}
	return conn.Close()
}

func (c *clusterProvider) createRegistry(ctx context.Context, port localregistry.Port, image, network string) error {
	labels := map[string]string{registryLabel: fmt.Sprint(int32(port))}
	_, err := c.client.VolumeCreate(ctx, volume.CreateOptions{Name: port.Name(), Labels: labels})
	if err != nil && !engine.Says(err, "already exists") {
		return err
	}
	// With its config in its command, the container is complete as soon as another run can see it.
	const serve = `printf %s "$1" >/run/registry.yaml && exec docker-registry serve /run/registry.yaml`
	d := definition{
		name: port.Name(), ports: []config.PortMapping{registryMapping(port)},
		Config: container.Config{
			Image: image, Labels: labels, StopSignal: "SIGTERM",
			Entrypoint: []string{"sh", "-c", serve, "sh", string(embedded.Read("services/registry.yaml"))},
		},
		host: container.HostConfig{
			NetworkMode: container.NetworkMode(network), RestartPolicy: restartPolicy("registry"), UsernsMode: "host",
			Mounts: []mount.Mount{{Type: mount.TypeVolume, Source: port.Name(), Target: "/var/lib/registry"}},
		},
	}
	_, err = c.client.create(ctx, d)
	if engine.IsNameConflict(err) {
		return nil
	}
	return err
}

// StartRegistry starts the cluster's registry, if it has one that is stopped.
func (c *clusterProvider) StartRegistry(ctx context.Context) error {
	registries, err := c.client.labelled(ctx, registryLabel)
	stopped := slices.DeleteFunc(registries, (*machine).running)
	if err != nil || len(stopped) == 0 {
		return err
	}
	containers, err := c.client.list(ctx, c.Cluster)
	used := registriesOf(ctx, containers)[c.Cluster]
	i := slices.IndexFunc(stopped, func(m *machine) bool { return portIn(m.labels[registryLabel]) == used })
	if err != nil || i < 0 {
		return err
	}
	if err := c.client.ContainerStart(ctx, stopped[i].id, container.StartOptions{}); err != nil {
		return fmt.Errorf("starting %s: %w", stopped[i].name, err)
	}
	return nil
}
