// Package render works out each node's kubeadm config from the user's config and patches,
// and what follows from the result. It touches no machine.
package render

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/podnetwork"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// The places on a node that the configs refer to.
const (
	DiscoveryPath = "/etc/kindlike/discovery.conf"
	CRISocket     = "unix:///run/containerd/containerd.sock"
	PatchesDir    = "/etc/kindlike/patches"
)

const (
	apiPort = distro.APIPort

	kubeadmGroup     = "kubeadm.k8s.io"
	v1beta3, v1beta4 = "v1beta3", "v1beta4"

	clusterKind = "ClusterConfiguration"
	initKind    = "InitConfiguration"
	joinKind    = "JoinConfiguration"
	kubeletKind = "KubeletConfiguration"
	proxyKind   = "KubeProxyConfiguration"
)

// Cluster is a cluster with all patches applied.
type Cluster struct {
	// Nodes are in the order of the members.
	Nodes   []Node
	Network *podnetwork.Network
	Summary distro.Rendered
}

// Node is one member with all patches applied.
type Node struct {
	// Config is the kubeadm config. EtcdConfig, on a control plane of a new cluster, is the one for the etcd phase.
	Config, EtcdConfig []byte
	// JoiningEtcdConfig is EtcdConfig for an etcd that exists, given its members.
	JoiningEtcdConfig func(members string) ([]byte, error)
	// SharedConfig, on a control plane, is Config without the kubelet patches that are only for this node.
	SharedConfig func() ([]byte, error)
	// PatchFiles go in PatchesDir, and so does the content of UserPatchesDir, if it is set.
	PatchFiles     []tarstream.File
	UserPatchesDir string
	// Files are what the API server's settings call for.
	Files        []tarstream.File
	LocalAPI     netip.AddrPort
	Registration Registration
	// Joins is set on a worker that runs "kubeadm join".
	Joins bool

	documents     []patch.Object
	skipped       []string
	externalCloud bool
}

// Skips reports whether a phase such as "addon/coredns" is to be left out.
func (n Node) Skips(phase string) bool {
	parent, _, _ := strings.Cut(phase, "/")
	return slices.Contains(n.skipped, phase) || slices.Contains(n.skipped, parent)
}

type renderer struct {
	distro.Cluster
	token   string
	patches []*userPatch
	subnets podnetwork.Subnets
	// first is the init node, whose cluster-wide documents count.
	first distro.Member
}

// Render renders a cluster whose workers join with token.
func Render(cluster distro.Cluster, token string) (*Cluster, error) {
	r := &renderer{Cluster: cluster, token: token}
	var patchErr, subnetErr error
	r.patches, patchErr = collectPatches(r.findInitNode())
	r.subnets, subnetErr = podnetwork.Parse(cluster.Config.Networking.PodSubnet, cluster.Config.Networking.ServiceSubnet)
	if err := errors.Join(patchErr, subnetErr); err != nil {
		return nil, err
	}
	var nodes []Node
	for _, member := range append(slices.Clip(cluster.Members), r.first) {
		n, err := r.defaultsFor(member).node()
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, n)
	}
	return r.assemble(nodes[:len(cluster.Members)], nodes[len(cluster.Members)])
}

// assemble adds what follows from the cluster-wide documents.
func (r *renderer) assemble(nodes []Node, initNode Node) (*Cluster, error) {
	document, settings, err := r.defaultsFor(r.first).clusterDocument()
	if err != nil {
		return nil, err
	}
	network, err := r.network(initNode, settings)
	if err != nil {
		return nil, err
	}
	summary := network.Rendered()
	summary.Warnings = r.warnings()
	summary.Network.ExternalEtcd = patch.Get(document, "etcd", "external") != nil
	summary.Expected.DNSDomain = cmp.Or(settings.Networking.DNSDomain, "cluster.local")
	summary.Expected.NoDNS = r.whyNoDNS(initNode, nodes)
	for i, n := range nodes {
		summary.Nodes = append(summary.Nodes, distro.RenderedNode{
			KubernetesName: n.Registration.Name, ShownConfig: secret.HideInYAML(string(n.Config)),
			LabelsAndTaints: r.defaultsFor(r.Members[i]).labelsAndTaints(n.Registration),
		})
	}
	return &Cluster{Nodes: nodes, Network: network, Summary: summary}, nil
}

