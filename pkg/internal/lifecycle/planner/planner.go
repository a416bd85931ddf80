// Package planner works out what must change to bring a cluster from its state to a goal,
// and refuses what would break it. It touches nothing.
package planner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/internal/suggest"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// Goal is what a user asks for: a whole config, or nodes to add, or nodes to remove.
type Goal struct {
	// Config has its defaults set. Nodes that it lacks are removed only with Prune.
	Config *config.Cluster
	Prune  bool

	Add    []config.Node
	Remove []string
}

// Change is what it takes to reach a goal. Its lists have the names of nodes, and are worked on in this order.
type Change struct {
	// Target is the cluster afterwards, with every node's name set.
	Target *config.Cluster
	// Bootstrap means that the cluster is to be made from nothing, after removing any remains of an earlier try.
	Bootstrap bool
	// NeedsStart means that the nodes in Start must be started, and the API awaited. Plan again after that.
	NeedsStart bool
	Start      []string
	// Restore were being removed, are desired after all, and still have their data. Plan again after that too.
	Restore []string
	// Reconfigure means that the config's settings may differ from those of the members.
	Reconfigure bool
	// Clear is dead or half made. It goes before any join, which may need its name, or a healthy etcd.
	Clear []string
	Join  []string
	// Adopt has joined, and only the record does not say so.
	Adopt  []string
	Remove []string

	// Extra is not in the config, and stays.
	Extra []string
}

// Leaving names the nodes whose machines are destroyed.
func (c Change) Leaving() []string { return slices.Concat(c.Clear, c.Remove) }

// Plan returns the change, or every reason against it.
func Plan(goal Goal, observed *observe.Cluster) (Change, error) {
	if err := refuseUnknown(goal, observed); err != nil {
		return Change{}, err
	}
	if goal.Config != nil && !observed.Bootstrapped() {
		target := WithNames(goal.Config)
		return Change{Target: target, Bootstrap: true, Join: target.NodeNames()}, nil
	}
	if err := CheckManageable(observed); err != nil {
		return Change{}, err
	}
	p := &planning{goal: goal, observed: observed}
	var err error
	if goal.Config != nil {
		err = p.followConfig()
	} else {
		err = p.followRequest()
	}
	if err == nil {
		err = p.check()
	}
	if err != nil {
		return Change{}, err
	}
	return p.Change, nil
}

// WithNames returns a copy of a config in which every node has its name set.
func WithNames(desired *config.Cluster) *config.Cluster {
	named := desired.WithDefaults()
	for i, name := range named.NodeNames() {
		named.Nodes[i].Name = name
	}
	return named
}

// CheckManageable refuses a cluster that has no usable record.
func CheckManageable(observed *observe.Cluster) error {
	switch {
	case !observed.Bootstrapped() && len(observed.Select(isUnknown)) > 0:
		return errNoRecord(observed)
	case observed.Record.Recovery != nil:
		return UnfinishedRecovery(observed)
	case !observed.Bootstrapped():
		return fmt.Errorf("cluster %q was never finished; finish it with 'kindlike apply', "+
			"or remove it with 'kindlike delete cluster --name %[1]s'", observed.Name)
	}
	return nil
}

func errNoRecord(observed *observe.Cluster) (unreachable error) {
	for _, n := range observed.Nodes {
		unreachable = errors.Join(unreachable, n.Problem)
	}
	if unreachable != nil {
		return unreachable
	}
	return fmt.Errorf("cluster %q has no record that can be read in %s: kind made it, or it is damaged; "+
		"to manage it with kindlike, delete it and create it again",
		observed.Name, record.Path)
}

func isUnknown(n *observe.Node) bool { return n.Recorded.Phase == observe.Unknown }

// refuseUnknown keeps a machine that may hold something from being taken for a half-made one.
func refuseUnknown(goal Goal, observed *observe.Cluster) error {
	unknown := observed.Select(isUnknown)
	switch {
	case len(unknown) == 0 || len(goal.Remove) > 0:
		return nil
	case !observed.Bootstrapped() || unknown[0].Problem != nil:
		return errNoRecord(observed)
	}
	return fmt.Errorf("node %s has Kubernetes on it, and the cluster's record does not list it; "+
		"remove it with 'kindlike delete node %[1]s --name %s'",
		unknown[0].Name(), observed.Name)
}

type planning struct {
	Change
	goal     Goal
	observed *observe.Cluster
}

