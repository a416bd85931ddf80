package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// Preview needs no engine, so of a named image it knows only the version in its tag.
func (c *Cluster) Preview(request provider.Request) (provider.Resolved, error) {
	return c.offer(request, func(name string) (nodeimage.Image, error) { return nodeimage.Preview(name, c.Software) })
}

// Preflight is a preview, once the files and mounts are checked.
func (c *Cluster) Preflight(_ context.Context, request provider.Request) (provider.Resolved, error) {
	if err := c.checkFiles(request); err != nil {
		return provider.Resolved{}, err
	}
	return c.Preview(request)
}

// checkFiles reads the files and variables that the registries need, and refuses mounts that would be written to.
func (c *Cluster) checkFiles(request provider.Request) (err error) {
	c.registryFiles, err = nodefiles.Registries(request.Config, nodefiles.RegistryDir)
	for _, i := range request.New {
		files := slices.Concat(c.registryFiles, envFiles(request.Config.Nodes[i]))
		err = errors.Join(err, nodefiles.CheckMounts(request.Config, i, files))
	}
	return err
}

// Prepare checks the host's ports, and builds or pulls the images.
func (c *Cluster) Prepare(ctx context.Context, request provider.Request) (provider.Batch, error) {
	if err := errors.Join(c.checkPorts(request), c.checkRegistryPort(ctx, request), c.checkFiles(request)); err != nil {
		return nil, err
	}
	if err := c.checkEngine(ctx, request); err != nil {
		return nil, err
	}
	resolved, err := c.ensureImages(ctx, request)
	if err != nil {
		return nil, err
	}
	return c.newBatch(request, resolved), nil
}

func (c *Cluster) ensureImages(ctx context.Context, request provider.Request) (provider.Resolved, error) {
	obtain := func(name string) (nodeimage.Image, error) { return c.obtain(ctx, name, request.Config) }
	resolved, err := c.offer(request, obtain)
	if err != nil {
		return resolved, err
	}
	if request.Config.RegistryPort != 0 && !request.Joining {
		if _, err := c.registryImage(ctx, request.Config, c.imageNames(request)[0]); err != nil {
			return resolved, err
		}
	}
	if err := c.addEngineFacts(ctx, resolved); err != nil {
		return resolved, err
	}
	if request.Config.Networking.DisableDefaultCNI {
		return resolved, nil
	}
	names := c.imageNames(request)
	first, err := obtain(cmp.Or(siteImage(request.Infrastructure), names[0]))
	for _, name := range names {
		if image := c.images[name]; err == nil && (image.Images == nil) != (first.Images == nil) {
			err = fmt.Errorf("%s and %s bring different pod networks; use only kind's images or only kindlike's, or set disableDefaultCNI", first.Name, image.Name)
		}
	}
	return resolved, err
}

func (c *Cluster) addEngineFacts(ctx context.Context, resolved provider.Resolved) error {
	arch, err := c.Provider.Engine.Arch(ctx)
	for name, software := range resolved.Nodes {
		// Where the host filters bridged packets, Podman's rules masquerade or drop those of pods.
		software.Arch, software.Tunnelled = arch, c.Provider.Engine.IsPodman(ctx)
		resolved.Nodes[name] = software
	}
	return err
}

// obtain gets an image once. The empty name is the one to build.
func (c *Cluster) obtain(ctx context.Context, name string, wanted *config.Cluster) (image nodeimage.Image, err error) {
	if image, known := c.images[name]; known {
		return image, nil
	}
	builder, err := c.newBuilder()
	if err != nil {
		return image, err
	}
	found := name
	if name == "" {
		found, err = builder.Ensure(ctx, c.Software)
	} else {
		err = builder.EnsurePulled(ctx, name)
	}
	if err != nil {
		return image, err
	}
	if image, err = builder.Describe(ctx, found, containerdconfig.HasPatches(wanted)); err != nil {
		return image, err
	}
	if c.images == nil {
		c.images = map[string]nodeimage.Image{}
	}
	c.images[name] = image
	return image, nil
}

