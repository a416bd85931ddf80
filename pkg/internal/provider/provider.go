// Package provider is what an operation asks of whatever supplies a cluster's machines.
// Providers know nothing of distributions.
package provider

import (
	"context"
	"errors"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// ErrExists means that a cluster with the name is there. Scripts written for kind match its words.
var ErrExists = errors.New("node(s) already exist for a cluster with the name")

// Provider supplies the machines of one cluster.
type Provider interface {
	// Name is what users and records call the provider.
	Name() string
	// Discover returns what there is of the cluster.
	Discover(context.Context) (Infrastructure, error)
	// TryLock takes the cluster's lock, or returns a [*LockedError]. If the lock is lost, lost is called.
	// For a cluster that does not exist, Prepare must come first.
	TryLock(ctx context.Context, holder string, lost func(error)) (release func(), err error)
	// Preview says what the new machines would run, as far as can be told without asking anything.
	Preview(Request) (Resolved, error)
	// Preflight checks, without changing anything, what is worth checking in a dry run.
	Preflight(context.Context, Request) error
	// Prepare checks that the machines can be had, and gets their software, which may take long.
	Prepare(context.Context, Request) (Resolved, error)
	// CheckNetwork looks for what keeps the cluster's traffic from flowing between its machines, and through them.
	CheckNetwork(context.Context, node.HostRequirements, node.Network) (certain, suspected error)
	// NewBatch makes nothing yet. The offer is the one that Prepare made for the order.
	NewBatch(Request, Resolved) Batch
	// SetAPIBackends sends the API's clients to these control planes. It changes nothing if they go there already.
	SetAPIBackends(ctx context.Context, controlPlanes []node.Addresses, port int) error
	// RestoreLoadBalancer makes a lost balancer again, with its old addresses, and starts it. Its published port is the
	// old one if that is known and free. The nodes need not run. If it is cut off, the balancer still counts as lost.
	RestoreLoadBalancer(ctx context.Context, settings *config.Cluster, controlPlanes []node.Addresses, port int) error
	// Delete removes all that there is of the cluster, and returns the machines' names.
	Delete(context.Context) ([]string, error)
}

// LockedError is a lock that another run has.
type LockedError struct {
	Holder string
}

func (e *LockedError) Error() string { return "the cluster is locked by " + e.Holder }

// Infrastructure is what there is of a cluster.
type Infrastructure struct {
	// Machines has the control planes, then the workers.
	Machines []Machine
	// LoadBalancer is the machine that owns the endpoint, where there is one. BalancerLost is set if there should be.
	LoadBalancer     *Machine
	LoadBalancerLost bool
	// Endpoint is known while the balancer is lost too.
	Endpoint Endpoint
	// ServiceProxies are machines beside the cluster that stop and start with it. They need its API.
	ServiceProxies []Machine
}

// Exists reports whether there is anything of the cluster.
func (s Infrastructure) Exists() bool { return len(s.Machines) > 0 || s.LoadBalancer != nil }

// Asleep reports whether the endpoint's machine has to be started.
func (s Infrastructure) Asleep() bool { return s.LoadBalancer != nil && !s.LoadBalancer.Running }

// Endpoint is how the API is reached, whichever control planes there are.
type Endpoint struct {
	// Addresses are for the nodes, unless Fixed gives a host and a port.
	Addresses node.Addresses
	Fixed     string
	// Names are the further names and addresses by which clients know the API.
	Names []string
}

// Machine is one machine, as it was when it was looked at.
type Machine struct {
	node.Node
	Power
	Role config.Role
	// Addresses are the recorded ones, whatever Fault says.
	Addresses node.Addresses
	Running   bool
	// Fault is what Start would repair in a running machine, as a clause that follows its name.
	// The repair reboots the machine, so what is on a tmpfs must be saved first, as before a stop.
	Fault string
	// State is "running", or the provider's word for what it is instead.
	State string
	// Problem says why nothing is known of the machine. It then counts as not running.
	Problem error
	// Hostname is what the machine calls itself.
	Hostname string
	// Image is what the machine was made from, if that has a name.
	Image string
	// KindImage is set if that is one of kind's node images, which bring their own pod network.
	KindImage bool
	// UpdateAgent is set if the machine may have an earlier agent, whose pod network has no guard and no probes.
	// Its container runtime must be running.
	UpdateAgent func(context.Context) error
	// AwaitBoot is set on a new machine, and returns when its services run.
	AwaitBoot func(context.Context) error
	// WritableAtOnce is set on a new machine that runs commands while it boots.
	WritableAtOnce bool
}

// Power is what only a provider can do to a machine. Each call may be repeated.
type Power interface {
	// Start returns when the machine runs commands. It finishes a stop that was cut off, and repairs a Fault.
	// A look cannot see a stop that is under way, so call it for running machines, balancers and helpers too.
	Start(context.Context) error
	// Stop shuts the machine down, or with kill, cuts its power. It waits until the machine is down or the
	// context ends, and never kills on a timer of its own. Nothing of it lands after a later Start.
	Stop(ctx context.Context, kill bool) error
	Destroy(context.Context) error
	// OpenDisk returns, for a machine that is not running, a node of the same name whose commands see these
	// directories as the machine has them. Nothing of Kubernetes runs there. Release it before Start or Destroy.
	OpenDisk(ctx context.Context, dirs []string) (n node.Node, release func(), err error)
}

// Request asks for machines.
type Request struct {
	// Config is the whole cluster, with its defaults and every node's name set.
	Config *config.Cluster
	// New has the indexes in Config.Nodes of the machines to make.
	New []int
	// Infrastructure is what they are added to, if Joining is set.
	Infrastructure Infrastructure
	Joining        bool
	Requirements   node.HostRequirements
	// Network is always set for a batch. For the checks of hosts, it is set unless the config fails to render.
	Network node.Network
}

// Resolved is what the machines of an order will be.
type Resolved struct {
	// Nodes is by the node's name.
	Nodes map[string]NodeImage
	// Example stands in for the endpoint of a cluster that does not exist yet, and
	// the addresses after ExampleAddresses for those of the machines.
	Example          Endpoint
	ExampleAddresses node.Addresses
	Warnings         []string
}

// NodeImage is what a machine will run.
type NodeImage struct {
	// Name is empty for one that is yet to be built.
	Name    string
	Version kubeversion.Version
	// Arch is empty for software that is only foreseen.
	Arch string
	// Images are those of the bundle. A node image of kind's has no bundle, and brings its own pod network.
	Images           bundle.Images
	ContainerdConfig []byte
	// Source is where further machines can get the same, if the provider needs that recorded.
	Source string
	// CgroupFS is set if containerd manages cgroups without systemd, which the kubelet must then do too.
	CgroupFS bool
	// Tunnelled is set if the network between machines drops or rewrites packets with addresses that it does not know.
	Tunnelled bool
	// Uninspected is set if the image was named, and has not been looked into.
	Uninspected bool
	// Footprint is set for a host that has been checked.
	Footprint *Footprint
}

// Footprint are what an install puts on a host, in words for its user.
type Footprint struct {
	// Packages is the command that installs them.
	Packages                   string
	Files, Units, Ports, Rules []string
}

// Batch is the making of an order's machines.
type Batch interface {
	// Make returns the new machines, in the order's order, without waiting for them to boot.
	// If one of them stops before Close, stopped is called with the reason.
	Make(ctx context.Context, stopped func(error)) ([]Machine, Endpoint, error)
	// Remove takes back what Make did, and nothing that another run did.
	Remove(context.Context) error
	// Close stops following the machines, and leaves them running.
	Close()
}