func (p *planning) followConfig() error {
	p.Target = WithNames(p.goal.Config)
	problems := fixedSettings(p.observed.Record.Config.WithDefaults(), p.Target)
	differs := settingsDiffer(p.observed.Record, p.Target)
	// The record does not have what the files and variables of registries hold.
	p.Reconfigure = differs || len(p.Target.Registries) > 0
	for i, desired := range p.Target.Nodes {
		n := p.observed.Node(desired.Name)
		switch {
		case n == nil:
			p.Join = append(p.Join, desired.Name)
		case n.Joined():
			problems = errors.Join(problems, fixedNodeSettings(n, p.Target, i), p.checkStillIn(n))
		case p.restorable(n) && fixedNodeSettings(n, p.Target, i) == nil:
			p.Restore = append(p.Restore, desired.Name)
		case adoptable(n) && !differs && fixedNodeSettings(n, p.Target, i) == nil:
			p.Adopt = append(p.Adopt, desired.Name)
		default:
			p.Clear = append(p.Clear, desired.Name)
			p.Join = append(p.Join, desired.Name)
		}
	}
	listed := p.Target.NodeNames()
	for _, n := range p.observed.Nodes {
		switch {
		case slices.Contains(listed, n.Name()):
		case p.goal.Prune || n.Recorded.Phase != record.Member:
			p.remove(n)
		default:
			p.Extra = append(p.Extra, n.Name())
			p.Target.Nodes = append(p.Target.Nodes, n.Recorded.Config)
		}
	}
	p.Start = observe.Names(p.observed.Select(func(n *observe.Node) bool {
		// Any control plane may be needed for the quorum.
		needed := (n.Joined() && slices.Contains(listed, n.Name())) || (n.ControlPlane() && p.observed.APIProblem != nil)
		return needed && !n.Gone && !n.Up()
	}))
	p.NeedsStart = len(p.Start) > 0 || p.observed.APIProblem != nil || p.observed.EndpointDown()
	return problems
}

// restorable is true of a node whose removal has not got as far as its Node, or its etcd member.
func (p *planning) restorable(n *observe.Node) bool {
	inEtcd := !n.ControlPlane() || p.observed.Record.ExternalEtcd || p.observed.EtcdMemberOf(n.Name()) != nil
	return n.Recorded.Phase == record.Leaving && !n.Gone && (p.observed.APIProblem != nil || (n.Object != nil && inEtcd))
}

// adoptable is true of a worker whose join went on after the run that began it was cut off.
func adoptable(n *observe.Node) bool {
	return n.Recorded.Phase == record.Joining && !n.ControlPlane() && n.Ready() && n.Fault == ""
}

func (p *planning) followRequest() (problems error) {
	for _, name := range p.goal.Remove {
		if p.observed.Node(name) == nil {
			problems = errors.Join(problems, NodeNotFound(p.observed, name))
		}
	}
	p.Target = new(*p.observed.Record.Config)
	p.Target.Nodes = nil
	for _, n := range p.observed.Nodes {
		switch {
		case slices.Contains(p.goal.Remove, n.Name()) || (len(p.goal.Add) > 0 && n.Recorded.Phase != record.Member):
			p.remove(n)
		case n.Recorded.Phase == record.Member:
			p.Target.Nodes = append(p.Target.Nodes, n.Recorded.Config)
		}
	}
	if len(p.goal.Add) == 0 {
		return problems
	}
	old := len(p.Target.Nodes)
	for _, added := range p.goal.Add {
		if slices.ContainsFunc(p.Target.Nodes, func(n config.Node) bool { return n.Name == added.Name && n.Name != "" }) {
			return fmt.Errorf("%s is in the cluster already, as the node %s", added.SSH.Host, added.Name)
		}
		p.Target.Nodes = append(p.Target.Nodes, likeItsSiblings(added, p.Target.Nodes[:old]))
	}
	if err := p.Target.Validate(); err != nil {
		return fmt.Errorf("the nodes cannot be added: %w", err)
	}
	p.Target = WithNames(p.Target)
	p.Join = p.Target.NodeNames()[old:]
	return nil
}

// likeItsSiblings gives a new node the read-only mounts of the first of its role, which the cluster's
// settings may refer to. A writable one could be a data directory, which two nodes must not share.
// It gets that node's size too, or if it is the first of its role, the first control plane's.
func likeItsSiblings(added config.Node, siblings []config.Node) config.Node {
	i := slices.IndexFunc(siblings, func(n config.Node) bool { return n.Role == added.Role })
	if len(siblings) > 0 {
		added.Resources = added.Resources.Or(siblings[max(i, 0)].Resources)
	}
	if i >= 0 {
		isWritable := func(m config.Mount) bool { return !m.ReadOnly }
		added.ExtraMounts = slices.DeleteFunc(slices.Clone(siblings[i].ExtraMounts), isWritable)
	}
	return added
}

func (p *planning) remove(n *observe.Node) {
	member := p.observed.EtcdMemberOf(n.Name())
	if !n.Joined() || (n.ControlPlane() && !n.Running) || (member != nil && member.Problem != nil) {
		p.Clear = append(p.Clear, n.Name())
	} else {
		p.Remove = append(p.Remove, n.Name())
	}
}

// ErrNotFound is wrapped by the error for a cluster or node that is not there.
var ErrNotFound = errors.New("not found")

// NodeNotFound is the error for a name that is no node's.
func NodeNotFound(observed *observe.Cluster, name string) error {
	if lb := observed.Infrastructure.LoadBalancer; lb != nil && lb.Name() == name {
		return fmt.Errorf("%s is the API load balancer, which comes and goes with the cluster; "+
			"name a control plane or a worker", name)
	}
	return NoSuchNode(observed.Name, name, observe.Names(observed.Nodes))
}

// NoSuchNode is the error for a name that is not among a cluster's nodes.
func NoSuchNode(cluster, name string, nodes []string) error {
	advice := cmp.Or(suggest.DidYouMean(name, nodes), fmt.Sprintf("'kindlike get nodes --name %s' lists them", cluster))
	return fmt.Errorf("node %q %w in cluster %q; %s", name, ErrNotFound, cluster, advice)
}
