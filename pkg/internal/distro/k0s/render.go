package k0s

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// rendering is one cluster's [singlebinary.Configs].
type rendering struct {
	*flavor
	distro.Cluster
	facts singlebinary.Facts
	// byNode has the controllers' configs.
	byNode map[string][]byte
}

// Render merges the user's config over ours for each controller. Workers get theirs from the API.
func (f *flavor) Render(cluster distro.Cluster) (singlebinary.Configs, error) {
	subnets, err := podnetwork.Parse(cluster.Config.Networking.PodSubnet, cluster.Config.Networking.ServiceSubnet)
	if err != nil {
		return nil, err
	}
	r := &rendering{flavor: f, Cluster: cluster, facts: singlebinary.Facts{Subnets: subnets}, byNode: map[string][]byte{}}
	var merged patch.Object
	for _, member := range cluster.With(config.ControlPlane) {
		ours, err := patch.Convert[patch.Object](r.defaults(member))
		if err != nil {
			return nil, err
		}
		merged = patch.Merge(ours, f.overlay, combine)
		r.byNode[member.Name()], err = yaml.Marshal(merged)
		if err != nil {
			return nil, err
		}
	}
	final, err := read(cluster.Config, merged)
	if err != nil {
		return nil, err
	}
	r.facts, err = factsOf(final.Spec.Network)
	if err != nil {
		return nil, fmt.Errorf("%s: leaves a subnet invalid: %w", cluster.Config.Locate("distroConfig.spec.network"), err)
	}
	return r, nil
}

func read(settings *config.Cluster, document patch.Object) (clusterConfig, error) {
	typed, err := patch.Convert[clusterConfig](patch.Merge(nil, document, combine))
	if err != nil {
		return typed, fmt.Errorf("%s: is not as k0s's ClusterConfig has it: %w", settings.Locate("distroConfig"), err)
	}
	return typed, nil
}

// combine adds to our lists instead of replacing them, and takes flags' values however they are written.
func combine(key string, old, given any) (any, bool) {
	ours, _ := old.([]any)
	theirs, isList := given.([]any)
	flags, isObject := given.(patch.Object)
	switch {
	case key == "extraArgs" && isObject:
		have, _ := old.(patch.Object)
		merged := patch.Merge(have, flags, nil)
		for name, value := range merged {
			merged[name] = fmt.Sprint(value)
		}
		return merged, true
	case key == "sans" && isList:
		return slices.Concat(ours, theirs), true
	case (key == "featureGates" || key == "workerProfiles") && isList:
		merged := slices.Clone(ours)
		for _, entry := range theirs {
			named, _ := entry.(patch.Object)
			sameName := func(our any) bool { return our.(patch.Object)["name"] == fmt.Sprint(named["name"]) }
			if i := slices.IndexFunc(ours, sameName); i >= 0 {
				merged[i] = patch.Merge(ours[i].(patch.Object), named, nil)
			} else {
				merged = append(merged, entry)
			}
		}
		return merged, true
	}
	return nil, false
}

func factsOf(n network) (singlebinary.Facts, error) {
	pods, services := n.PodCIDR, n.ServiceCIDR
	if n.DualStack.Enabled {
		pods += "," + n.DualStack.PodCIDR
		services += "," + n.DualStack.ServiceCIDR
	}
	subnets, err := podnetwork.Parse(pods, services)
	if n.PrimaryAddressFamily == "IPv6" {
		slices.Reverse(subnets.Pods)
		slices.Reverse(subnets.Services)
	}
	return singlebinary.Facts{
		Subnets: subnets, DNSDomain: cmp.Or(n.ClusterDomain, "cluster.local"),
		OwnNetwork: n.Provider != "custom", NoProxy: n.KubeProxy.Disabled,
	}, err
}

func (r *rendering) Facts() singlebinary.Facts { return r.facts }

func (r *rendering) Shown(member distro.Member) string {
	command := "# k0s " + strings.Join(r.arguments(member), " ")
	return command + "\n" + secret.HideInYAML(string(r.byNode[member.Name()]))
}

func (r *rendering) defaults(member distro.Member) (c clusterConfig) {
	c.APIVersion, c.Kind = "k0s.k0sproject.io/v1beta1", "ClusterConfig"
	c.Metadata.Name = "k0s"
	spec, primary := &c.Spec, r.facts.Services[0]
	address := member.Addresses.For(primary).String()
	spec.API.Address = address
	spec.API.SANs = r.APINames
	spec.API.ExternalAddress = r.EndpointIn(primary)
	// Older releases take no port there, and need none if it is the API's own.
	endpoint, err := netip.ParseAddrPort(spec.API.ExternalAddress)
	if err == nil && int(endpoint.Port()) == r.layout.APIPort {
		spec.API.ExternalAddress = endpoint.Addr().String()
	}
	if len(r.Config.RuntimeConfig) > 0 {
		spec.API.ExtraArgs = map[string]string{"runtime-config": distro.JoinPairs(r.Config.RuntimeConfig)}
	}
	spec.Storage.Type = "etcd"
	spec.Storage.Etcd.PeerAddress = address
	spec.Storage.Etcd.ExtraArgs = map[string]string{"name": member.Name()}

	spec.Scheduler.ExtraArgs = map[string]string{}
	for flag := range slices.Chunk(r.LeaderElection(), 2) {
		spec.Scheduler.ExtraArgs[flag[0]] = flag[1]
	}
	spec.ControllerManager.ExtraArgs = maps.Clone(spec.Scheduler.ExtraArgs)
	// k0s's own size, /117, would make too many ranges of a usual subnet.
	switch r.Config.Networking.IPFamily {
	case config.DualStack:
		spec.ControllerManager.ExtraArgs["node-cidr-mask-size-ipv6"] = "64"
	case config.IPv6:
		spec.ControllerManager.ExtraArgs["node-cidr-mask-size"] = "64"
	}
	for _, name := range slices.Sorted(maps.Keys(r.Config.FeatureGates)) {
		spec.FeatureGates = append(spec.FeatureGates, featureGate{Name: name, Enabled: r.Config.FeatureGates[name]})
	}
	spec.Network = r.network()
	spec.Images = r.images(member)
	kubelet := kubeletSettings{KubeletSettings: r.KubeletSettings(member)}
	spec.WorkerProfiles = []workerProfile{{Name: "default", Values: kubelet}}
	return c
}

