package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// Foresee needs no engine, so of a named image it knows only the version in its tag.
func (c *Cluster) Foresee(order provider.Order) (provider.Offer, error) {
	return c.offer(order, func(name string) (nodeimage.Image, error) { return nodeimage.Foresee(name, c.Request) })
}

// Inspect reads the files and variables that the registries need, and refuses mounts that would be written to.
func (c *Cluster) Inspect(_ context.Context, order provider.Order) (err error) {
	c.registryFiles, err = nodefiles.Registries(order.Config, nodefiles.RegistryDir)
	for _, i := range order.New {
		files := slices.Concat(c.registryFiles, envFiles(order.Config.Nodes[i]))
		err = errors.Join(err, nodefiles.CheckMounts(order.Config, i, files))
	}
	return err
}

// Prepare checks the host's ports, and builds or pulls the images.
func (c *Cluster) Prepare(ctx context.Context, order provider.Order) (provider.Offer, error) {
	if err := errors.Join(c.checkPorts(order), c.checkRegistryPort(ctx, order), c.Inspect(ctx, order)); err != nil {
		return provider.Offer{}, err
	}
	if check := c.Check; check != nil {
		c.Check = nil
		if err := check(ctx, order); err != nil {
			return provider.Offer{}, err
		}
	}
	obtain := func(name string) (nodeimage.Image, error) { return c.obtain(ctx, name, order.Config) }
	offer, err := c.offer(order, obtain)
	if err != nil {
		return offer, err
	}
	if order.Config.RegistryPort != 0 && !order.Joining {
		if _, err := c.registryImage(ctx, order.Config, c.imageNames(order)[0]); err != nil {
			return offer, err
		}
	}
	if err := c.addEngineFacts(ctx, offer); err != nil {
		return offer, err
	}
	if order.Config.Networking.DisableDefaultCNI {
		return offer, nil
	}
	names := c.imageNames(order)
	first, err := obtain(cmp.Or(siteImage(order.Site), names[0]))
	for _, name := range names {
		if image := c.images[name]; err == nil && (image.Images == nil) != (first.Images == nil) {
			err = fmt.Errorf("%s and %s bring different pod networks; use only kind's images or only kindlike's, or set disableDefaultCNI", first.Name, image.Name)
		}
	}
	return offer, err
}

func (c *Cluster) addEngineFacts(ctx context.Context, offer provider.Offer) error {
	arch, err := c.Provider.Engine.Arch(ctx)
	for name, software := range offer.Software {
		// Where the host filters bridged packets, Podman's rules masquerade or drop those of pods.
		software.Arch, software.Tunnelled = arch, c.Provider.Engine.IsPodman(ctx)
		offer.Software[name] = software
	}
	return err
}

// obtain gets an image once. The empty name is the one to build.
func (c *Cluster) obtain(ctx context.Context, name string, wanted *config.Cluster) (image nodeimage.Image, err error) {
	if image, known := c.images[name]; known {
		return image, nil
	}
	builder, err := c.NewBuilder(c.Provider.Engine)
	if err != nil {
		return image, err
	}
	found := name
	if name == "" {
		found, err = builder.Ensure(ctx, c.Request)
	} else {
		err = builder.Supply(ctx, name)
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
func siteImage(site provider.Site) string {
	if len(site.Machines) == 0 {
		return ""
	}
	return site.Machines[0].Image
}

// imageNames returns each new node's image, or "" for one to build. Nodes that name none follow the
// cluster, or the first that does, because one cluster's nodes must share a pod network, and ours and kind's differ.
func (c *Cluster) imageNames(order provider.Order) (names []string) {
	for _, i := range order.New {
		names = append(names, order.Config.Nodes[i].Image)
	}
	followed := siteImage(order.Site)
	// A node that joins gets the cluster's own Kubernetes, whichever patch "1.x" has come to mean.
	if !c.Request.Chooses() || order.Joining {
		followed = cmp.Or(followed, cmp.Or(names...))
	}
	for i := range names {
		names[i] = cmp.Or(names[i], followed)
	}
	return names
}

func (c *Cluster) offer(order provider.Order, describe func(name string) (nodeimage.Image, error)) (provider.Offer, error) {
	// These ranges are reserved for examples.
	example := Container{name: FrontName(c.ClusterName), Address: netip.MustParseAddr("192.0.2.1")}
	if order.Config.Networking.IPFamily != config.IPv4 {
		example.IPv6Address = netip.MustParseAddr("2001:db8::1")
	}
	offer := provider.Offer{Software: map[string]provider.Software{}, Example: example.endpoint(), ExampleAddresses: example.endpoint().Addresses}
	names := c.imageNames(order)
	for i, name := range names {
		wanted := order.Config.Nodes[order.New[i]]
		if first := slices.Index(names, name); first < i {
			offer.Software[wanted.Name] = offer.Software[order.Config.Nodes[order.New[first]].Name]
			continue
		}
		image, err := describe(name)
		if err != nil && wanted.Image != "" && !c.ImageFromFlag {
			return offer, fmt.Errorf("%s: %w", order.Config.Locate(fmt.Sprintf("nodes[%d].image", order.New[i])), err)
		} else if err != nil {
			return offer, err
		}
		containerd, warnings, err := containerdconfig.Patch(image.ContainerdConfig, order.Config)
		if err != nil && !image.Guessed {
			return offer, err
		} else if err != nil {
			warnings = []string{fmt.Sprintf("%v (with kindlike's containerd config; that of %s may differ)", err, image.Name)}
		}
		offer.Warnings = append(offer.Warnings, slices.DeleteFunc(warnings, func(w string) bool { return slices.Contains(offer.Warnings, w) })...)
		offer.Software[wanted.Name] = provider.Software{
			Image: image.Name, Version: image.Version, Images: image.Images, ContainerdConfig: containerd, Guessed: image.Guessed,
		}
	}
	return offer, nil
}

func apiMapping(wanted *config.Cluster) config.PortMapping {
	return config.PortMapping{
		ContainerPort: APIPort, HostPort: wanted.Networking.APIServerPort, ListenAddress: wanted.Networking.APIServerAddress, Protocol: config.TCP,
	}
}

func (c *Cluster) checkPorts(order provider.Order) (err error) {
	check := func(field string, mapping config.PortMapping) {
		if c.Provider.PortTaken(mapping) {
			err = errors.Join(err, fmt.Errorf("%s: the host port %d/%s is already in use on %s; stop what has it, or choose another",
				order.Config.Locate(field), mapping.HostPort, mapping.Protocol, mapping.ListenAddress))
		}
	}
	if !order.Site.Exists() {
		check("networking.apiServerPort", apiMapping(order.Config))
	}
	for _, i := range order.New {
		for j, mapping := range order.Config.Nodes[i].ExtraPortMappings {
			check(fmt.Sprintf("nodes[%d].extraPortMappings[%d].hostPort", i, j), mapping)
		}
	}
	return err
}
