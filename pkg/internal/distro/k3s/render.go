package k3s

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// settings are the keys of config.yaml that we write, but for those of the join.
type settings struct {
	NodeName       string   `json:"node-name"`
	NodeIP         string   `json:"node-ip"`
	NodeTaints     []string `json:"node-taint,omitempty"`
	DataDir        string   `json:"data-dir"`
	Runtime        string   `json:"container-runtime-endpoint,omitempty"`
	KubeletArgs    []string `json:"kubelet-arg"`
	ProxyArgs      []string `json:"kube-proxy-arg,omitempty"`
	Names          []string `json:"tls-san"`
	PodSubnets     string   `json:"cluster-cidr"`
	ServiceSubnets string   `json:"service-cidr"`
	Registry       string   `json:"system-default-registry,omitempty"`
	Flannel        string   `json:"flannel-backend"`
	NoPolicy       bool     `json:"disable-network-policy"`
	NoProxy        bool     `json:"disable-kube-proxy,omitempty"`
	Disabled       []string `json:"disable"`
	APIArgs        []string `json:"kube-apiserver-arg,omitempty"`
	ManagerArgs    []string `json:"kube-controller-manager-arg,omitempty"`
	CloudArgs      []string `json:"kube-cloud-controller-manager-arg,omitempty"`
	SchedulerArgs  []string `json:"kube-scheduler-arg,omitempty"`
}

// rendering is one cluster's [singlebinary.Configs].
type rendering struct {
	*flavor
	distro.Cluster
	facts  singlebinary.Facts
	byNode map[string]patch.Object
}

// Render merges the user's config over ours, and leaves each node the keys for its role. All servers
// get theirs from the same two, so the keys that k3s compares are equal.
func (f *flavor) Render(cluster distro.Cluster) (singlebinary.Configs, error) {
	subnets, err := podnetwork.Parse(cluster.Config.Networking.PodSubnet, cluster.Config.Networking.ServiceSubnet)
	if err != nil {
		return nil, err
	}
	// k3s wants the families in one order everywhere.
	if subnets.Pods[0].Addr().Is4() != subnets.Services[0].Addr().Is4() {
		slices.Reverse(subnets.Pods)
	}
	r := &rendering{flavor: f, Cluster: cluster, byNode: map[string]patch.Object{}}
	for _, member := range cluster.Members {
		ours, err := patch.Convert[patch.Object](r.defaults(member, subnets))
		if err != nil {
			return nil, err
		}
		merged := r.merge(ours)
		maps.DeleteFunc(merged, func(key string, _ any) bool { return !takes(member.Desired.Role, key) })
		r.byNode[member.Name()] = merged
	}
	return r, r.readFacts(r.byNode[cluster.With(config.ControlPlane)[0].Name()])
}

// texts returns the items of a list, or a single value as one.
func texts(value any) (items []string) {
	list, isList := value.([]any)
	if !isList && value != nil {
		list = []any{value}
	}
	for _, item := range list {
		items = append(items, fmt.Sprint(item))
	}
	return items
}

func joined(value any) string { return strings.Join(texts(value), ",") }

// merge adds to our arguments, names and taints, and as k3s does, to any list whose key ends in "+".
// Other keys replace ours.
func (r *rendering) merge(ours patch.Object) patch.Object {
	merged := patch.Merge(ours, nil, nil)
	for _, given := range slices.Sorted(maps.Keys(r.overlay)) {
		key, adds := strings.CutSuffix(given, "+")
		switch value := r.overlay[given]; {
		case value == nil:
			delete(merged, key)
		case adds || strings.HasSuffix(key, "-arg") || key == "tls-san" || key == "node-taint":
			merged[key] = list(append(texts(merged[key]), texts(value)...))
		default:
			merged[key] = value
		}
	}
	// Its provisioner has the same name as the one behind our StorageClass.
	if !disables(merged, "local-storage") {
		merged["disable"] = list(append(texts(merged["disable"]), "local-storage"))
	}
	// With flannel comes k3s's own NetworkPolicy controller.
	if _, chosen := r.overlay["disable-network-policy"]; !chosen && merged["flannel-backend"] != "none" {
		delete(merged, "disable-network-policy")
	}
	return merged
}

func list(items []string) (values []any) {
	for _, item := range items {
		values = append(values, item)
	}
	return values
}

func disables(server patch.Object, addOn string) bool {
	return slices.Contains(strings.Split(joined(server["disable"]), ","), addOn)
}

func (r *rendering) readFacts(server patch.Object) error {
	var problems error
	subnets := func(key string) []netip.Prefix {
		parsed, err := podnetwork.ParseSubnets(joined(server[key]))
		if err != nil {
			problems = errors.Join(problems, fmt.Errorf("%s: is not a subnet: %w", r.locate(key), err))
		}
		return parsed
	}
	r.facts = singlebinary.Facts{
		Subnets:    podnetwork.Subnets{Pods: subnets("cluster-cidr"), Services: subnets("service-cidr")},
		DNSDomain:  cmp.Or(joined(server["cluster-domain"]), "cluster.local"),
		OwnNetwork: server["flannel-backend"] != "none",
		NoProxy:    joined(server["disable-kube-proxy"]) == "true", NoDNS: disables(server, "coredns"),
		InitialisesNodes: joined(server["disable-cloud-controller"]) != "true", Warnings: unknownKeys(r.Config, r.overlay),
	}
	if r.layout.OwnContainerd {
		return problems
	}
	const remedy = "set 'distroContainerd: " + string(config.EmbeddedContainerd) + "'"
	if r.facts.OwnNetwork {
		return fmt.Errorf("%s: only the embedded containerd finds flannel; %s", r.locate("flannel-backend"), remedy)
	}
	if joined(server["embedded-registry"]) == "true" {
		return fmt.Errorf("%s: works only with the embedded containerd; %s", r.locate("embedded-registry"), remedy)
	}
	for _, key := range []string{"pause-image", "snapshotter"} {
		if server[key] != nil {
			r.facts.Warnings = append(r.facts.Warnings,
				r.locate(key)+": has no effect on the node's own containerd; use containerdConfigPatches, or "+remedy)
		}
	}
	return problems
}

