// Package config describes a cluster. It reads kindlike's own config files and kind's.
//
// Reading, defaulting and validating are separate passes: [Load] or [Parse], then
// [Cluster.WithDefaults], then [Cluster.Validate]. Package cluster runs the last two itself.
package config

import "slices"

const (
	// Kind is the kind of every config file.
	Kind = "Cluster"
	// APIVersion is kindlike's config format, a superset of kind's.
	APIVersion = "kindlike/v1alpha1"
	// KindAPIVersion is kind's config format.
	KindAPIVersion = "kind.x-k8s.io/v1alpha4"
	// DefaultName names a cluster that was given no name.
	DefaultName = "kind"
	// DefaultRegistryPort is where scripts written for kind expect the local registry.
	DefaultRegistryPort = 5001
)

// Cluster is the cluster that a user wants. Its zero value is a one-node cluster named "kind".
type Cluster struct {
	Kind string `json:"kind,omitempty" jsonschema:"required,enum=Cluster"`
	// APIVersion is kindlike's format, or kind's.
	APIVersion string `json:"apiVersion,omitempty" jsonschema:"required"`

	// Name is made of lower-case letters, digits, "-" and ".".
	Name string `json:"name,omitempty"`
	// Provider defaults to docker, or to podman where that is the engine at hand.
	Provider Provider `json:"provider,omitempty" jsonschema:"enum=docker,enum=podman,enum=ssh"`
	// Distro defaults to kubeadm.
	Distro Distro `json:"distro,omitempty" jsonschema:"enum=kubeadm,enum=k0s,enum=k3s"`
	// KubernetesVersion is like "1.34.3" or "1.34". With one that is newer than a cluster's, apply upgrades the cluster.
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	// Nodes needs at least one control plane. Empty means one control plane.
	Nodes      []Node     `json:"nodes,omitempty"`
	Networking Networking `json:"networking,omitzero"`

	// SSH has the defaults for every node's ssh field.
	SSH SSH `json:"ssh,omitzero"`
	// ControlPlaneEndpoint is the host and port of your own API load balancer, for a cluster on hosts.
	ControlPlaneEndpoint string `json:"controlPlaneEndpoint,omitempty"`
	// DataRoot is where hosts keep images and containers. It defaults to /var/lib.
	DataRoot string `json:"dataRoot,omitempty"`

	// DistroBinary is the k0s or k3s binary. By default kindlike downloads the binary and its images.
	DistroBinary string `json:"distroBinary,omitempty"`
	// DistroImages is the distribution's air-gap archive, as a plain tar file.
	DistroImages string `json:"distroImages,omitempty"`
	// DistroConfig is merged over the k0s ClusterConfig, or the k3s config.yaml, that kindlike generates.
	DistroConfig Document `json:"distroConfig,omitempty"`
	// DistroDataDir is where k0s or k3s keeps its data on the nodes.
	DistroDataDir string `json:"distroDataDir,omitempty"`
	// DistroContainerd defaults to separate.
	DistroContainerd Containerd `json:"distroContainerd,omitempty" jsonschema:"enum=separate,enum=embedded"`
	// DynamicConfig has k0s keep its config in the API, where it can be changed.
	DynamicConfig bool `json:"dynamicConfig,omitempty"`

	// ImageRepository is a registry to pull the distribution's own images from.
	ImageRepository string     `json:"imageRepository,omitempty"`
	Registries      []Registry `json:"registries,omitempty"`
	// ImageCache has nodes pull through a cache that the engine's clusters share.
	ImageCache bool `json:"imageCache,omitempty"`
	// ImageCacheSize, such as 50Gi, sets the cache's limit for all of its clusters. A new cache has 20Gi.
	ImageCacheSize string `json:"imageCacheSize,omitempty"`
	// TrustedCAs are trusted by the nodes and by kindlike's downloads. Each is a file in PEM or DER, or PEM text.
	TrustedCAs []string `json:"trustedCAs,omitempty"`

	// RegistryPort gives the cluster the local registry at localhost:<port>, which clusters share. 5001 is usual.
	RegistryPort int32 `json:"registryPort,omitempty"`
	// LoadBalancer gives Services of type LoadBalancer an address on the container network.
	LoadBalancer bool `json:"loadBalancer,omitempty"`
	// Addons are installed before Manifests: metrics is metrics-server, and ingress is Traefik with the Gateway API.
	Addons []Addon `json:"addons,omitempty" jsonschema:"enum=ingress,enum=metrics"`
	// Images are loaded into every node. The container engine pulls any that are missing.
	Images []string `json:"images,omitempty"`
	// Manifests are files, directories and URLs, which are applied after Images are loaded.
	Manifests []string `json:"manifests,omitempty"`

	// NoTuning keeps the distribution's defaults where kindlike has faster ones.
	NoTuning bool `json:"noTuning,omitempty"`

	// FeatureGates are set on every Kubernetes component.
	FeatureGates map[string]bool `json:"featureGates,omitempty"`
	// RuntimeConfig becomes the API server's --runtime-config.
	RuntimeConfig map[string]string `json:"runtimeConfig,omitempty"`

	// KubeadmConfigPatches are YAML merge patches for every node's kubeadm config, matched by kind.
	KubeadmConfigPatches []string `json:"kubeadmConfigPatches,omitempty"`
	// KubeadmConfigPatchesJSON6902 are applied after KubeadmConfigPatches.
	KubeadmConfigPatchesJSON6902 []PatchJSON6902 `json:"kubeadmConfigPatchesJSON6902,omitempty"`
	// ContainerdConfigPatches are TOML merge patches for every node's containerd config.
	ContainerdConfigPatches []string `json:"containerdConfigPatches,omitempty"`
	// ContainerdConfigPatchesJSON6902 are JSON patches, in JSON or YAML, applied after ContainerdConfigPatches.
	ContainerdConfigPatchesJSON6902 []string `json:"containerdConfigPatchesJSON6902,omitempty"`

	origin origin
}