// findInitNode sets r.first, and returns the config with all patches that count. An init node that has
// left the cluster is rendered as one more node, for the sake of its cluster-wide patches.
func (r *renderer) findInitNode() *config.Cluster {
	for _, member := range r.With(config.ControlPlane) {
		r.first = member
		desired := member.Desired
		if desired.Name == r.InitNode.Name && slices.Equal(desired.KubeadmConfigPatches, r.InitNode.KubeadmConfigPatches) &&
			slices.Equal(desired.KubeadmConfigPatchesJSON6902, r.InitNode.KubeadmConfigPatchesJSON6902) {
			return r.Config
		}
	}
	r.first.Index, r.first.Desired = len(r.Config.Nodes), r.InitNode
	extended := *r.Config
	extended.Nodes = append(slices.Clip(extended.Nodes), r.InitNode)
	return &extended
}

func (r *renderer) defaultsFor(member distro.Member) defaults {
	return defaults{renderer: r, member: member, format: r.formatFor(member.Version)}
}

// read returns the fields of a patched document that we know. A wrong type in one is the patch's mistake.
func read[T any](document patch.Object) (T, error) {
	typed, err := patch.Convert[T](document)
	if err != nil {
		return typed, fmt.Errorf("the patches leave %v invalid: %w; mend the patch for that kind", document["kind"], err)
	}
	return typed, nil
}

func (d defaults) clusterDocument() (patch.Object, clusterConfiguration, error) {
	document, err := d.patched(d.cluster(), d.first.Index)
	if err != nil {
		return nil, clusterConfiguration{}, err
	}
	if patch.Get(document, "etcd", "external") != nil {
		document = without(document, "etcd", "local")
	}
	typed, err := read[clusterConfiguration](document)
	return d.yieldLeaderElection(document, typed), typed, err
}

// nodeDocument returns the node's InitConfiguration, or if it runs "kubeadm join", its JoinConfiguration.
func (d defaults) nodeDocument() (patch.Object, error) {
	if d.member.Index == d.first.Index {
		init, err := d.patched(d.init(), d.member.Index)
		// Workers join with our token, whichever others a patch lists.
		tokens, _ := init["bootstrapTokens"].([]any)
		if !strings.Contains(fmt.Sprint(tokens), d.token) {
			init = withValue(init, append(slices.Clip(tokens), d.init().BootstrapTokens[0]), "bootstrapTokens")
		}
		return init, err
	}
	join, err := d.patched(d.join(), d.member.Index)
	if err != nil {
		return nil, err
	}
	if needed, err := d.needsJoin(join); err != nil || (needed && d.member.IsNew && !d.member.ControlPlane()) {
		return join, err
	}
	// All but the first node join in kind, so it is JoinConfiguration that users patch for them.
	document, err := patch.Convert[patch.Object](d.init())
	if err != nil {
		return nil, err
	}
	if d.member.ControlPlane() {
		document["localAPIEndpoint"] = patch.Get(join, "controlPlane", "localAPIEndpoint")
	}
	for _, shared := range []string{"nodeRegistration", "patches", "timeouts"} {
		delete(document, shared)
		if join[shared] != nil {
			document[shared] = join[shared]
		}
	}
	return document, nil
}