func (r *rendering) locate(key string) string { return r.Config.Locate("distroConfig." + key) }

func (r *rendering) Facts() singlebinary.Facts { return r.facts }

func (r *rendering) Shown(member distro.Member) string {
	text, _ := yaml.Marshal(r.byNode[member.Name()]) // It came from JSON.
	return secret.HideInYAML(string(text))
}

func (r *rendering) defaults(member distro.Member, subnets podnetwork.Subnets) settings {
	var gates, election []string
	if len(r.Config.FeatureGates) > 0 {
		gates = []string{"feature-gates=" + distro.JoinPairs(r.Config.FeatureGates)}
	}
	for flag := range slices.Chunk(r.LeaderElection(), 2) {
		election = append(election, flag[0]+"="+flag[1])
	}
	s := settings{
		NodeName: member.Name(), NodeIP: r.NodeIP(member, subnets.Services[0]),
		NodeTaints: singlebinary.Taints(r.Cluster, member),
		DataDir:    r.dataDir, Names: r.APINames, Registry: r.Config.ImageRepository,
		PodSubnets: podnetwork.FormatSubnets(subnets.Pods), ServiceSubnets: podnetwork.FormatSubnets(subnets.Services),
		Flannel: "none", NoPolicy: true, Disabled: []string{"metrics-server", "servicelb", "traefik"},
		KubeletArgs: slices.Concat(r.kubeletArgs(member), gates), APIArgs: gates, CloudArgs: election,
		ManagerArgs: slices.Concat(election, gates), SchedulerArgs: slices.Concat(election, gates),
	}
	if host, _, err := net.SplitHostPort(r.FixedEndpoint); err == nil && !slices.Contains(s.Names, host) {
		s.Names = append(slices.Clone(s.Names), host)
	}
	if !r.layout.OwnContainerd {
		s.Runtime = "unix:///run/containerd/containerd.sock"
	}
	if len(r.Config.RuntimeConfig) > 0 {
		s.APIArgs = slices.Concat(gates, []string{"runtime-config=" + distro.JoinPairs(r.Config.RuntimeConfig)})
	}
	if mode := r.Config.Networking.KubeProxyMode; mode == config.NoProxy {
		s.NoProxy = true
	} else {
		s.ProxyArgs = slices.Concat([]string{"proxy-mode=" + string(mode)}, r.proxySync(), gates)
	}
	return s
}

// proxySync has kube-proxy look sooner whether a host's firewall has deleted its chains, and retry a failed sync
// sooner. It has no container for the pod network to restart. Each mode reads only one of the two flags.
func (r *rendering) proxySync() []string {
	// kube-proxy refuses a period that is shorter than the minimum.
	given := joined(r.overlay["kube-proxy-arg"]) + joined(r.overlay["kube-proxy-arg+"])
	if r.SharedKernel || strings.Contains(given, "min-sync-period") {
		return nil
	}
	return []string{"iptables-sync-period=5s", "ipvs-sync-period=5s"}
}

// defaultEviction spells out the kubelet's own defaults. k3s replaces them with thresholds that leave memory out.
var defaultEviction = []string{
	"eviction-hard=imagefs.available<15%,imagefs.inodesFree<5%,memory.available<100Mi," +
		"nodefs.available<10%,nodefs.inodesFree<5%",
	"eviction-minimum-reclaim=imagefs.available=0,nodefs.available=0",
}

func (r *rendering) kubeletArgs(member distro.Member) []string {
	common := r.KubeletSettings(member)
	args := slices.Clone(defaultEviction)
	if common.EvictionHard != nil {
		// The flag takes the place of what the config directory says.
		if member.Desired.Resources.Memory != "" {
			common.EvictionHard["memory.available"] = fmt.Sprint(protocol.EvictionMargin)
		}
		args = []string{
			"eviction-hard=" + strings.ReplaceAll(distro.JoinPairs(common.EvictionHard), "=", "<"),
			fmt.Sprint("image-gc-high-threshold=", common.ImageGCHighThresholdPercent),
		}
	}
	if !r.layout.OwnContainerd && !member.CgroupFS {
		args = append(args, "cgroup-driver=systemd")
	}
	if dir := member.KubeletConfigDir(); dir != "" {
		args = append(args, "config-dir="+dir)
	}
	if common.CgroupRoot != "" {
		args = append(args, "cgroup-root="+common.CgroupRoot)
	}
	// The cloud controller gives its own only to a Node that has none.
	if member.ProviderID != "" {
		args = append(args, "provider-id="+member.ProviderID)
	}
	if common.FailCgroupV1 != nil {
		args = append(args, fmt.Sprint("fail-cgroupv1=", *common.FailCgroupV1))
	}
	return args
}
