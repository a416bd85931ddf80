package ssh

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// payload is all that hosts of one architecture are sent.
type payload struct {
	*nodeimage.Sourced
	agentImage node.Parcel
}

// request is for the cluster's own Kubernetes, if it has one.
func (c *Cluster) request(order provider.Order) nodeimage.Request {
	request := c.Request
	if order.Joining {
		request.KubernetesVersion, request.Source = c.record.KubernetesVersion, cmp.Or(request.Source, c.record.Source)
	}
	return request
}

// Foresee connects to nothing.
func (c *Cluster) Foresee(order provider.Order) (provider.Offer, error) {
	if len(order.New) == 0 {
		return provider.Offer{}, nil
	}
	image, err := nodeimage.Foresee("", c.request(order))
	if err != nil {
		return provider.Offer{}, err
	}
	return c.offer(order, func(*member) provider.Software {
		return provider.Software{Version: image.Version, Images: image.Images}
	})
}

// Prepare checks the hosts, and gets the bundle for each of their architectures.
func (c *Cluster) Prepare(ctx context.Context, order provider.Order) (provider.Offer, error) {
	if !c.inspected(order) {
		if err := c.preflight(ctx, order); err != nil {
			return provider.Offer{}, err
		}
	}
	request := c.request(order)
	for _, i := range order.New {
		request.Arch = c.named(order.Config.Nodes[i].Name).setup.facts.arch()
		if err := c.obtain(ctx, request); err != nil {
			return provider.Offer{}, err
		}
		// Whichever source and version the first architecture led to, the others must have too.
		first := c.bundles[request.Arch]
		request.Source, request.KubernetesVersion = first.Source, first.KubernetesVersion
	}
	return c.offer(order, func(m *member) provider.Software {
		sent := c.bundles[m.setup.facts.arch()]
		return provider.Software{Version: sent.Version, Images: sent.Images, Source: sent.Source, Arch: sent.Arch}
	})
}

// preflight installs packages only once nothing else is known to be wrong. They may let further problems show.
func (c *Cluster) preflight(ctx context.Context, order provider.Order) error {
	if err := c.Inspect(ctx, order); err != nil {
		return err
	}
	if installed, err := c.installPackages(ctx); err != nil || !installed {
		return err
	}
	c.InstallPackages = false
	return c.Inspect(ctx, order)
}

// inspected reports whether the order's hosts have passed, and nothing has been done to them since.
func (c *Cluster) inspected(order provider.Order) bool {
	for _, i := range order.New {
		if m := c.named(order.Config.Nodes[i].Name); m.setup == nil || m.setup.wanted == nil || m.claim != nil {
			return false
		}
	}
	return true
}

func (c *Cluster) obtain(ctx context.Context, request nodeimage.Request) error {
	if c.bundles[request.Arch] != nil {
		return nil
	}
	builder, err := c.NewBuilder()
	if err != nil {
		return err
	}
	p := &payload{}
	if p.Sourced, err = builder.Bundle(ctx, request); err != nil {
		return err
	}
	if p.agentImage, err = c.agentImage(ctx, request.Arch); err != nil {
		return err
	}
	if c.bundles == nil {
		c.bundles = map[string]*payload{}
	}
	c.bundles[request.Arch] = p
	return nil
}

func (c *Cluster) offer(order provider.Order, softwareOf func(*member) provider.Software) (provider.Offer, error) {
	offer := provider.Offer{Software: map[string]provider.Software{}, Example: endpointOf(order.Config)}
	// These ranges are reserved for examples.
	offer.ExampleAddresses = node.Addresses{V4: netip.MustParseAddr("192.0.2.1")}
	if order.Config.Networking.IPFamily != config.IPv4 {
		offer.ExampleAddresses.V6 = netip.MustParseAddr("2001:db8::1")
	}
	for n, i := range order.New {
		name := order.Config.Nodes[i].Name
		m, used := c.named(name), ownRuntime(facts{}, order.Config)
		software := softwareOf(m)
		if m != nil && m.setup != nil && m.setup.runtime.Root != "" {
			used = m.setup.runtime
			additions, err := m.additions(order)
			if err != nil {
				return offer, err
			}
			software.Additions = &additions
			for _, warning := range m.setup.warnings {
				offer.Warnings = append(offer.Warnings, fmt.Sprintf("host %s: %s", m.Host, warning))
			}
		}
		if software.CgroupFS = !used.SystemdCgroups; !used.shared {
			used.SandboxImage = software.Images[bundle.Pause]
			base, err := containerdconfig.ForHost(used.Settings)
			if err != nil {
				return offer, err
			}
			patched, warnings, err := containerdconfig.Patch(base, order.Config)
			if software.ContainerdConfig = patched; err != nil {
				return offer, err
			}
			if n == 0 {
				offer.Warnings = append(offer.Warnings, warnings...)
			}
		}
		offer.Software[name] = software
	}
	return offer, nil
}
