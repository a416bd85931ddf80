// Package distro is the interface between the lifecycle of a cluster and a Kubernetes distribution.
// A distribution acts on any [node.Node], and knows nothing of providers. To add one, implement [Driver]
// in a package of its own, and name it in package drivers.
package distro

import (
	"context"
	"fmt"
	"slices"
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

const (
	// APIPort is where the API load balancer serves the API, and by default the control planes too.
	APIPort = 6443
	// AdminKubeconfig is where every control plane has the admin's kubeconfig, or a link to it.
	AdminKubeconfig = "/etc/kubernetes/admin.conf"
)

// Driver is a distribution with one cluster's settings. It holds no other state:
// each stage returns what the next one takes.
//
//	FetchBinaries        ──► Member.Binaries ─┐
//	GeneratePKI, LoadPKI ──► Cluster.PKI ─────┴─► Render ──► Installer ──► steps
type Driver interface {
	// Requirements says what the distribution needs of a machine, and what it puts there.
	Requirements() node.HostRequirements
	// FetchBinaries gets what new machines of one platform need beyond their node image or bundle.
	FetchBinaries(context.Context, *config.Cluster, Platform) (Binaries, error)
	// GeneratePKI makes the keys of a new cluster, and LoadPKI reads those of an existing one.
	// Embed a [PKILayout] to get both.
	GeneratePKI() (*PKI, error)
	LoadPKI(ctx context.Context, controlPlane node.Node) (*PKI, error)
	// Render works out every member's config. It touches no machine, and uses neither the PKI nor the binaries:
	// a preview has none, and its steps never run.
	Render(Cluster) (Installer, error)

	// Certificates and UpgradePolicy are facts about the distribution.
	Certificates(config.Role) Certificates
	UpgradePolicy() UpgradePolicy

	Operator
}

// Operator is the part of a [Driver] that acts on nodes on which the distribution is installed.
type Operator interface {
	// StopServices stops a node from acting in the cluster.
	StopServices(context.Context, node.Node) error
	// ServiceRunsEtcd reports whether StopServices stops a control plane's etcd member too.
	ServiceRunsEtcd() bool
	// DeleteNode deletes the Node, and any other object that the distribution keeps for it.
	DeleteNode(ctx context.Context, api *kube.Client, name string) error
	// HoldsLease reports whether the process that last renewed a lease still runs on its node.
	HoldsLease(context.Context, node.Node, kube.Leader) (bool, error)
	// WatchCrashes returns a check of one control plane, which long waits call every few seconds. It may return nil.
	WatchCrashes(node.Node, crashloop.Options) crashloop.Check
	// Diagnose returns the lines from a node that are most likely to explain a failure there.
	Diagnose(context.Context, node.Node) string
}

// Installer is a rendered cluster. It plans steps, and the lifecycle runs them.
type Installer interface {
	Rendered() Rendered
	// Bootstrap adds the steps that make a cluster of all members. It returns those after
	// which the control planes are complete, whatever becomes of the workers.
	Bootstrap(*steps.Plan) []*steps.Step
	// Join adds the steps that take the new members into the cluster, through a control plane that is in it.
	// They stay cordoned, so that no pod lands on a node that may yet be rolled back.
	// Stopping their services and removing their etcd members and Nodes must be enough to undo the steps.
	Join(plan *steps.Plan, via Member)
	// Maintain is for a member that is in the cluster, and that was rendered with its platform and images.
	Maintain(name string) Maintainer
}

// Platform is a kind of machine.
type Platform struct {
	Version kubeversion.Version
	Arch    string
}

// Binaries are a distribution's files on this machine, to be uploaded to new nodes. An upload with no source is absent.
type Binaries struct {
	Binary, Images node.Upload
	// EmbedsComponents is set if Kubernetes' components are packed into Binary.
	EmbedsComponents bool
}

// Rendered is what the lifecycle needs to know of the rendered configs.
type Rendered struct {
	// Nodes are in the order of the members.
	Nodes    []RenderedNode
	Expected readiness.Expectation
	// Endpoint is the API's address as nodes know it.
	Endpoint string
	Network  node.Network
	Warnings []string
}

// RenderedNode is one member of a [Rendered] cluster.
type RenderedNode struct {
	KubernetesName string
	// LabelsAndTaints are those that follow from the config's fields, and that no patch has overruled.
	LabelsAndTaints record.LabelsAndTaints
	// ShownConfig is the member's config, without secrets.
	ShownConfig string
}

// Cluster is a cluster as it is to be.
type Cluster struct {
	// Config has its defaults and every node's name set.
	Config *config.Cluster
	node.Capabilities
	// PKI is nil in a preview.
	PKI *PKI
	// InitNode is the node whose patches hold for the whole cluster. It need not be a member any more.
	InitNode config.Node
	// Members are in the order of Config.Nodes.
	Members []Member
	// Bootstrapping is set if the cluster does not exist yet.
	Bootstrapping bool
	// Endpoint is the API load balancer through which nodes reach the API, whichever control planes there are.
	Endpoint node.Addresses
	// FixedEndpoint, if set, is a host and a port to use instead.
	FixedEndpoint string
	// APINames are the further names and addresses by which clients know the API.
	APINames []string
	// Timeout is how long this command may take.
	Timeout time.Duration
	// CreateTimeout is that of the command that made the cluster, from which all control planes scale leases and probes.
	CreateTimeout time.Duration
	// PatchRules are those that the cluster was made under.
	PatchRules record.PatchRules
	// Tunnel is set if pods' packets cannot travel between the nodes as they are.
	Tunnel node.Tunnel
}

// Member is a machine and its place in the cluster.
type Member struct {
	node.Node
	// Index is the member's place in Config.Nodes, and Desired is that entry.
	Index      int
	Desired    config.Node
	Addresses  node.Addresses
	ProviderID string
	// Platform has its Arch only on a member that is new or is maintained.
	Platform
	// API and Etcd are a control plane's own servers.
	API  *kube.Client
	Etcd *etcd.Client

	// IsNew is set if the member is being added. The rest is set only on such a member, or one that is maintained.
	IsNew bool

	// Binaries are empty in a preview.
	Binaries Binaries
	// Images are those of the member's bundle, if they are known.
	Images bundle.Images
	// KindImage is set if the member runs one of kind's node images, which has no bundle and its own pod network.
	KindImage bool
	// Uninspected is set in a preview if the user has named the image.
	Uninspected bool
	// CgroupFS is set if its containerd manages cgroups without systemd.
	CgroupFS bool
	// Prepared is the step after which the machine is the distribution's. After Writable,
	// which may come sooner, it can be given files and run commands that need no service.
	Prepared, Writable *steps.Step
}

// FilesDir is where nodes have their manifests and their config. In a node image it is kind's, where scripts look.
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

// Named returns the member with a name, which the cluster must have.
func (c Cluster) Named(name string) Member {
	return c.Members[slices.IndexFunc(c.Members, func(m Member) bool { return m.Name() == name })]
}

// New returns the members with a role that are to be added.
func (c Cluster) New(role config.Role) (members []Member) {
	for _, member := range c.With(role) {
		if member.IsNew {
			members = append(members, member)
		}
	}
	return members
}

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