func (d defaults) node() (Node, error) {
	own, ownErr := d.nodeDocument()
	// As in kind, the first control plane's kubelet patches reach every node.
	kubelet, kubeletErr := d.patched(d.kubelet(), d.first.Index, d.member.Index)
	if err := cmp.Or(ownErr, kubeletErr); err != nil {
		return Node{}, err
	}
	// With none, kubeadm would taint even a control plane that has to run the pods.
	if patch.Get(own, "nodeRegistration", "taints") == nil {
		own = withValue(own, d.registration().Taints, "nodeRegistration", "taints")
	}
	settings, ownErr := read[initConfiguration](own)
	kubeletSettings, kubeletErr := read[kubeletConfiguration](kubelet)
	if err := cmp.Or(ownErr, kubeletErr, d.checkKubeletServing(kubelet)); err != nil {
		return Node{}, err
	}
	if err := d.checkConfigDir(settings.NodeRegistration); err != nil {
		return Node{}, err
	}
	n := Node{
		UserPatchesDir: settings.Patches.Directory, skipped: settings.SkipPhases,
		Registration:  d.registrationOf(settings.NodeRegistration, kubeletSettings, settings.SkipPhases),
		externalCloud: settings.NodeRegistration.KubeletExtraArgs.get("cloud-provider") == "external",
	}
	_, cluster, err := d.clusterDocument()
	if err != nil {
		return Node{}, err
	}
	n.Files = d.hardenedFiles(cluster.APIServer.ExtraArgs, d.member.ControlPlane())
	own = withValue(own, PatchesDir, "patches", "directory")
	if own["kind"] == joinKind {
		return d.joiningWorker(n, own, kubelet)
	}
	if d.member.Desired.Role == config.Worker {
		return d.certifiedWorker(n, own, kubelet)
	}
	address, err := netip.ParseAddr(settings.LocalAPIEndpoint.AdvertiseAddress)
	if err != nil || address.IsUnspecified() {
		address = d.address(d.member.Addresses)
	}
	if port := settings.LocalAPIEndpoint.BindPort; port != apiPort && port != 0 {
		return Node{}, fmt.Errorf("a patch moves the API server to port %d, and the load balancer expects %d; "+
			"remove it, and set networking.apiServerPort for the host's port", port, apiPort)
	}
	n.LocalAPI = netip.AddrPortFrom(address, apiPort)
	return d.controlPlane(n, own, kubelet)
}

func (d defaults) controlPlane(n Node, init, kubelet patch.Object) (Node, error) {
	cluster, settings, err := d.clusterDocument()
	if err != nil {
		return Node{}, err
	}
	documents := []patch.Object{init, cluster, kubelet}
	if d.Config.Networking.KubeProxyMode != config.NoProxy {
		proxy, err := d.patched(d.proxy(), d.first.Index)
		if err != nil {
			return Node{}, err
		}
		documents = append(documents, proxy)
	}
	for phase, skip := range map[string]bool{
		"addon/kube-proxy": d.Config.Networking.KubeProxyMode == config.NoProxy || settings.Proxy.Disabled,
		"addon/coredns":    settings.DNS.Disabled,
		"etcd":             patch.Get(cluster, "etcd", "external") != nil,
	} {
		if skip {
			n.skipped = append(n.skipped, phase)
		}
	}
	n.PatchFiles = d.podPatches(settings)
	n.documents = documents
	n.SharedConfig = func() ([]byte, error) {
		shared, err := d.patched(d.kubelet(), d.first.Index)
		if err != nil {
			return nil, err
		}
		return stream(slices.Concat(documents[:2], []patch.Object{shared}, documents[3:])...)
	}
	n.Config, err = stream(documents...)
	if err != nil {
		return Node{}, err
	}
	// The list of etcd's first members stays out of the main config. That one is uploaded,
	// and would mislead every control plane that joins later.
	withEtcdArgs := func(args patch.Object) ([]byte, error) {
		return stream(init, d.merge(cluster, patch.At(args, "etcd", "local", "extraArgs")))
	}
	n.JoiningEtcdConfig = func(members string) ([]byte, error) {
		return withEtcdArgs(patch.Object{"initial-cluster": members, "initial-cluster-state": "existing"})
	}
	if len(d.With(config.ControlPlane)) > 1 && !n.Skips("etcd") {
		n.EtcdConfig, err = withEtcdArgs(patch.Object{"initial-cluster": d.etcdMembers()})
	} else {
		n.EtcdConfig, err = stream(init, cluster)
	}
	return n, err
}

func (r *renderer) etcdMembers() string {
	var members []string
	for _, member := range r.With(config.ControlPlane) {
		// A mistake in this member's patches is reported when it is rendered.
		own, _ := r.defaultsFor(member).nodeDocument()
		name, _ := patch.Get(own, "nodeRegistration", "name").(string)
		peer := netip.AddrPortFrom(r.address(member.Addresses), etcd.PeerPort)
		members = append(members, fmt.Sprintf("%s=https://%s", cmp.Or(name, member.Name()), peer))
	}
	return strings.Join(members, ",")
}

func stream(documents ...patch.Object) ([]byte, error) {
	var texts [][]byte
	for _, document := range documents {
		text, err := yaml.Marshal(document)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return bytes.Join(texts, []byte("---\n")), nil
}