// Node is one machine of a cluster.
type Node struct {
	// Name defaults to the first of "<cluster>-<role>", "<cluster>-<role>2" and so on that no other node has.
	Name string `json:"name,omitempty"`
	// Role defaults to control-plane.
	Role Role `json:"role,omitempty" jsonschema:"enum=control-plane,enum=worker"`
	// Image is a node image: kindlike's, or one of kind's such as kindest/node:v1.34.0.
	Image string `json:"image,omitempty"`
	// Labels are put on the Node object.
	Labels map[string]string `json:"labels,omitempty"`
	// Taints are put on the Node object.
	Taints []Taint `json:"taints,omitempty"`
	// Schedulable lets a control plane run ordinary pods. The default is true only if there are no workers.
	Schedulable *bool `json:"schedulable,omitempty"`
	// Resources limit the node's container, and are the Node's allocatable.
	Resources Resources `json:"resources,omitzero"`

	// Env is set for the node's kubelet and containerd.
	Env map[string]string `json:"env,omitempty"`

	// SSH says how to reach the node's host.
	SSH SSH `json:"ssh,omitzero"`
	// Address is the IP address at which the other hosts reach this one. For dual-stack, give two, separated by
	// a comma. The default is the address of the default route.
	Address string `json:"address,omitempty"`

	ExtraMounts       []Mount       `json:"extraMounts,omitempty"`
	ExtraPortMappings []PortMapping `json:"extraPortMappings,omitempty"`

	// KubeadmConfigPatches are applied after the cluster's.
	KubeadmConfigPatches []string `json:"kubeadmConfigPatches,omitempty"`
	// KubeadmConfigPatchesJSON6902 are applied last.
	KubeadmConfigPatchesJSON6902 []PatchJSON6902 `json:"kubeadmConfigPatchesJSON6902,omitempty"`
}

// Role says what a node is for.
type Role string

// The roles of nodes.
const (
	ControlPlane Role = "control-plane"
	Worker       Role = "worker"
)

// Networking is the cluster's network.
type Networking struct {
	// IPFamily defaults to ipv4.
	IPFamily IPFamily `json:"ipFamily,omitempty" jsonschema:"enum=ipv4,enum=ipv6,enum=dual"`
	// APIServerAddress is where the host publishes the API. It defaults to loopback.
	APIServerAddress string `json:"apiServerAddress,omitempty"`
	// APIServerPort is the host's port. 0 picks a free port once; -1 lets the engine pick at each start.
	APIServerPort int32 `json:"apiServerPort,omitempty"`
	// PodSubnet is a CIDR, or for dual-stack two, separated by a comma.
	PodSubnet string `json:"podSubnet,omitempty"`
	// ServiceSubnet is like PodSubnet. In dual-stack, its first entry decides the primary family.
	ServiceSubnet string `json:"serviceSubnet,omitempty"`
	// DisableDefaultCNI leaves the pod network for you to install.
	DisableDefaultCNI bool `json:"disableDefaultCNI,omitempty"`
	// KubeProxyMode defaults to iptables.
	KubeProxyMode ProxyMode `json:"kubeProxyMode,omitempty" jsonschema:"enum=iptables,enum=nftables,enum=ipvs,enum=none"`
	// Encryption protects pod traffic between hosts. A new cluster on hosts defaults to wireguard.
	Encryption Encryption `json:"encryption,omitempty" jsonschema:"enum=wireguard,enum=none"`
	// DNSSearch replaces the nodes' search domains. An empty list clears them; unset inherits the host's.
	DNSSearch []string `json:"dnsSearch,omitzero"`
}

