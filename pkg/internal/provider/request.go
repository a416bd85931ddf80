package provider

import (
	"net/netip"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// Request asks for machines.
type Request struct {
	// Config is the whole cluster, with its defaults and every node's name set.
	Config *config.Cluster
	// New has the indexes in Config.Nodes of the machines to make.
	New []int
	// Infrastructure is what they are added to, if Joining is set.
	Infrastructure Infrastructure
	Joining        bool
	Requirements   node.HostRequirements
	// Recorded is the Kubernetes that the cluster's record names, if Joining is set.
	Recorded nodeimage.Request
	// Network follows from the preview, so a preview does not have it.
	Network node.Network
}

// ExampleAddresses are in the ranges that are reserved for examples. A preview's machines have those after them.
func (r Request) ExampleAddresses() node.Addresses {
	addresses := node.Addresses{V4: netip.MustParseAddr("192.0.2.1")}
	if r.Config.Networking.IPFamily != config.IPv4 {
		addresses.V6 = netip.MustParseAddr("2001:db8::1")
	}
	return addresses
}

// Resolved is what the machines of a request will be.
type Resolved struct {
	// Nodes are by name.
	Nodes map[string]ResolvedImage
	// Example stands in for the endpoint of a cluster that does not exist yet.
	Example  Endpoint
	Warnings []string
}

// ResolvedImage is what a machine will run: a node image, or a bundle.
type ResolvedImage struct {
	// Name is empty for a bundle, and for an image that is yet to be built.
	Name    string
	Version kubeversion.Version
	// Arch is empty in a preview.
	Arch string
	// Images are those of the bundle. One of kind's node images has none, and brings its own pod network.
	Images    bundle.Images
	KindImage bool
	// Uninspected is set in a preview if the user has named the image.
	Uninspected      bool
	ContainerdConfig []byte
	// Source is where further machines can get the same, if the provider needs that recorded.
	Source string
	// CgroupFS is set if containerd manages cgroups without systemd, which the kubelet must then do too.
	CgroupFS bool
	// Tunnelled is set if the network between machines drops or rewrites packets with addresses that it does not know.
	Tunnelled bool
	// Footprint is set for a host that has been checked.
	Footprint *Footprint
}

// Footprint is what an install puts on a host, in words for its user.
type Footprint struct {
	// Packages is the command that installs them.
	Packages                   string
	Files, Units, Ports, Rules []string
}
