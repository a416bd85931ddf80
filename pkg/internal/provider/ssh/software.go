package ssh

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// payload is all that hosts of one architecture are sent.
type payload struct {
	*nodeimage.Sourced
	agentImage node.Upload
}

// bundleRequest is for the cluster's own Kubernetes, if it has one.
func (c *Cluster) bundleRequest(request provider.Request) nodeimage.Request {
	wanted := c.Software
	if request.Joining {
		wanted.KubernetesVersion, wanted.Source = c.record.KubernetesVersion, cmp.Or(wanted.Source, c.record.Source)
	}
	return wanted
}

// Preview connects to nothing.
func (c *Cluster) Preview(request provider.Request) (provider.Resolved, error) {
	if len(request.New) == 0 {
		return provider.Resolved{}, nil
	}
	image, err := nodeimage.Preview("", c.bundleRequest(request))
	if err != nil {
		return provider.Resolved{}, err
	}
	return c.offer(request, func(*member) provider.ResolvedImage {
		return provider.ResolvedImage{Version: image.Version, Images: image.Images}
	})
}

// Preflight checks the hosts, and so knows what an install would put on them.
func (c *Cluster) Preflight(ctx context.Context, request provider.Request) (provider.Resolved, error) {
	if err := c.checkHosts(ctx, request); err != nil {
		return provider.Resolved{}, err
	}
	return c.Preview(request)
}

// Prepare checks the hosts, and gets the bundle for each of their architectures.
func (c *Cluster) Prepare(ctx context.Context, request provider.Request) (provider.Batch, error) {
	resolved, err := c.ensureBundles(ctx, request)
	if err != nil {
		return nil, err
	}
	return c.newBatch(request, resolved), nil
}

func (c *Cluster) newBuilder() (*nodeimage.Builder, error) {
	store, err := cache.Default(c.Report)
	return &nodeimage.Builder{Cache: store, Report: c.Report}, err
}

func (c *Cluster) ensureBundles(ctx context.Context, request provider.Request) (provider.Resolved, error) {
	if !c.inspected(request) {
		if err := c.preflight(ctx, request); err != nil {
			return provider.Resolved{}, err
		}
	}
	wanted := c.bundleRequest(request)
	for _, i := range request.New {
		wanted.Arch = c.named(request.Config.Nodes[i].Name).setup.facts.arch()
		if err := c.obtain(ctx, wanted); err != nil {
			return provider.Resolved{}, err
		}
		// Whichever source and version the first architecture led to, the others must have too.
		first := c.bundles[wanted.Arch]
		wanted.Source, wanted.KubernetesVersion = first.Source, first.KubernetesVersion
	}
	return c.offer(request, func(m *member) provider.ResolvedImage {
		sent := c.bundles[m.setup.facts.arch()]
		return provider.ResolvedImage{Version: sent.Version, Images: sent.Images, Source: sent.Source, Arch: sent.Arch}
	})
}

// preflight installs packages only once nothing else is known to be wrong. They may let further problems show.
func (c *Cluster) preflight(ctx context.Context, request provider.Request) error {
	if err := c.checkHosts(ctx, request); err != nil {
		return err
	}
	if installed, err := c.installPackages(ctx); err != nil || !installed {
		return err
	}
	c.InstallPackages = false
	return c.checkHosts(ctx, request)
}

// inspected reports whether the order's hosts have passed, and nothing has been done to them since.
func (c *Cluster) inspected(request provider.Request) bool {
	for _, i := range request.New {
		if m := c.named(request.Config.Nodes[i].Name); m.setup == nil || m.setup.wanted == nil || m.claim != nil {
			return false
		}
	}
	return true
}

func (c *Cluster) obtain(ctx context.Context, request nodeimage.Request) error {
	if c.bundles[request.Arch] != nil {
		return nil
	}
	builder, err := c.newBuilder()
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

func (c *Cluster) offer(request provider.Request, softwareOf func(*member) provider.ResolvedImage) (provider.Resolved, error) {
	resolved := provider.Resolved{Nodes: map[string]provider.ResolvedImage{}, Example: endpointOf(request.Config)}
	for n, i := range request.New {
		name := request.Config.Nodes[i].Name
		m, used := c.named(name), ownRuntime(facts{}, request.Config)
		software := softwareOf(m)
		if m != nil && m.setup != nil && m.setup.runtime.Root != "" {
			used = m.setup.runtime
			additions, err := m.additions(request)
			if err != nil {
				return resolved, err
			}
			software.Footprint = &additions
			for _, warning := range m.setup.warnings {
				resolved.Warnings = append(resolved.Warnings, fmt.Sprintf("host %s: %s", m.Host, warning))
			}
		}
		if software.CgroupFS = !used.SystemdCgroups; !used.shared {
			used.SandboxImage = software.Images[bundle.Pause]
			base, err := containerdconfig.ForHost(used.Settings)
			if err != nil {
				return resolved, err
			}
			patched, warnings, err := containerdconfig.Patch(base, request.Config)
			if software.ContainerdConfig = patched; err != nil {
				return resolved, err
			}
			if n == 0 {
				resolved.Warnings = append(resolved.Warnings, warnings...)
			}
		}
		resolved.Nodes[name] = software
	}
	return resolved, nil
}
