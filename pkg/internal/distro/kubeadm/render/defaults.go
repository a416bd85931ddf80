package render

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// defaults makes one node's documents as they are before any patch.
type defaults struct {
	*renderer
	member distro.Member
	// format is the version of kubeadm's config format.
	format string
}

func (d defaults) typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: kubeadmGroup + "/" + d.format, Kind: kind}
}

// args takes names and values in turn.
func (d defaults) args(pairs ...[]string) extraArgs {
	args := extraArgs{asMap: d.format != v1beta4, list: []arg{}}
	for pair := range slices.Chunk(slices.Concat(pairs...), 2) {
		args.list = append(args.list, arg{Name: pair[0], Value: pair[1]})
	}
	return args
}

// patience is every deadline on the nodes. It is never below kubeadm's own, which outlive the create.
func (r *renderer) patience() time.Duration { return max(r.Timeout, 5*time.Minute) }

func (d defaults) timeouts() *timeouts {
	if d.format != v1beta4 {
		return nil
	}
	limit := d.patience().String()
	return &timeouts{ControlPlaneComponentHealthCheck: limit, KubeletHealthCheck: limit, KubernetesAPICall: limit, TLSBootstrap: limit, Discovery: limit}
}

// address is a machine's address in the cluster's primary family.
func (r *renderer) address(of node.Addresses) netip.Addr { return of.For(r.serviceSubnets[0]) }

func (d defaults) ipv6() bool { return d.address(d.member.Addresses).Is6() }

func (d defaults) registration() nodeRegistration {
	// A kubelet refuses to start with most of Kubernetes' own labels. Registration sets those.
	labels := maps.Clone(d.member.Desired.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool {
		return strings.Contains(key, "kubernetes.io/") || strings.Contains(key, "k8s.io/")
	})

	taints := []corev1.Taint{}
	for _, taint := range d.LabelsAndTaints(d.member).Taints {
		taints = append(taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
	}
	var driver []string
	if d.member.CgroupFS {
		driver = []string{"cgroup-driver", "cgroupfs"}
	}
	return nodeRegistration{
		Name: d.member.Name(), CRISocket: CRISocket, Taints: taints,
		KubeletExtraArgs: d.args([]string{"node-ip", d.NodeIP(d.member, d.serviceSubnets[0]), "provider-id", d.member.ProviderID, "node-labels", distro.JoinPairs(labels)}, driver),
	}
}

func (d defaults) localAPI() apiEndpoint {
	return apiEndpoint{AdvertiseAddress: d.address(d.member.Addresses).String(), BindPort: apiPort}
}

func (d defaults) init() initConfiguration {
	return initConfiguration{
		TypeMeta:         d.typeMeta(initKind),
		BootstrapTokens:  []bootstrapToken{{Token: d.token, TTL: d.patience().String(), Description: d.tokenDescription}},
		LocalAPIEndpoint: d.localAPI(),
		NodeRegistration: d.registration(),
		Timeouts:         d.timeouts(),
	}
}

func (d defaults) join() joinConfiguration {
	c := joinConfiguration{TypeMeta: d.typeMeta(joinKind), NodeRegistration: d.registration(), Timeouts: d.timeouts()}
	c.Discovery.File.KubeConfigPath = DiscoveryPath
	if d.format != v1beta4 {
		c.Discovery.Timeout = d.patience().String()
	}
	if d.member.Desired.Role == config.ControlPlane {
		c.ControlPlane = &controlPlane{LocalAPIEndpoint: d.localAPI()}
	}
	return c
}

func (d defaults) cluster() clusterConfiguration {
	var gates, provisioner, managerBind, schedulerBind []string
	if len(d.Config.FeatureGates) > 0 {
		gates = []string{"feature-gates", distro.JoinPairs(d.Config.FeatureGates)}
	}
	if d.ipv6() {
		managerBind, schedulerBind = []string{"bind-address", "::"}, []string{"bind-address", "::1"}
	}
	if !d.PrivateNetwork {
		// A host has neighbours, so this one too stays on loopback.
		managerBind = schedulerBind
	} else {
		provisioner = []string{"enable-hostpath-provisioner", "true"}
	}
	c := clusterConfiguration{
		TypeMeta:             d.typeMeta(clusterKind),
		ImageRepository:      d.Config.ImageRepository,
		ClusterName:          d.Config.Name,
		KubernetesVersion:    d.member.Version.String(),
		ControlPlaneEndpoint: d.endpoint(),
		Networking:           networking{PodSubnet: podnetwork.FormatSubnets(d.podSubnets), ServiceSubnet: podnetwork.FormatSubnets(d.serviceSubnets)},
		APIServer:            component{CertSANs: d.APINames, ExtraArgs: d.args([]string{"runtime-config", distro.JoinPairs(d.Config.RuntimeConfig)}, gates)},
		ControllerManager:    component{ExtraArgs: d.args(gates, provisioner, managerBind)},
		Scheduler:            component{ExtraArgs: d.args(gates, schedulerBind)},
	}
	// kubeadm chooses etcd's flags by the tag. CoreDNS keeps kubeadm's default, because
	// its later commands refuse one that they do not know. With no bundle, the tag is "".
	etcd := d.member.Images[bundle.Etcd]
	c.Etcd.Local.ImageTag = etcd[strings.LastIndex(etcd, ":")+1:]
	return tuned(d, c, d.tuneCluster)
}

func (r *renderer) endpoint() string { return r.EndpointIn(r.serviceSubnets[0]) }

func (d defaults) kubelet() kubeletConfiguration {
	c := kubeletConfiguration{
		TypeMeta:     metav1.TypeMeta{APIVersion: "kubelet.config.k8s.io/v1beta1", Kind: kubeletKind},
		CgroupDriver: "systemd",
		FeatureGates: d.Config.FeatureGates,
		FailSwapOn:   false,
	}
	if d.ipv6() {
		c.Address = "::"
	}
	if d.SharedKernel {
		c.CgroupRoot, c.HealthzBindAddress = "/kubelet", c.Address
		// The disk is the engine's: evicting pods or images would free nothing that matters.
		c.ImageGCHighThresholdPercent, c.EvictionHard = 100, distro.NoEviction
	}
	if d.member.Version.Minor >= 31 {
		c.FailCgroupV1 = new(false)
	}
	return tuned(d, c, d.tuneKubelet)
}

func (d defaults) proxy() kubeProxyConfiguration {
	c := kubeProxyConfiguration{
		TypeMeta:     metav1.TypeMeta{APIVersion: "kubeproxy.config.k8s.io/v1alpha1", Kind: proxyKind},
		Mode:         string(d.Config.Networking.KubeProxyMode),
		FeatureGates: d.Config.FeatureGates,
	}
	// Zero leaves the size of the connection table alone. It is the host's.
	c.Conntrack.MaxPerCore = 0
	// Before Linux 6.1, that mode would otherwise reset connections over packets outside the window.
	c.Conntrack.TCPBeLiberal = d.Config.Networking.KubeProxyMode == config.NFTablesProxy
	return tuned(d, c, d.tuneProxy)
}