// ipv6ServiceBits is the one size that k0s takes both for IPv6 alone and in dual-stack.
const ipv6ServiceBits = 108

func (r *rendering) network() (n network) {
	n.Provider = "custom"
	if mode := r.Config.Networking.KubeProxyMode; mode == config.NoProxy {
		n.KubeProxy.Disabled = true
	} else {
		n.KubeProxy.Mode = string(mode)
	}
	of := func(subnets []netip.Prefix, v6 bool) netip.Prefix {
		return subnets[slices.IndexFunc(subnets, func(subnet netip.Prefix) bool { return subnet.Addr().Is6() == v6 })]
	}
	family := r.Config.Networking.IPFamily
	services := of(r.facts.Services, family == config.IPv6)
	if family == config.IPv6 && services == netip.MustParsePrefix("fd00:10:96::/112") {
		services = netip.PrefixFrom(services.Addr(), ipv6ServiceBits)
	}
	n.PodCIDR, n.ServiceCIDR = of(r.facts.Pods, family == config.IPv6).String(), services.String()
	if family == config.DualStack {
		n.DualStack.Enabled = true
		n.DualStack.PodCIDR, n.DualStack.ServiceCIDR = of(r.facts.Pods, true).String(), of(r.facts.Services, true).String()
		if r.facts.Services[0].Addr().Is6() {
			n.PrimaryAddressFamily = "IPv6"
		}
	}
	return n
}

// images are k0s's own wherever those can be had, and otherwise the bundle's.
func (r *rendering) images(member distro.Member) images {
	hasOwn := r.Config.DistroBinary == "" || r.Config.DistroImages != "" || r.Config.ImageRepository != ""
	// The bundle's are unknown on a member that exists, and in some previews.
	if hasOwn || len(member.Images) == 0 {
		return images{Repository: r.Config.ImageRepository}
	}
	of := func(role bundle.Role) image {
		name := member.Images[role]
		colon := strings.LastIndex(name, ":")
		return image{Image: name[:colon], Version: name[colon+1:]}
	}
	return images{Pause: of(bundle.Pause), CoreDNS: of(bundle.CoreDNS), KubeProxy: of(bundle.Proxy)}
}

// arguments are k0s's, but for the token.
func (r *rendering) arguments(member distro.Member) []string {
	args := []string{"worker"}
	if member.ControlPlane() {
		// The endpoint reconciler would make the API load balancer the only endpoint of the kubernetes Service,
		// and the prober calls home.
		args = []string{"controller", "--config=" + configPath, "--enable-worker", "--no-taints",
			"--disable-components=konnectivity-server,endpoint-reconciler,metrics-server,update-prober"}
		args = append(args, r.ownGates()...)
		if r.Config.DynamicConfig {
			args = append(args, "--enable-dynamic-config")
		}
	}
	driver := "systemd"
	if member.CgroupFS {
		driver = "cgroupfs"
	}
	nodeIP := r.NodeIP(member, r.facts.Services[0])
	// These are split at spaces, and none of them can have one.
	kubelet := []string{"--hostname-override=" + member.Name(), "--node-ip=" + nodeIP, "--cgroup-driver=" + driver}
	if member.ProviderID != "" {
		kubelet = append(kubelet, "--provider-id="+member.ProviderID)
	}
	if dir := member.KubeletConfigDir(); dir != "" {
		kubelet = append(kubelet, "--config-dir="+dir)
	}
	// Storage drivers expect the kubelet's usual directory.
	args = append(args, "--data-dir="+r.dataDir, "--kubelet-root-dir=/var/lib/kubelet",
		"--kubelet-extra-args="+strings.Join(kubelet, " "))
	if taints := singlebinary.Taints(r.Cluster, member); taints != nil {
		args = append(args, "--taints="+strings.Join(taints, ","))
	}
	if !r.layout.OwnContainerd {
		args = append(args, "--cri-socket=remote:unix:///run/containerd/containerd.sock")
	}
	if r.SharedKernel {
		// In a container, they would judge a kernel that the user does not choose.
		args = append(args, "--ignore-pre-flight-checks")
	}
	return args
}

// ownGates are k0s's, and not Kubernetes'.
func (r *rendering) ownGates() []string {
	if r.Config.Networking.IPFamily == config.IPv6 {
		return []string{"--feature-gates=IPv6SingleStack=true"}
	}
	return nil
}
