// Package distro is what an operation asks of a Kubernetes distribution.
// Distributions act on any [node.Node], and know nothing of providers.
package distro

import (
	"context"
	"fmt"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Configuring is the title of the steps that write files to nodes, whoever plans them.
const Configuring = "Writing configuration"

const (
	// APIPort is where the endpoint serves the API, and unless they are told otherwise, the control planes too.
	APIPort = 6443
	// AdminKubeconfig is where every control plane has that, or a link to it.
	AdminKubeconfig = "/etc/kubernetes/admin.conf"
)

// Driver is a distribution's part in one operation on one cluster.
type Driver interface {
	// Requirements says what it does to a machine.
	Requirements() node.HostRequirements
	// FetchBinaries gets what new machines of a kind need beyond their bundle, from where the config says.
	FetchBinaries(context.Context, *config.Cluster, Platform) error
	// GeneratePKI makes the keys of a new cluster, and ReadKeys takes those of an existing one from any
	// of its control planes. Until one is called, a design can only be looked at.
	GeneratePKI() (Credentials, error)
	LoadPKI(ctx context.Context, controlPlane node.Node) (Credentials, error)
	// Design works out every member's settings. It touches no machine.
	Design(Cluster) (Installer, error)
	// StopServices stops a node from acting in the cluster. That stops its etcd member only if RetiresEtcd.
	StopServices(context.Context, node.Node) error
	ServiceRunsEtcd() bool
	// DeleteNode deletes what the API has of a node.
	DeleteNode(ctx context.Context, api *kube.Client, name string) error
	// HoldsLease reports whether the process that last renewed a lease still runs on its node.
	HoldsLease(context.Context, node.Node, kube.Leader) (bool, error)
	// WatchCrashes returns a check of one control plane, which long waits call every few seconds. It may return nil.
	WatchCrashes(node.Node, crashloop.Options) crashloop.Check
	// Diagnose returns the lines from a node that are most likely to explain a failure there.
	Diagnose(context.Context, node.Node) string
}

// Platform is a kind of machine.
type Platform struct {
	Version kubeversion.Version
	Arch    string
}

// Credentials is our own way into a cluster. It never leaves this process.
type Credentials interface {
	// API and Etcd return clients that reach address from inside via. They connect on first use.
	API(via node.Node, address string) (*kube.Client, error)
	Etcd(via node.Node, address string) (*etcd.Client, error)
}

// Installer is a cluster with all its settings worked out.
type Installer interface {
	Rendered() Rendered
	// Bootstrap adds the steps that make a cluster of all members. It returns those after
	// which the control planes are complete, whatever becomes of the workers.
	Bootstrap(*steps.Plan) []*steps.Step
	// Join adds the steps that take the new members into the cluster, through a control plane that is in it.
	// It leaves them cordoned, so that no pod lands on a node that may yet be taken out again.
	// To undo them, it is enough to retire those members, and to remove their etcd members and Nodes.
	Join(plan *steps.Plan, via Member)
}

// Rendered is what follows from a design.
type Rendered struct {
	// Nodes are in the order of the members.
	Nodes    []RenderedNode
	Expected readiness.Expectation
	// Endpoint is the API's address as nodes know it.
	Endpoint string
	Network  node.Network
	Warnings []string
}

// RenderedNode is one member of an [Outcome].
type RenderedNode struct {
	KubernetesName string
	// LabelsAndTaints are the labels and taints that follow from the config's fields, and that no patch has overruled.
	LabelsAndTaints record.LabelsAndTaints
	// ShownConfig is the member's config, without secrets.
	ShownConfig string
}

// Cluster is a cluster as it is to be.
type Cluster struct {
	// Config has its defaults and every node's name set.
	Config *config.Cluster
	node.Capabilities
	// InitNode is the node whose patches hold for the whole cluster. It need not be a member any more.
	InitNode config.Node
	// Members are in the order of Config.Nodes.
	Members []Member
	// Bootstrapping is set if the cluster does not exist yet.
	Bootstrapping bool
	// Endpoint is the balancer through which nodes reach the API, whichever control planes there are.
	Endpoint node.Addresses
	// FixedEndpoint, if set, is a host and a port to use instead.
	FixedEndpoint string
	// APINames are the further names and addresses by which clients know the API.
	APINames []string
	// Timeout is how long the whole may take.
	Timeout time.Duration
	// CreateTimeout is that of the command that made the cluster. Leases and probes follow it, so that control planes agree.
	CreateTimeout time.Duration
	// PatchRules are those that the cluster was made under.
	PatchRules record.PatchRules
	// Tunnel is set if pods' packets cannot travel between the nodes as they are.
	Tunnel node.Tunnel
}

// Member is a machine and its place in the cluster.
type Member struct {
	node.Node
	// Index is the member's place in Config.Nodes, and Wanted is that entry.
	Index      int
	Desired    config.Node
	Addresses  node.Addresses
	ProviderID string
	// Platform has its Arch only on a new member.
	Platform
	// API and Etcd are a control plane's own servers.
	API  *kube.Client
	Etcd *etcd.Client

	// The rest is set only on a new member.

	// Images are those of the member's bundle. One of kind's node images has none, and brings its own pod network.
	Images    bundle.Images
	KindImage bool
	// Uninspected is set in a preview if the user has named the image.
	Uninspected bool
	// CgroupFS is set if its containerd manages cgroups without systemd.
	CgroupFS bool
	// Prepared is the step after which the machine is the distribution's. After Writable,
	// which may come sooner, it can be given files and run programs that need no service.
	Prepared, Writable *steps.Step
}

// FilesDir is where nodes have their manifests, and get their config. In containers it is where kind has them, and where scripts look.
func (c Cluster) FilesDir() string {
	if !c.NodeImages {
		return "/etc/kindlike"
	}
	return "/kind"
}

// With returns the members that have a role.
func (c Cluster) With(role config.Role) (members []Member) {
	for _, member := range c.Members {
		if member.Desired.Role == role {
			members = append(members, member)
		}
	}
	return members
}

// New returns the members with a role that are to be added.
func (c Cluster) New(role config.Role) (members []Member) {
	for _, member := range c.With(role) {
		if member.Prepared != nil {
			members = append(members, member)
		}
	}
	return members
}

// NetworkManifest is where nodes have the default pod network's.
func (c Cluster) NetworkManifest() string { return c.FilesDir() + "/manifests/default-cni.yaml" }

// InstallStorage installs the default StorageClass, from the manifest that a control plane has.
func (c Cluster) InstallStorage(ctx context.Context, from Member) error {
	path := c.FilesDir() + "/manifests/default-storage.yaml"
	manifest, err := from.ReadFile(ctx, path)
	if err != nil {
		return err
	}
	objects, err := kube.ParseManifest(manifest)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	kube.AllowPrivilegedPodsIn(objects)
	return from.API.Apply(ctx, objects)
}
