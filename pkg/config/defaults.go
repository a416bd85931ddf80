package config

import "slices"

var (
	roles        = []Role{ControlPlane, Worker}
	ipFamilies   = []IPFamily{IPv4, IPv6, DualStack}
	proxyModes   = []ProxyMode{IPTablesProxy, NFTablesProxy, IPVSProxy, NoProxy}
	protocols    = []Protocol{TCP, UDP, SCTP}
	propagations = []Propagation{NoPropagation, HostToContainer, Bidirectional}
	taintEffects = []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}
)

// familyDefaults are kind's.
var familyDefaults = map[IPFamily]struct{ api, listen, pods, services string }{
	IPv4:      {"127.0.0.1", "0.0.0.0", "10.244.0.0/16", "10.96.0.0/16"},
	IPv6:      {"::1", "::", "fd00:10:244::/56", "fd00:10:96::/112"},
	DualStack: {"127.0.0.1", "0.0.0.0", "10.244.0.0/16,fd00:10:244::/56", "10.96.0.0/16,fd00:10:96::/112"},
}

// WithDefaults returns a copy of c with its unset fields filled in, and its keywords in their usual letter case.
func (c *Cluster) WithDefaults() *Cluster {
	out := *c
	setDefault(&out.Kind, Kind)
	setDefault(&out.APIVersion, APIVersion)
	setDefault(&out.Name, DefaultName)
	setChoice(&out.Provider, providers)
	setChoice(&out.Distro, Distros())
	if out.Distro != Kubeadm {
		setChoice(&out.DistroContainerd, containerds)
	}
	out.Registries = slices.Clone(c.Registries)
	out.TrustedCAs = slices.Clone(c.TrustedCAs)
	out.Addons = canonicalAddons(c.Addons)
	out.Images = slices.Clone(c.Images)
	out.Manifests = slices.Clone(c.Manifests)

	n := &out.Networking
	setChoice(&n.IPFamily, ipFamilies)
	setChoice(&n.KubeProxyMode, proxyModes)
	usual, known := familyDefaults[n.IPFamily]
	if !known {
		usual = familyDefaults[IPv4]
	}
	setDefault(&n.APIServerAddress, usual.api)
	setDefault(&n.PodSubnet, usual.pods)
	setDefault(&n.ServiceSubnet, usual.services)

	out.Nodes = slices.Clone(c.Nodes)
	if len(out.Nodes) == 0 {
		out.Nodes = []Node{{}}
	}
	for i := range out.Nodes {
		out.Nodes[i].setDefaults(usual.listen)
	}
	return &out
}

func (n *Node) setDefaults(listenAddress string) {
	setChoice(&n.Role, roles)
	n.Resources = n.Resources.canonical()
	n.ExtraMounts = slices.Clone(n.ExtraMounts)
	n.ExtraPortMappings = slices.Clone(n.ExtraPortMappings)
	n.Taints = slices.Clone(n.Taints)
	for i := range n.ExtraMounts {
		setChoice(&n.ExtraMounts[i].Propagation, propagations)
	}
	for i := range n.ExtraPortMappings {
		setChoice(&n.ExtraPortMappings[i].Protocol, protocols)
		setDefault(&n.ExtraPortMappings[i].ListenAddress, listenAddress)
	}
	for i := range n.Taints {
		n.Taints[i].Effect = canonical(n.Taints[i].Effect, taintEffects...)
	}
}

func setDefault[T ~string](field *T, value T) {
	if *field == "" {
		*field = value
	}
}

// setChoice defaults to the first of the choices.
func setChoice[T ~string](field *T, choices []T) {
	setDefault(field, choices[0])
	*field = canonical(*field, choices...)
}
