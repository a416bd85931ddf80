package lifecycle

import (
	"cmp"
	"fmt"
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

// newcomer is a node that is being added.
type newcomer struct {
	*observe.Node
	software provider.NodeImage
	// prepared and writable are as in [distro.Member].
	prepared, writable *steps.Step
}

// design hands a cluster to the distribution. Nodes that are not newcomers are as they were seen.
func (o *Operation) design(target *config.Cluster, newcomers []newcomer, endpoint provider.Endpoint) (distro.Installer, error) {
	cluster := distro.Cluster{
		Config: target, InitNode: o.record.InitNode, Bootstrapping: !o.observed.Bootstrapped(), Timeout: o.Timeout,
		CreateTimeout: cmp.Or(time.Duration(o.record.CreateTimeoutSeconds)*time.Second, o.Timeout),
		Endpoint:      endpoint.Addresses, FixedEndpoint: endpoint.Fixed, APINames: slices.Clone(endpoint.Names),
	}
	cluster.Tunnel = o.tunnelOf(cluster, newcomers)
	// Nodes use the endpoint's address even where a patch sets another controlPlaneEndpoint.
	for _, address := range []netip.Addr{netip.MustParseAddr(target.Networking.APIServerAddress), endpoint.Addresses.V4, endpoint.Addresses.V6} {
		if address.IsValid() && !slices.Contains(cluster.APINames, address.String()) {
			cluster.APINames = append(cluster.APINames, address.String())
		}
	}
	for i, wanted := range target.Nodes {
		var member distro.Member
		if j := slices.IndexFunc(newcomers, func(n newcomer) bool { return n.Name() == wanted.Name }); j >= 0 {
			member = asMember(newcomers[j].Node)
			member.Version, member.Images, member.Prepared = newcomers[j].software.Version, newcomers[j].software.Images, newcomers[j].prepared
			member.Arch, member.CgroupFS, member.Writable = newcomers[j].software.Arch, newcomers[j].software.CgroupFS, newcomers[j].writable
		} else {
			var err error
			member = asMember(o.observed.Node(wanted.Name))
			if member.Version, err = kubeversion.Parse(o.record.KubernetesVersion); err != nil {
				return nil, fmt.Errorf("the cluster's record is damaged: %w", err)
			}
		}
		// A real host's is for its cloud to set.
		if member.Index, member.Wanted = i, wanted; !cluster.OnHosts() {
			member.ProviderID = fmt.Sprintf("kind://%s/%s/%s", o.Provider.Name(), o.Cluster, wanted.Name)
		}
		cluster.Members = append(cluster.Members, member)
	}
	cluster.PatchRules = o.record.PatchRules
	if cluster.Bootstrapping {
		cluster.InitNode = cluster.With(config.ControlPlane)[0].Wanted
		cluster.PatchRules = record.CurrentPatchRules
	}
	design, err := o.driver.Design(cluster)
	if err == nil {
		o.network = design.Rendered().Network
		o.network.IPVS = target.Networking.KubeProxyMode == config.IPVSProxy
	}
	return design, err
}

// tunnelOf is WireGuard for a new cluster on hosts, unless its config says otherwise. One that exists keeps what it has.
func (o *Operation) tunnelOf(cluster distro.Cluster, newcomers []newcomer) node.Tunnel {
	encryption := cmp.Or(cluster.Config.Networking.Encryption, config.WireGuard)
	if !cluster.Bootstrapping {
		encryption = o.record.Config.Networking.Encryption
	}
	switch {
	case cluster.OnHosts() && encryption == config.WireGuard:
		return node.WireGuard
	case cluster.OnHosts() || slices.ContainsFunc(newcomers, func(n newcomer) bool { return n.software.Tunnelled }):
		return node.VXLAN
	}
	return ""
}

// withNetwork lets hosts be checked against the subnets and ports that patches set, before their software is known.
func (o *Operation) withNetwork(driver distro.Driver, wanted provider.Request) provider.Request {
	if wanted.Joining || wanted.Config.Provider != config.SSHProvider {
		wanted.Network = o.network
		return wanted
	}
	preview := &Operation{
		Cluster: o.Cluster, Provider: o.Provider, Timeout: o.Timeout,
		driver: driver, observer: &observe.Observer{Log: o.Log}, observed: &observe.Cluster{},
	}
	// What fails here fails again, and is reported, once the hosts' problems have been.
	if resolved, err := o.Provider.Preview(wanted); err == nil {
		_, _ = preview.rehearse(wanted.Config, resolved, resolved.Example)
	}
	wanted.Network = preview.network
	return wanted
}

// rehearse designs a cluster whose new machines do not exist yet.
func (o *Operation) rehearse(target *config.Cluster, resolved provider.Resolved, endpoint provider.Endpoint) (distro.Installer, error) {
	return o.design(target, o.standIns(target, resolved), endpoint)
}

func (o *Operation) standIns(target *config.Cluster, resolved provider.Resolved) (newcomers []newcomer) {
	addresses := resolved.ExampleAddresses
	for _, wanted := range target.Nodes {
		software, isNew := resolved.Nodes[wanted.Name]
		if !isNew {
			continue
		}
		// An image that has not been looked into is most likely the cluster's own.
		if recorded, err := kubeversion.Parse(o.record.KubernetesVersion); err == nil && o.observed.Bootstrapped() && wanted.Image == "" {
			software.Version = recorded
		}
		addresses = node.Addresses{V4: addresses.V4.Next(), V6: addresses.V6.Next()}
		machine := provider.Machine{Node: node.Absent(wanted.Name), Role: wanted.Role, Addresses: addresses}
		newcomers = append(newcomers, newcomer{Node: o.observer.NewNode(machine), software: software})
	}
	return newcomers
}

// recorded returns the cluster as the record has it.
func (o *Operation) recorded() *config.Cluster {
	current := *o.record.Config
	current.Nodes = nil
	for _, n := range o.record.Nodes {
		if n.Phase == record.Member {
			current.Nodes = append(current.Nodes, n.Config)
		}
	}
	return &current
}