// siteImage is the image of a cluster's first control plane, or "".
func siteImage(infra provider.Infrastructure) string {
	if len(infra.Machines) == 0 {
		return ""
	}
	return infra.Machines[0].Image
}

// imageNames returns each new node's image, or "" for one to build. Nodes that name none follow the
// cluster, or the first that does, because one cluster's nodes must share a pod network, and ours and kind's differ.
func (c *Cluster) imageNames(request provider.Request) (names []string) {
	for _, i := range request.New {
		names = append(names, request.Config.Nodes[i].Image)
	}
	followed := siteImage(request.Infrastructure)
	// A node that joins gets the cluster's own Kubernetes, whichever patch "1.x" has come to mean.
	if !c.Software.Chooses() || request.Joining {
		followed = cmp.Or(followed, cmp.Or(names...))
	}
	for i := range names {
		names[i] = cmp.Or(names[i], followed)
	}
	return names
}

func (c *Cluster) offer(request provider.Request, describe func(name string) (nodeimage.Image, error)) (provider.Resolved, error) {
	addresses := request.ExampleAddresses()
	example := Container{name: LoadBalancerName(c.Cluster), Address: addresses.V4, IPv6Address: addresses.V6}
	resolved := provider.Resolved{Nodes: map[string]provider.ResolvedImage{}, Example: example.endpoint()}
	names := c.imageNames(request)
	for i, name := range names {
		wanted := request.Config.Nodes[request.New[i]]
		if first := slices.Index(names, name); first < i {
			resolved.Nodes[wanted.Name] = resolved.Nodes[request.Config.Nodes[request.New[first]].Name]
			continue
		}
		image, err := describe(name)
		if err != nil && wanted.Image != "" && !c.ImageFromFlag {
			return resolved, fmt.Errorf("%s: %w", request.Config.Locate(fmt.Sprintf("nodes[%d].image", request.New[i])), err)
		} else if err != nil {
			return resolved, err
		}
		containerd, warnings, err := containerdconfig.Patch(image.ContainerdConfig, request.Config)
		if err != nil && !image.Uninspected {
			return resolved, err
		} else if err != nil {
			warnings = []string{fmt.Sprintf("%v (with kindlike's containerd config; that of %s may differ)", err, image.Name)}
		}
		resolved.Warnings = append(resolved.Warnings, slices.DeleteFunc(warnings, func(w string) bool { return slices.Contains(resolved.Warnings, w) })...)
		resolved.Nodes[wanted.Name] = provider.ResolvedImage{
			KindImage: image.Images == nil, Name: image.Name, Version: image.Version, Images: image.Images, ContainerdConfig: containerd, Uninspected: image.Uninspected,
		}
	}
	return resolved, nil
}

func apiMapping(wanted *config.Cluster) config.PortMapping {
	return config.PortMapping{
		ContainerPort: APIPort, HostPort: wanted.Networking.APIServerPort, ListenAddress: wanted.Networking.APIServerAddress, Protocol: config.TCP,
	}
}

func (c *Cluster) checkPorts(request provider.Request) (err error) {
	check := func(field string, mapping config.PortMapping) {
		if c.Provider.PortTaken(mapping) {
			err = errors.Join(err, fmt.Errorf("%s: the host port %d/%s is already in use on %s; stop what has it, or choose another",
				request.Config.Locate(field), mapping.HostPort, mapping.Protocol, mapping.ListenAddress))
		}
	}
	if !request.Infrastructure.Exists() {
		check("networking.apiServerPort", apiMapping(request.Config))
	}
	for _, i := range request.New {
		for j, mapping := range request.Config.Nodes[i].ExtraPortMappings {
			check(fmt.Sprintf("nodes[%d].extraPortMappings[%d].hostPort", i, j), mapping)
		}
	}
	return err
}
