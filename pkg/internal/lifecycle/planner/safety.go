package planner

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
)

// check refuses a change that cannot work, or that would leave the cluster without an API.
func (p *planning) check() error {
	switch {
	case !slices.ContainsFunc(p.Target.Nodes, func(n config.Node) bool { return n.Role == config.ControlPlane }):
		return fmt.Errorf("that would remove the last control plane; "+
			"add another first with 'kindlike create node --role control-plane --name %s', "+
			"or remove everything with 'kindlike delete cluster --name %[1]s'", p.observed.Name)
	case len(p.Target.Nodes) > config.MaxNodes:
		return fmt.Errorf("with the nodes that the config does not list, there would be %d, and the limit is %d; "+
			"use --prune", len(p.Target.Nodes), config.MaxNodes)
	case p.observed.APIProblem != nil:
		return p.checkAPI()
	case p.NeedsStart || len(p.Restore) > 0:
		return nil
	case p.observed.EndpointDown():
		return errors.New(p.observed.EndpointProblem())
	}
	for _, name := range p.Join {
		if slices.Contains(p.observed.Foreign, name) {
			return fmt.Errorf("the cluster has a Node named %s that kindlike did not add; "+
				"remove it with 'kubectl delete node %[1]s', or choose another name", name)
		}
	}
	err := p.checkControlPlanes()
	if err != nil && p.onlyUnhealthy() {
		return healingError{err}
	}
	return err
}

// checkAPI is for an API that does not answer. A start that is planned may repair it.
func (p *planning) checkAPI() error {
	name, problem := p.observed.Name, p.observed.APIProblem
	if err := CheckQuorumPossible(p.observed); err != nil || p.NeedsStart {
		return err
	}
	if p.observed.QuorumDeficit(func(n *observe.Node) bool { return n.Running }) > 0 {
		return fmt.Errorf("cluster %q has too few control planes running for a quorum; "+
			"start them with 'kindlike start cluster --name %[1]s'; %s\n  | %w", name, p.observed.RecoveryAdvice(), problem)
	}
	err := fmt.Errorf("the API of cluster %q does not work: %w\n"+
		"'kindlike start cluster --name %[1]s' repairs what it can; %[3]s", name, problem, p.observed.RecoveryAdvice())
	if p.observed.QuorumDeficit((*observe.Node).Up) == 0 {
		return healingError{err}
	}
	return err
}

// healingError is a refusal whose cause may go away by itself.
type healingError struct{ error }

func (e healingError) Unwrap() error { return e.error }

// MayHeal reports whether a change was refused only for servers that run, and so may yet recover.
func MayHeal(refusal error) bool {
	_, ok := errors.AsType[healingError](refusal)
	return ok
}

// onlyUnhealthy reports whether all control planes that stay are up, and one has an unhealthy API server or etcd.
func (p *planning) onlyUnhealthy() bool {
	unhealthy := !p.observed.Record.ExternalEtcd && len(p.observed.Etcd) == 0
	for _, n := range p.observed.Select((*observe.Node).ControlPlane) {
		if slices.Contains(p.Leaving(), n.Name()) {
			continue
		}
		if !n.Up() {
			return false
		}
		member := p.observed.EtcdMemberOf(n.Name())
		unhealthy = unhealthy || n.APIProblem != nil || (member != nil && member.Problem != nil)
	}
	return unhealthy
}

// CheckQuorumPossible refuses a cluster that has lost too many machines for its API ever to work again.
func CheckQuorumPossible(observed *observe.Cluster) error {
	if observed.QuorumDeficit(func(n *observe.Node) bool { return !n.Gone }) > 0 {
		lost := observed.Select(func(n *observe.Node) bool { return n.Gone && n.ControlPlane() })
		return fmt.Errorf("cluster %q has lost its quorum for good with the machines of %q; "+
			"bring it back with 'kindlike recover cluster --name %[1]s'",
			observed.Name, observe.Names(lost))
	}
	return nil
}

