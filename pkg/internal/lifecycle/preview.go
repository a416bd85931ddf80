package lifecycle

import (
	"maps"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// Preview is what a dry run finds, beside its steps.
type Preview struct {
	// Nodes are those that would be made.
	Nodes    []PreviewedNode
	Volumes  []VolumeChange
	Settings []SettingChange
	Warnings []string
}

// PreviewedNode is a node that would be made.
type PreviewedNode struct {
	record.Node
	Image provider.ResolvedImage
	// ShownConfig is the distribution's config, without secrets.
	ShownConfig string
}

// draft is a cluster rendered before its new machines exist, so that a mistake shows before anything is changed.
type draft struct {
	distro.Rendered
	// images are what the new machines were taken to run.
	images map[string]provider.ResolvedImage
}

// request asks for the named nodes' machines.
func (r renderer) request(target *config.Cluster, names []string) provider.Request {
	request := provider.Request{Config: target, Requirements: r.driver.Requirements()}
	if r.observed.Bootstrapped() {
		request.Infrastructure, request.Joining = r.observed.Infrastructure, true
		request.Recorded = nodeimage.Request{KubernetesVersion: r.record.KubernetesVersion, Source: r.record.Source}
	}
	for i, n := range target.Nodes {
		if slices.Contains(names, n.Name) {
			request.New = append(request.New, i)
		}
	}
	return request
}

func (r renderer) draft(request provider.Request, resolved provider.Resolved) (draft, error) {
	rendered, err := r.render(request.Config, r.standIns(request, resolved), endpointOf(request, resolved))
	if err != nil {
		return draft{}, err
	}
	return draft{Rendered: rendered.Rendered, images: resolved.Nodes}, nil
}

// holdsFor reports whether machines turn out as the draft took them to be, so that it need not be rendered again.
func (d draft) holdsFor(resolved provider.Resolved) bool {
	return maps.EqualFunc(d.images, resolved.Nodes, func(a, b provider.ResolvedImage) bool {
		return a.Version == b.Version && maps.Equal(a.Images, b.Images) && a.Uninspected == b.Uninspected &&
			a.CgroupFS == b.CgroupFS && a.Tunnelled == b.Tunnelled
	})
}

func endpointOf(request provider.Request, resolved provider.Resolved) provider.Endpoint {
	if request.Joining {
		return request.Infrastructure.Endpoint
	}
	return resolved.Example
}

// standIns are new nodes that have example addresses, and no machines.
func (r renderer) standIns(request provider.Request, resolved provider.Resolved) (nodes []newNode) {
	addresses := request.ExampleAddresses()
	for _, i := range request.New {
		desired := request.Config.Nodes[i]
		image := resolved.Nodes[desired.Name]
		// An image that has not been inspected is most likely the cluster's own.
		recorded, err := kubeversion.Parse(r.record.KubernetesVersion)
		if err == nil && request.Joining && desired.Image == "" {
			image.Version = recorded
		}
		addresses = node.Addresses{V4: addresses.V4.Next(), V6: addresses.V6.Next()}
		machine := provider.Machine{Node: node.Absent(desired.Name), Role: desired.Role, Addresses: addresses}
		nodes = append(nodes, newNode{Node: observe.NewNode(machine, r.log), image: image})
	}
	return nodes
}
