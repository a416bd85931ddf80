package provider

import (
	"context"
	"net/netip"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// LoadBalancerRole is kind's name for the role of the API load balancer.
const LoadBalancerRole config.Role = "external-load-balancer"

// Summary is a cluster in a list.
type Summary struct {
	Name     string
	Provider config.Provider
	// Machines are in the order of their roles' names, and include the API load balancer.
	Machines []MachineSummary
}

// MachineSummary is one machine of a [Summary].
type MachineSummary struct {
	Name           string
	Role           config.Role
	Address, State string
}

// Infrastructure is what there is of a cluster.
type Infrastructure struct {
	// Machines has the control planes, then the workers.
	Machines []Machine
	// LoadBalancer is the API load balancer's machine, where there is one.
	LoadBalancer *Machine
	// RestoreLoadBalancer is set if that machine has been lost. It makes it again with its old addresses, and starts
	// it. The nodes need not run. If it is cut off, the load balancer still counts as lost.
	RestoreLoadBalancer func(ctx context.Context, settings *config.Cluster, backends []node.Addresses, port int) error
	// Endpoint is known while the load balancer is lost too.
	Endpoint Endpoint
	// ServiceProxies are the Service load balancer and the port forwards. They stop and start with the cluster.
	ServiceProxies []Machine
	// ServiceAddresses are the ranges from which the Service load balancer hands out addresses.
	ServiceAddresses []string
	// Locker works once the cluster exists.
	Locker Locker
}

// Exists reports whether there is anything of the cluster.
func (i Infrastructure) Exists() bool { return len(i.Machines) > 0 || i.LoadBalancer != nil }

// LoadBalancerLost reports whether the endpoint's machine has to be made again.
func (i Infrastructure) LoadBalancerLost() bool { return i.RestoreLoadBalancer != nil }

// Endpoint is how the API is reached, whichever control planes there are.
type Endpoint struct {
	// Addresses are for the nodes, unless Fixed gives a host and a port.
	Addresses node.Addresses
	Fixed     string
	// Names are the further names and addresses by which clients know the API.
	Names []string
}

// APIServer is an address of the API for clients.
type APIServer struct {
	// Address is a host and a port.
	Address string
	// NotInCertificate is set if the API's certificate does not have the host.
	NotInCertificate bool
}

// Machine is one machine, as it was when it was discovered.
type Machine struct {
	// Node may be a logexport.Node and an imageload.Host too.
	node.Node
	Power
	// Updater is set on a node.
	Updater Updater
	Role    config.Role
	// Addresses are the recorded ones, whatever Fault says.
	Addresses node.Addresses
	// PassingAddresses lead to it too, until it next starts. Its name may resolve to one.
	PassingAddresses []netip.Addr
	// Ports are those that are published for the user.
	Ports []config.PortMapping
	// Hostname is what the machine calls itself.
	Hostname string
	// Created is when the machine became a node. It is zero if that is not known.
	Created time.Time

	Running bool
	// Stopped is set if the machine has run, and has been stopped since.
	Stopped bool
	// State is for users: "running", or the provider's word for what the machine is instead.
	State string
	// Fault is what Start would repair in a running machine, as a clause that follows its name.
	// The repair reboots the machine, so what is on a tmpfs must be saved first, as before a stop.
	Fault string
	// Problem says why nothing is known of the machine. It then counts as not running.
	Problem error

	// Image is what the machine was made from, if that has a name.
	Image string
	// KindImage is set if that is one of kind's node images, which bring their own pod network.
	KindImage bool
	// UpdateAgent is set if the machine may have an earlier agent, whose pod network has no guard and no probes.
	// The machine's container runtime must be running.
	UpdateAgent func(context.Context) error

	// AwaitBoot is set on a new machine, and returns when its services run.
	AwaitBoot func(context.Context) error
	// WritableAtOnce is set on a new machine that runs commands while it boots.
	WritableAtOnce bool
}

// Power is what only a provider can do to a machine. Each call may be repeated.
type Power interface {
	// Start returns when the machine runs commands. It finishes a stop that was cut off, and repairs a Fault.
	// Discover cannot see a stop that is under way, so call Start for running machines too.
	Start(context.Context) error
	// Stop shuts the machine down, or with kill, cuts its power. It waits until the machine is down or the
	// context ends, and never kills on a timer of its own. Nothing of it lands after a later Start.
	Stop(ctx context.Context, kill bool) error
	Destroy(context.Context) error
	// OpenDisk returns, for a machine that is not running, a node of the same name whose commands see these
	// directories as the machine has them. Nothing of Kubernetes runs there. Release it before Start or Destroy.
	OpenDisk(ctx context.Context, dirs []string) (n node.Node, release func(), err error)
}
