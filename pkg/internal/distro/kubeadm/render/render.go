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
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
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
	Nodes        []Node
	Network      *podnetwork.Network
	Expected     readiness.Expectation
	ExternalEtcd bool
	Warnings     []string
}

// Node is one member with all patches applied.
type Node struct {
	// Config is the kubeadm config. EtcdConfig, on a control plane of a new cluster, is the one for the etcd phase.
	Config, EtcdConfig []byte
	// JoiningEtcdConfig is EtcdConfig for an etcd that exists, given its members.
	JoiningEtcdConfig func(members string) ([]byte, error)
	// PatchFiles go in PatchesDir, and so does the content of UserPatchesDir, if it is set.
	PatchFiles     []tarstream.File
	UserPatchesDir string
	// Files are what the API server's settings call for.
	Files           []tarstream.File
	LocalAPI        netip.AddrPort
	Registration    Registration
	LabelsAndTaints record.LabelsAndTaints
	// Joins is set on a worker that runs "kubeadm join".
	Joins bool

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
	token, tokenDescription    string
	patches                    []*userPatch
	podSubnets, serviceSubnets []netip.Prefix
	// first is the founder, whose cluster-wide documents count.
	first distro.Member
}

// Render renders a cluster whose workers join with token.
func Render(cluster distro.Cluster, token, tokenDescription string) (*Cluster, error) {
	r := &renderer{Cluster: cluster, token: token, tokenDescription: tokenDescription}
	patched := r.findFounder()
	var errs [3]error
	r.patches, errs[0] = collectPatches(patched)
	r.podSubnets, errs[1] = podnetwork.ParseSubnets(cluster.Config.Networking.PodSubnet)
	r.serviceSubnets, errs[2] = podnetwork.ParseSubnets(cluster.Config.Networking.ServiceSubnet)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	rendered := &Cluster{}
	for _, member := range cluster.Members {
		n, err := r.defaultsFor(member).node()
		if err != nil {
			return nil, err
		}
		rendered.Nodes = append(rendered.Nodes, n)
	}
	first, err := r.defaultsFor(r.first).node()
	if err != nil {
		return nil, err
	}
	document, settings, err := r.defaultsFor(r.first).clusterDocument()
	if rendered.ExternalEtcd = patch.Get(document, "etcd", "external") != nil; err == nil {
		err = r.conclude(rendered, first, settings)
	}
	rendered.Warnings = r.warnings()
	return rendered, err
}

// findFounder sets r.first, and returns the config with all patches that count. A founder that has
// left the cluster is rendered as one more node, for the sake of its cluster-wide patches.
func (r *renderer) findFounder() *config.Cluster {
	for _, member := range r.With(config.ControlPlane) {
		if r.first = member; member.Desired.Name == r.InitNode.Name && slices.Equal(member.Desired.KubeadmConfigPatches, r.InitNode.KubeadmConfigPatches) &&
			slices.Equal(member.Desired.KubeadmConfigPatchesJSON6902, r.InitNode.KubeadmConfigPatchesJSON6902) {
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

// entryDocument returns the document by which the node enters the cluster.
func (d defaults) entryDocument() (patch.Object, error) {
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
	if needed, err := d.needsJoin(join); err != nil || (needed && d.member.Desired.Role == config.Worker) {
		return join, err
	}
	// All but the first node join in kind, so it is JoinConfiguration that users patch for them.
	document, err := patch.Convert[patch.Object](d.init())
	if err != nil {
		return nil, err
	}
	if d.member.Desired.Role == config.ControlPlane {
		document["localAPIEndpoint"] = patch.Get(join, "controlPlane", "localAPIEndpoint")
	}
	for _, shared := range []string{"nodeRegistration", "patches", "timeouts"} {
		if delete(document, shared); join[shared] != nil {
			document[shared] = join[shared]
		}
	}
	return document, nil
}

func (d defaults) node() (Node, error) {
	entry, entryErr := d.entryDocument()
	// As in kind, the first control plane's kubelet patches reach every node.
	kubelet, kubeletErr := d.patched(d.kubelet(), d.first.Index, d.member.Index)
	if err := cmp.Or(entryErr, kubeletErr); err != nil {
		return Node{}, err
	}
	// With none, kubeadm would taint even a control plane that has to run the pods.
	if patch.Get(entry, "nodeRegistration", "taints") == nil {
		entry = withValue(entry, d.registration().Taints, "nodeRegistration", "taints")
	}
	settings, entryErr := read[initConfiguration](entry)
	kubeletSettings, kubeletErr := read[kubeletConfiguration](kubelet)
	if err := cmp.Or(entryErr, kubeletErr); err != nil {
		return Node{}, err
	}
	n := Node{
		UserPatchesDir: settings.Patches.Directory, skipped: settings.SkipPhases,
		Registration:  d.registrationOf(settings.NodeRegistration, kubeletSettings, settings.SkipPhases),
		externalCloud: settings.NodeRegistration.KubeletExtraArgs.get("cloud-provider") == "external",
	}
	n.LabelsAndTaints = d.marks(n.Registration)
	_, cluster, err := d.clusterDocument()
	if err != nil {
		return Node{}, err
	}
	n.Files = d.hardenedFiles(cluster.APIServer.ExtraArgs, d.member.Desired.Role == config.ControlPlane)
	entry = withValue(entry, PatchesDir, "patches", "directory")
	if entry["kind"] == joinKind {
		return d.joiningWorker(n, entry, kubelet)
	} else if d.member.Desired.Role == config.Worker {
		return d.admittedWorker(n, entry, kubelet)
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
	return d.controlPlane(n, entry, kubelet)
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
	if n.Config, err = stream(documents...); err != nil {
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
		entry, _ := r.defaultsFor(member).entryDocument()
		name, _ := patch.Get(entry, "nodeRegistration", "name").(string)
		members = append(members, fmt.Sprintf("%s=https://%s", cmp.Or(name, member.Name()), netip.AddrPortFrom(r.address(member.Addresses), 2380)))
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
