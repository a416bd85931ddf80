package container

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// Preview does not inspect a named image. It reads the Kubernetes version from the image's tag.
func (c *clusterProvider) Preview(request provider.Request) (provider.Resolved, error) {
	preview := func(name string) (nodeimage.Image, error) { return nodeimage.Preview(name, c.Software) }
	return c.resolve(request, preview)
}

// Preflight is a preview, once the files and mounts are checked.
func (c *clusterProvider) Preflight(_ context.Context, request provider.Request) (provider.Resolved, error) {
	if err := c.checkFiles(request); err != nil {
		return provider.Resolved{}, err
	}
	resolved, err := c.Preview(request)
	if err != nil {
		return resolved, err
	}
	return resolved, previewUpgrade(request, resolved)
}

// checkFiles reads the files and variables that the registries need, and refuses mounts that would be written to.
func (c *clusterProvider) checkFiles(request provider.Request) (err error) {
	c.registryFiles, err = nodefiles.Registries(request.Config, nodefiles.RegistryDir)
	for _, i := range request.New {
		files := slices.Concat(c.registryFiles, environment{}.files(request.Config.Nodes[i]))
		err = errors.Join(err, nodefiles.CheckMounts(request.Config, i, files))
	}
	return err
}

// Prepare checks the host's ports, and builds or pulls the images.
func (c *clusterProvider) Prepare(ctx context.Context, request provider.Request) (provider.Batch, error) {
	err := errors.Join(c.checkPorts(request), c.checkRegistryPort(ctx, request), c.checkFiles(request))
	if err != nil {
		return nil, err
	}
	if err := c.checkEngine(ctx, request); err != nil {
		return nil, err
	}
	if err := c.checkResources(ctx, request); err != nil {
		return nil, err
	}
	resolved, err := c.ensureImages(ctx, request)
	if err != nil {
		return nil, err
	}
	if err := c.followUpgrade(ctx, request, resolved); err != nil {
		return nil, err
	}
	return &batch{Request: request, Locker: c, cluster: c, resolved: resolved, id: rand.Text()}, nil
}

func (c *clusterProvider) ensureImages(ctx context.Context, request provider.Request) (provider.Resolved, error) {
	obtain := func(name string) (nodeimage.Image, error) { return c.obtain(ctx, name, request.Config) }
	resolved, err := c.resolve(request, obtain)
	if err != nil {
		return resolved, err
	}
	if request.Config.RegistryPort != 0 && !request.Joining {
		if _, err := c.registryImage(ctx, request.Config, c.imageNames(request)[0]); err != nil {
			return resolved, err
		}
	}
	arch, err := c.client.Arch(ctx)
	for name, image := range resolved.Nodes {
		image.Arch = arch
		// Where the host filters bridged packets, Podman's rules masquerade or drop those of pods.
		image.Tunnelled = c.client.IsPodman(ctx)
		resolved.Nodes[name] = image
	}
	if err != nil || request.Config.Networking.DisableDefaultCNI {
		return resolved, err
	}
	names := c.imageNames(request)
	first, err := obtain(cmp.Or(clusterImage(request.Infrastructure), names[0]))
	for _, name := range names {
		if image := c.images[name]; err == nil && image.IsKindImage() != first.IsKindImage() {
			err = fmt.Errorf("%s and %s bring different pod networks; "+
				"use only kind's images or only kindlike's, or set disableDefaultCNI", first.Name, image.Name)
		}
	}
	return resolved, err
}

// obtain gets an image once. The empty name is the one to build.
func (c *clusterProvider) obtain(ctx context.Context, name string, desired *config.Cluster) (nodeimage.Image, error) {
	image, known := c.images[name]
	if known {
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
	image, err = builder.Describe(ctx, found, containerdconfig.HasPatches(desired))
	if err != nil {
		return image, err
	}
	c.images[name] = image
	return image, nil
}

// clusterImage is the image of a cluster's first control plane, or "".
func clusterImage(infra provider.Infrastructure) string {
	if len(infra.Machines) == 0 {
		return ""
	}
	return infra.Machines[0].Image
}

// imageNames returns each new node's image, or "" for one to build. Nodes that name none follow the
// cluster, or the first that does, because a cluster's nodes must share a pod network, and ours and kind's differ.
func (c *clusterProvider) imageNames(request provider.Request) (names []string) {
	for _, i := range request.New {
		names = append(names, request.Config.Nodes[i].Image)
	}
	followed := clusterImage(request.Infrastructure)
	// A node that joins gets the cluster's own Kubernetes, whichever patch "1.x" has come to mean.
	if !c.Software.Chooses() || request.Joining {
		followed = cmp.Or(followed, cmp.Or(names...))
	}
	for i := range names {
		names[i] = cmp.Or(names[i], followed)
	}
	return names
}

// resolve says what each new node will run. It asks describe once for each image.
func (c *clusterProvider) resolve(
	request provider.Request, describe func(name string) (nodeimage.Image, error),
) (provider.Resolved, error) {
	resolved := provider.Resolved{Nodes: map[string]provider.ResolvedImage{}}
	resolved.Example = c.endpoint(request.ExampleAddresses())
	byImage := map[string]provider.ResolvedImage{}
	for i, name := range c.imageNames(request) {
		desired := request.Config.Nodes[request.New[i]]
		if _, known := byImage[name]; !known {
			image, err := describe(name)
			if err != nil && desired.Image != "" && !c.ImageFromFlag {
				err = fmt.Errorf("%s: %w", request.Config.Locate(fmt.Sprintf("nodes[%d].image", request.New[i])), err)
			}
			if err != nil {
				return resolved, err
			}
			byImage[name], err = resolveImage(image, request.Config, &resolved.Warnings)
			if err != nil {
				return resolved, err
			}
		}
		resolved.Nodes[desired.Name] = byImage[name]
	}
	return resolved, nil
}

// resolveImage applies the containerd patches, and adds the warnings that are new.
func resolveImage(image nodeimage.Image, desired *config.Cluster, warnings *[]string) (provider.ResolvedImage, error) {
	containerd, found, err := containerdconfig.Patch(image.ContainerdConfig, desired)
	if err != nil && image.Uninspected {
		found = []string{fmt.Sprintf("%v (with kindlike's containerd config; that of %s may differ)", err, image.Name)}
		err = nil
	}
	for _, warning := range found {
		if !slices.Contains(*warnings, warning) {
			*warnings = append(*warnings, warning)
		}
	}
	return provider.ResolvedImage{
		Name: image.Name, Version: image.Version, Images: image.Images, KindImage: image.IsKindImage(),
		ContainerdConfig: containerd, Uninspected: image.Uninspected,
	}, err
}

func (c *clusterProvider) checkPorts(request provider.Request) (err error) {
	check := func(field string, mapping config.PortMapping) {
		if c.client.portTaken(mapping) {
			err = errors.Join(err, fmt.Errorf("%s: the host port %d/%s is already in use on %s; "+
				"stop what has it, or choose another",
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