// checkControlPlanes plays the change through, one control plane at a time.
func (p *planning) checkControlPlanes() error {
	joining := slices.DeleteFunc(slices.Clone(p.Target.Nodes), func(n config.Node) bool {
		return n.Role != config.ControlPlane || !slices.Contains(p.Join, n.Name)
	})
	leaving := slices.DeleteFunc(p.observed.Named(p.Leaving()), func(n *observe.Node) bool { return !n.ControlPlane() })
	serving := p.observed.Select(func(n *observe.Node) bool { return n.Serving() && !slices.Contains(p.Clear, n.Name()) })
	stays := func(n *observe.Node) bool { return !slices.Contains(leaving, n) }
	if len(serving) == 0 || (len(joining) == 0 && !slices.ContainsFunc(serving, stays)) {
		return fmt.Errorf("that would leave no control plane that works, and so lose the quorum; "+
			"'kindlike status --name %s' says what is wrong with the others, "+
			"and 'kindlike start cluster --name %[1]s' starts them", p.observed.Name)
	}
	if p.observed.Record.ExternalEtcd || len(joining)+len(leaving) == 0 {
		return nil
	}
	if len(p.observed.Etcd) == 0 {
		return fmt.Errorf("etcd does not say who its members are, so no control plane can come or go; "+
			"see 'kindlike status --name %s'", p.observed.Name)
	}

	members, err := p.without(p.observed.Etcd, p.Clear)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(members, func(m observe.EtcdMember) bool { return m.Problem != nil || m.Learner })
	if i >= 0 && len(joining) > 0 {
		if members[i].Node == "" {
			return fmt.Errorf("etcd takes no new member while the one at %s is not healthy; remove that with etcdctl",
				members[i].PeerURL)
		}
		return fmt.Errorf("etcd takes no new member while that of %s is not healthy; "+
			"start it with 'kindlike start node %[1]s --name %[2]s', "+
			"or remove it with 'kindlike delete node %[1]s --name %[2]s'", members[i].Node, p.observed.Name)
	}
	for _, n := range joining {
		members = append(members, observe.EtcdMember{Node: n.Name})
	}
	_, err = p.without(members, p.Remove)
	return err
}

// without takes the named nodes' members out in turn, and fails at the first that the quorum cannot spare.
func (p *planning) without(members []observe.EtcdMember, names []string) ([]observe.EtcdMember, error) {
	members = slices.Clone(members)
	for _, n := range InLeavingOrder(p.observed, names) {
		members = slices.DeleteFunc(members, func(m observe.EtcdMember) bool { return m.Node == n.Name() })
		var voters int
		var down []string
		for _, m := range members {
			if m.Learner {
				continue
			}
			voters++
			if m.Problem != nil {
				down = append(down, m.Name)
			}
		}
		if n.ControlPlane() && voters-len(down) < etcd.Quorum(voters) {
			return nil, fmt.Errorf("removing %s would lose etcd's quorum: of the %d members left, %q would be down; "+
				"remove those first, or start them with 'kindlike start cluster --name %s'",
				n.Name(), voters, down, p.observed.Name)
		}
	}
	return members, nil
}

// InLeavingOrder puts nodes with an unhealthy etcd member first, because removing those makes the quorum safer.
func InLeavingOrder(observed *observe.Cluster, names []string) []*observe.Node {
	nodes := observed.Named(names)
	rank := func(n *observe.Node) int {
		if member := observed.EtcdMemberOf(n.Name()); member != nil && member.Problem == nil {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(nodes, func(a, b *observe.Node) int { return rank(a) - rank(b) })
	return nodes
}

// checkStillIn refuses a member that was removed by other means. Recreating the node would lose what is on it.
func (p *planning) checkStillIn(n *observe.Node) error {
	if !n.Up() || p.observed.APIProblem != nil {
		return nil
	}
	if problem := p.observed.MembershipDrift(n); problem != "" {
		return errors.New(problem)
	}
	return nil
}
