package render

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/jointoken"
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

// nodeTimeout is every deadline on the nodes. It is never below kubeadm's own, which outlive the create.
func (r *renderer) nodeTimeout() time.Duration { return max(r.Timeout, 5*time.Minute) }

func (d defaults) timeouts() *timeouts {
	if d.format != v1beta4 {
		return nil
	}
	limit := d.nodeTimeout().String()
	return &timeouts{
		ControlPlaneComponentHealthCheck: limit, KubeletHealthCheck: limit,
		KubernetesAPICall: limit, TLSBootstrap: limit, Discovery: limit,
	}
}

// address is a machine's address in the cluster's primary family.
func (r *renderer) address(of node.Addresses) netip.Addr { return of.For(r.subnets.Services[0]) }

func (d defaults) ipv6() bool { return d.address(d.member.Addresses).Is6() }

func (d defaults) registration() nodeRegistration {
	// A kubelet refuses to start with most of Kubernetes' own labels. Registration sets those.
	labels := maps.Clone(d.member.Desired.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool {
		return strings.Contains(key, "kubernetes.io/") || strings.Contains(key, "k8s.io/")
	})

	flags := []string{
		"node-ip", d.NodeIP(d.member, d.subnets.Services[0]), "provider-id", d.member.ProviderID,
		"node-labels", distro.JoinPairs(labels),
	}
	if dir := d.member.KubeletConfigDir(); dir != "" {
		flags = append(flags, "config-dir", dir)
	}
	if d.member.CgroupFS {
		flags = append(flags, "cgroup-driver", "cgroupfs")
	}
	return nodeRegistration{
		Name: d.member.Name(), CRISocket: CRISocket, Taints: d.Taints(d.member), KubeletExtraArgs: d.args(flags),
	}
}

func (d defaults) localAPI() apiEndpoint {
	return apiEndpoint{AdvertiseAddress: d.address(d.member.Addresses).String(), BindPort: apiPort}
}

func (d defaults) init() initConfiguration {
	token := bootstrapToken{Token: d.token, TTL: d.nodeTimeout().String(), Description: jointoken.Description}
	return initConfiguration{
		TypeMeta:         d.typeMeta(initKind),
		BootstrapTokens:  []bootstrapToken{token},
		LocalAPIEndpoint: d.localAPI(),
		NodeRegistration: d.registration(),
		Timeouts:         d.timeouts(),
	}
}

func (d defaults) join() joinConfiguration {
	c := joinConfiguration{TypeMeta: d.typeMeta(joinKind), NodeRegistration: d.registration(), Timeouts: d.timeouts()}
	c.Discovery.File.KubeConfigPath = DiscoveryPath
	if d.format != v1beta4 {
		c.Discovery.Timeout = d.nodeTimeout().String()
	}
	if d.member.ControlPlane() {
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
	runtimeConfig := []string{"runtime-config", distro.JoinPairs(d.Config.RuntimeConfig)}
	c := clusterConfiguration{
		TypeMeta:             d.typeMeta(clusterKind),
		ImageRepository:      d.Config.ImageRepository,
		ClusterName:          d.Config.Name,
		KubernetesVersion:    d.member.Version.String(),
		ControlPlaneEndpoint: d.endpoint(),
		APIServer:            component{CertSANs: d.APINames, ExtraArgs: d.args(runtimeConfig, gates)},
		ControllerManager:    component{ExtraArgs: d.args(gates, provisioner, managerBind)},
		Scheduler:            component{ExtraArgs: d.args(gates, schedulerBind)},
	}
	c.Networking.PodSubnet = podnetwork.FormatSubnets(d.subnets.Pods)
	c.Networking.ServiceSubnet = podnetwork.FormatSubnets(d.subnets.Services)
	// kubeadm chooses etcd's flags by the tag. CoreDNS keeps kubeadm's default, because
	// its later commands refuse one that they do not know. With no bundle, the tag is "".
	etcd := d.member.Images[bundle.Etcd]
	c.Etcd.Local.ImageTag = etcd[strings.LastIndex(etcd, ":")+1:]
	return tuned(d, c, d.tuneCluster)
}

func (r *renderer) endpoint() string { return r.EndpointIn(r.subnets.Services[0]) }

func (d defaults) kubelet() kubeletConfiguration {
	c := kubeletConfiguration{
		TypeMeta:        metav1.TypeMeta{APIVersion: "kubelet.config.k8s.io/v1beta1", Kind: kubeletKind},
		KubeletSettings: d.KubeletSettings(d.member),
		CgroupDriver:    "systemd",
		FeatureGates:    d.Config.FeatureGates,
		FailSwapOn:      false,
	}
	if d.ipv6() {
		c.Address = "::"
	}
	if d.SharedKernel {
		c.HealthzBindAddress = c.Address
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
