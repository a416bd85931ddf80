package lifecycle

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// newNode is a node that is being added.
type newNode struct {
	*observe.Node
	image provider.ResolvedImage
	// The rest is as in [distro.Member].
	binaries           distro.Binaries
	prepared, writable *steps.Step
}

// renderer hands a cluster to the distribution. It touches no machine.
type renderer struct {
	driver       distro.Driver
	pki          *distro.PKI
	provider     config.Provider
	capabilities node.Capabilities
	observed     *observe.Cluster
	record       record.Record
	timeout      time.Duration
	log          *slog.Logger
	// software is by name, for the members that are to be maintained.
	software map[string]nodeSoftware
}

// rendering is a cluster's configs, and the steps that install them.
type rendering struct {
	distro.Rendered
	installer distro.Installer
}

func (c *Cluster) renderer() renderer {
	return renderer{
		driver: c.driver, pki: c.observer.PKI, provider: c.connector.Name(), capabilities: c.capabilities,
		observed: c.observed, record: c.records.Record, timeout: c.Timeout, log: c.Log,
	}
}

// renderMembers is for the cluster as its record has it.
func (c *Cluster) renderMembers() (distro.Rendered, error) {
	rendered, err := c.renderer().render(c.records.Members(), nil, c.observed.Infrastructure.Endpoint)
	return rendered.Rendered, err
}

// render takes the nodes that are not new as they were observed.
func (r renderer) render(target *config.Cluster, added []newNode, endpoint provider.Endpoint) (rendering, error) {
	cluster := distro.Cluster{
		Config: target, PKI: r.pki, Capabilities: r.capabilities, Bootstrapping: !r.observed.Bootstrapped(),
		InitNode: r.record.InitNode, PatchRules: r.record.PatchRules, Tunnel: r.tunnel(target, added),
		Timeout: r.timeout, CreateTimeout: cmp.Or(time.Duration(r.record.CreateTimeoutSeconds)*time.Second, r.timeout),
		Endpoint: endpoint.Addresses, FixedEndpoint: endpoint.Fixed, APINames: apiNames(target, endpoint),
	}
	for i, desired := range target.Nodes {
		member, err := r.member(desired.Name, added)
		if err != nil {
			return rendering{}, err
		}
		member.Index, member.Desired = i, desired
		// That of a user's machine is for its cloud to set.
		if r.capabilities.ProvisionsMachines {
			member.ProviderID = fmt.Sprintf("kind://%s/%s/%s", r.provider, r.observed.Name, desired.Name)
		}
		cluster.Members = append(cluster.Members, member)
	}
	if cluster.Bootstrapping {
		cluster.InitNode = cluster.With(config.ControlPlane)[0].Desired
		cluster.PatchRules = record.CurrentPatchRules
	}
	if err := cluster.CheckResources(); err != nil {
		return rendering{}, err
	}
	installer, err := r.driver.Render(cluster)
	if err != nil {
		return rendering{}, err
	}
	rendered := rendering{Rendered: installer.Rendered(), installer: installer}
	rendered.Network.IPVS = target.Networking.KubeProxyMode == config.IPVSProxy
	return rendered, nil
}

// apiNames has the endpoint's addresses, which nodes use even where a patch sets another controlPlaneEndpoint.
func apiNames(target *config.Cluster, endpoint provider.Endpoint) []string {
	names := slices.Clone(endpoint.Names)
	published := netip.MustParseAddr(target.Networking.APIServerAddress)
	for _, address := range []netip.Addr{published, endpoint.Addresses.V4, endpoint.Addresses.V6} {
		if address.IsValid() && !slices.Contains(names, address.String()) {
			names = append(names, address.String())
		}
	}
	return names
}

func (r renderer) member(name string, added []newNode) (distro.Member, error) {
	i := slices.IndexFunc(added, func(n newNode) bool { return n.Name() == name })
	if i >= 0 {
		n := added[i]
		member := nodeSoftware{n.image, n.binaries}.on(n.Node)
		member.IsNew, member.Prepared, member.Writable = true, n.prepared, n.writable
		return member, nil
	}
	software, known := r.software[name]
	if !known {
		var err error
		software.image.Version, err = kubeversion.Parse(r.record.KubernetesVersion)
		if err != nil {
			return distro.Member{}, fmt.Errorf("the cluster's record is damaged: %w", err)
		}
	}
	return software.on(r.observed.Node(name)), nil
}

func (s nodeSoftware) on(n *observe.Node) distro.Member {
	member := asMember(n)
	member.Platform, member.Binaries, member.Images = platformOf(s.image), s.binaries, s.image.Images
	member.KindImage, member.Uninspected, member.CgroupFS = s.image.KindImage, s.image.Uninspected, s.image.CgroupFS
	return member
}

func platformOf(image provider.ResolvedImage) distro.Platform {
	return distro.Platform{Version: image.Version, Arch: image.Arch}
}

func asMember(n *observe.Node) distro.Member {
	return distro.Member{Node: n.Node, Addresses: n.Addresses, API: n.API, Etcd: n.Etcd}
}

// tunnel is WireGuard for a new cluster that needs one, unless its config says otherwise.
// A cluster that exists keeps what it has.
func (r renderer) tunnel(target *config.Cluster, added []newNode) node.Tunnel {
	encryption := cmp.Or(target.Networking.Encryption, config.WireGuard)
	if r.observed.Bootstrapped() {
		encryption = r.record.Config.Networking.Encryption
	}
	switch exposed := !r.capabilities.PrivateNetwork; {
	case exposed && encryption == config.WireGuard:
		return node.WireGuard
	case exposed || slices.ContainsFunc(added, func(n newNode) bool { return n.image.Tunnelled }):
		return node.VXLAN
	}
	return ""
}
