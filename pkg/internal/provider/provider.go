// Package provider is what the lifecycle asks of whatever supplies a cluster's machines.
// Providers know nothing of distributions.
//
// Each stage returns the next: a [Backend] opens a [Connector], which connects a [Provider], which prepares a [Batch].
package provider

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// ErrExists means that a cluster with the name is there. Scripts written for kind match its words.
var ErrExists = errors.New("node(s) already exist for a cluster with the name")

// Backend is one kind of provider. Package backends lists them.
type Backend interface {
	// Names are the values of a config's provider field that choose this backend. Records get the first.
	Names() []config.Provider
	Capabilities() node.Capabilities
	// Knows reports whether the client's own files say that a cluster is this backend's. It connects to nothing.
	Knows(cluster string) (bool, error)
	// List returns the clusters that it could find. It returns an [*UnavailableError] too if there may be more.
	List(context.Context) ([]Summary, error)
	// Open connects to nothing.
	Open(Options) Connector
}

// Options are all that one command tells a provider.
type Options struct {
	Cluster string
	// Name is one of the backend's names if the user has given it, and otherwise "".
	Name   config.Provider
	Report progress.Reporter

	// Software says which node image or bundle new machines get, unless their config names an image.
	Software nodeimage.Request
	// ImageFromFlag is set if the nodes' images are not the config file's, so that errors do not point at that.
	ImageFromFlag bool

	// BootTimeout is how long a machine that does not answer may take to boot.
	BootTimeout time.Duration
	// The rest are as in the options of package cluster.
	Force, InstallPackages, Forget, AcceptNewHostKeys bool
	Ask                                               func(question string, secret bool) (string, error)
}

// Connector is what a provider can do for one cluster with no connection.
type Connector interface {
	// Name is what users and records call the provider.
	Name() config.Provider
	// Preview says what new machines would run, as far as can be told without asking anything.
	Preview(Request) (Resolved, error)
	Connect(context.Context) (Provider, error)
}

// Provider supplies the machines of one cluster.
type Provider interface {
	// Identify returns a config whose nodes have the names that their machines have in the cluster already.
	// Nodes that it leaves unnamed are named by their order. The config may have only some of the cluster's nodes.
	Identify(context.Context, *config.Cluster) (*config.Cluster, error)
	// Discover returns what there is of the cluster. If it fails to examine a machine, it still returns them all.
	Discover(context.Context) (Infrastructure, error)
	// Node connects to one machine, and asks no other.
	Node(ctx context.Context, name string) (node.Node, error)
	// APIServers returns the addresses at which a client may reach a control plane's API, the best first.
	// With internal, the client is on the machines' own network.
	APIServers(ctx context.Context, controlPlane Machine, port int, internal bool) ([]APIServer, error)

	// Preflight is for a dry run. It checks what it can, changes nothing, and downloads nothing.
	Preflight(context.Context, Request) (Resolved, error)
	// Prepare checks that the machines can be had, and gets their software, which may take long.
	Prepare(context.Context, Request) (Batch, error)

	// SetAPIBackends sends the API's clients to these control planes. It changes nothing if they go there already.
	SetAPIBackends(ctx context.Context, controlPlanes []node.Addresses, port int) error

	// Delete removes all that there is of the cluster, and returns the machines' names.
	Delete(context.Context) ([]string, error)
	// CleanUp follows the deletion of a cluster, also one that was not there, and removes what else is kept of it.
	// It returns an [*UnavailableError] if the cluster may be in a place that does not answer.
	CleanUp(ctx context.Context, removed []string) error
	Close()
}

// Batch is the making of a request's machines.
type Batch interface {
	Resolved() Resolved
	// Locker is for a cluster that does not exist yet.
	Locker
	// Provision returns the new machines in the request's order, without waiting for them to boot.
	// If one of them stops before Close, stopped is called with the reason.
	Provision(ctx context.Context, network node.Network, stopped func(error)) ([]Machine, Endpoint, error)
	// Remove takes back what Provision did, and nothing that another run did.
	Remove(context.Context) error
	// Close stops following the machines, and leaves them running.
	Close()
}

// Locker takes a cluster's lock, which holds across processes and machines.
type Locker interface {
	// TryLock returns a [*LockedError] if another run has the lock. If the lock is lost, lost is called.
	TryLock(ctx context.Context, holder string, lost func(error)) (release func(), err error)
}

// LockedError is a lock that another run has.
type LockedError struct {
	Holder string
}

func (e *LockedError) Error() string { return "the cluster is locked by " + e.Holder }

// UnavailableError is a place that may have clusters, and that does not answer.
type UnavailableError struct {
	Err error
	// Absent is set if there is no sign that it is installed at all.
	Absent bool
	// Partial is set if another place of the same backend has answered.
	Partial bool
}

func (e *UnavailableError) Error() string { return e.Err.Error() }

func (e *UnavailableError) Unwrap() error { return e.Err }

// NameConflict is the error for a config whose name is that of another provider's cluster.
func NameConflict(desired *config.Cluster, other config.Provider) error {
	return fmt.Errorf("%s: cannot be changed: there is a cluster %q with the provider %s; "+
		"choose another name, or delete that", desired.Locate("provider"), desired.Name, other)
}