// Encryption says how the default pod network protects traffic between hosts.
type Encryption string

// The choices of encryption. With NoEncryption, pods' packets travel in VXLAN.
const (
	WireGuard    Encryption = "wireguard"
	NoEncryption Encryption = "none"
)

// IPFamily says which IP versions a cluster uses.
type IPFamily string

// The IP families.
const (
	IPv4      IPFamily = "ipv4"
	IPv6      IPFamily = "ipv6"
	DualStack IPFamily = "dual"
)

// ProxyMode is how kube-proxy implements Services.
type ProxyMode string

// The modes of kube-proxy. With NoProxy it is not installed.
const (
	IPTablesProxy ProxyMode = "iptables"
	NFTablesProxy ProxyMode = "nftables"
	IPVSProxy     ProxyMode = "ipvs"
	NoProxy       ProxyMode = "none"
)

// Taint keeps pods that do not tolerate it off a node.
type Taint struct {
	Key    string `json:"key" jsonschema:"required"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect" jsonschema:"required,enum=NoSchedule,enum=PreferNoSchedule,enum=NoExecute"`
}

// Mount makes a path of the host appear in a node.
type Mount struct {
	// HostPath may start with "~/", or be relative to the working directory. If missing, it is made as a directory.
	HostPath       string `json:"hostPath" jsonschema:"required"`
	ContainerPath  string `json:"containerPath" jsonschema:"required"`
	ReadOnly       bool   `json:"readOnly,omitempty"`
	SELinuxRelabel bool   `json:"selinuxRelabel,omitempty"`
	// Propagation defaults to None.
	Propagation Propagation `json:"propagation,omitempty" jsonschema:"enum=None,enum=HostToContainer,enum=Bidirectional"`
}

// Propagation says whether the host and the node see each other's later mounts below a Mount.
type Propagation string

// The kinds of mount propagation.
const (
	NoPropagation   Propagation = "None"
	HostToContainer Propagation = "HostToContainer"
	Bidirectional   Propagation = "Bidirectional"
)

// PortMapping publishes a node's port on the host.
type PortMapping struct {
	ContainerPort int32 `json:"containerPort" jsonschema:"required"`
	// HostPort is chosen like APIServerPort if it is 0 or -1.
	HostPort int32 `json:"hostPort,omitempty"`
	// ListenAddress defaults to all of the host's addresses.
	ListenAddress string `json:"listenAddress,omitempty"`
	// Protocol defaults to TCP.
	Protocol Protocol `json:"protocol,omitempty" jsonschema:"enum=TCP,enum=UDP,enum=SCTP,enum=tcp,enum=udp,enum=sctp"`
}

// Protocol is the transport of a PortMapping.
type Protocol string

// The protocols of port mappings.
const (
	TCP  Protocol = "TCP"
	UDP  Protocol = "UDP"
	SCTP Protocol = "SCTP"
)

// PatchJSON6902 is a JSON patch for the document of a kubeadm config that has this group, version and kind.
type PatchJSON6902 struct {
	Group   string `json:"group,omitempty"`
	Version string `json:"version,omitempty"`
	Kind    string `json:"kind" jsonschema:"required"`
	// Patch is a list of operations, in JSON or YAML.
	Patch string `json:"patch" jsonschema:"required"`
}

// Warnings lists the parts of the config file that have no effect.
func (c *Cluster) Warnings() []string {
	return slices.Clone(c.origin.warnings)
}

// FileSets reports whether c was read from a file that gives a value, even false, for a field such as "loadBalancer".
func (c *Cluster) FileSets(field string) bool {
	_, set := c.origin.fields[field]
	return set
}

// Locate names a field such as "nodes[1].image" for a message, with its file and line if c was read from a file.
func (c *Cluster) Locate(field string) string {
	return c.origin.locate(c.origin.lineOf(field), field)
}
