// Package observe finds out how a cluster is: its machines, their records, and what the API and etcd say.
package observe

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// Cluster is a cluster as it was observed.
type Cluster struct {
	Name           string
	Infrastructure provider.Infrastructure
	// Record is the newest that any node has. Its Config is nil if none has one.
	Record record.Record
	// RecordsUnread is set if a machine's record could not be read.
	RecordsUnread bool
	// Nodes has every node that has a machine or is in the record: control planes, then workers.
	Nodes []*Node

	// The rest is filled in by [Observer.Probe].

	// APIProblem says why no API server answers. Without one, nothing is known of Node objects.
	APIProblem error
	// Foreign names the Node objects that are none of ours, such as those joined by hand.
	Foreign []string
	// Etcd is empty if etcd is external, or if no member answers.
	Etcd []EtcdMember
}

// Unknown is the phase of a machine that has Kubernetes on it, and that no record explains.
const Unknown record.Phase = "unknown"

// Node is one node as it was observed.
type Node struct {
	// Machine has only a name, a role and addresses if Gone is set.
	provider.Machine
	Gone bool
	// WouldStart is set if the machine counts as running only because a dry run would have started it.
	WouldStart bool
	// Disrupted is set if an injected fault explains whatever is wrong with the running node.
	Disrupted bool
	// Recorded is the record's entry, or for a node that it does not list, as much as is known.
	Recorded record.Node

	// Object is nil if the API does not answer, or has no such Node.
	Object *corev1.Node
	// API and Etcd are set on a running control plane, and APIProblem says why its server is not ready.
	API        *kube.Client
	Etcd       *etcd.Client
	APIProblem error
}

// EtcdMember is one member of etcd.
type EtcdMember struct {
	etcd.Member
	etcd.Health
	// Node is "" for a member that is on no machine of ours.
	Node string
}

// ControlPlane reports whether that is the node's role.
func (n *Node) ControlPlane() bool { return n.Role == config.ControlPlane }

// Joined reports whether the node has joined, is not leaving, and has its machine.
func (n *Node) Joined() bool { return n.Recorded.Phase == record.Member && !n.Gone }

// Ready reports whether the node runs, and the API calls it Ready.
func (n *Node) Ready() bool { return n.Running && n.Object != nil && kube.CheckReady(n.Object) == nil }

// Up reports whether the machine runs, and needs no repair.
func (n *Node) Up() bool { return n.Running && n.Fault == "" }

// IsNew reports whether this command has made the machine.
func (n *Node) IsNew() bool { return n.AwaitBoot != nil }

// Serving reports whether the node has an API server that is ready.
func (n *Node) Serving() bool { return n.API != nil && n.APIProblem == nil }

// EndpointDown reports whether the API load balancer has to be started, repaired or made again.
func (c *Cluster) EndpointDown() bool {
	lb := c.Infrastructure.LoadBalancer
	return c.Infrastructure.LoadBalancerLost() || (lb != nil && (!lb.Running || lb.Fault != ""))
}

// Bootstrapped reports whether the cluster ever got as far as a complete control plane.
// One that did not holds nothing of the user's.
func (c *Cluster) Bootstrapped() bool {
	return slices.ContainsFunc(c.Record.Nodes, func(n record.Node) bool { return n.Phase != record.Joining })
}

// Node returns the node with a name, or nil.
func (c *Cluster) Node(name string) *Node {
	if found := c.Select(func(n *Node) bool { return n.Name() == name }); len(found) > 0 {
		return found[0]
	}
	return nil
}

// Select returns the nodes that keep accepts.
func (c *Cluster) Select(keep func(*Node) bool) []*Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return !keep(n) })
}

// Named returns the nodes with the given names.
func (c *Cluster) Named(names []string) []*Node {
	return c.Select(func(n *Node) bool { return slices.Contains(names, n.Name()) })
}

// EtcdMemberOf returns a node's member, or nil.
func (c *Cluster) EtcdMemberOf(name string) *EtcdMember {
	if i := slices.IndexFunc(c.Etcd, func(m EtcdMember) bool { return m.Node == name }); i >= 0 {
		return &c.Etcd[i]
	}
	return nil
}

// QuorumDeficit is how many more control planes than those that up accepts are needed for the API to work.
func (c *Cluster) QuorumDeficit(up func(*Node) bool) int {
	members := c.Select(func(n *Node) bool { return n.ControlPlane() && n.Recorded.Phase == record.Member })
	needed := etcd.Quorum(len(members))
	if c.Record.ExternalEtcd {
		needed = 1
	}
	return max(0, needed-len(slices.DeleteFunc(members, func(n *Node) bool { return !up(n) })))
}

// HasQuorum reports whether etcd has been seen to work.
func (c *Cluster) HasQuorum() bool {
	isHealthy := func(m EtcdMember) bool { return m.Problem == nil && !m.Learner }
	return slices.ContainsFunc(c.Nodes, (*Node).Serving) || slices.ContainsFunc(c.Etcd, isHealthy)
}

// Forget drops nodes whose machines have been destroyed.
func (c *Cluster) Forget(names []string) {
	for _, n := range c.Named(names) {
		n.Disconnect()
	}
	c.Nodes = c.Select(func(n *Node) bool { return !slices.Contains(names, n.Name()) })
	c.Infrastructure.Machines = nil
	for _, n := range c.Select(func(n *Node) bool { return !n.Gone }) {
		c.Infrastructure.Machines = append(c.Infrastructure.Machines, n.Machine)
	}
}

// Close ends the connections to the control planes.
func (c *Cluster) Close() {
	for _, n := range c.Nodes {
		n.Disconnect()
	}
}

// Names returns the nodes' names.
func Names(nodes []*Node) (names []string) {
	for _, n := range nodes {
		names = append(names, n.Name())
	}
	return names
}
