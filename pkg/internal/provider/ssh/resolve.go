package ssh

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// upload is what hosts of one architecture are sent.
type upload struct {
	*nodeimage.Sourced
	agentImage node.Upload
}

// bundleRequest asks for the Kubernetes that the cluster runs, if the cluster exists.
func (c *cluster) bundleRequest(request provider.Request) nodeimage.Request {
	desired := c.Software
	if request.Joining {
		desired.KubernetesVersion = request.Recorded.KubernetesVersion
		desired.Source = cmp.Or(desired.Source, request.Recorded.Source)
	}
	return desired
}

// Preview connects to nothing.
func (c *cluster) Preview(request provider.Request) (provider.Resolved, error) {
	if len(request.New) == 0 {
		return provider.Resolved{}, nil
	}
	image, err := nodeimage.Preview("", c.bundleRequest(request))
	if err != nil {
		return provider.Resolved{}, err
	}
	return c.resolve(request, func(*member) provider.ResolvedImage {
		return provider.ResolvedImage{Version: image.Version, Images: image.Images}
	})
}

// Preflight checks the hosts, and so knows what an install would put on them.
func (c *cluster) Preflight(ctx context.Context, request provider.Request) (provider.Resolved, error) {
	if err := c.checkHosts(ctx, request); err != nil {
		return provider.Resolved{}, err
	}
	return c.Preview(request)
}

func (c *cluster) uploadFor(ctx context.Context, request nodeimage.Request) (*upload, error) {
	sourced, err := c.bundles.Get(ctx, request, c.Report)
	if err != nil {
		return nil, err
	}
	agentImage, err := c.agentImage(ctx, request.Arch)
	c.uploads[request.Arch] = &upload{sourced, agentImage}
	return c.uploads[request.Arch], err
}

// resolve adds to each new node's image what follows from its host. A preview has no hosts, or unchecked ones.
func (c *cluster) resolve(
	request provider.Request, imageOf func(*member) provider.ResolvedImage,
) (resolved provider.Resolved, err error) {
	resolved = provider.Resolved{Nodes: map[string]provider.ResolvedImage{}, Example: endpointOf(request.Config)}
	for n, i := range request.New {
		name := request.Config.Nodes[i].Name
		m := c.named(name)
		image := imageOf(m)
		containerd := ownRuntime(facts{}, request.Config)
		if m != nil && m.setup != nil && m.setup.runtime.Root != "" {
			containerd = m.setup.runtime
			image.Footprint, err = (&install{member: m, Request: request}).describeFootprint()
			for _, warning := range m.setup.warnings {
				resolved.Warnings = append(resolved.Warnings, fmt.Sprintf("host %s: %s", m, warning))
			}
		}
		if err != nil {
			return resolved, err
		}
		warnings, err := containerd.render(&image, request.Config)
		if err != nil {
			return resolved, err
		}
		// All nodes get the same patches.
		if n == 0 {
			resolved.Warnings = append(resolved.Warnings, warnings...)
		}
		resolved.Nodes[name] = image
	}
	return resolved, nil
}
