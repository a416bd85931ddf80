package observe

import (
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// Problems says what is wrong with the machines, the API servers and etcd, with a remedy where there is one.
func (c *Cluster) Problems() []string { return c.ProblemsWith(c.Nodes) }

// ProblemsWith is Problems, but passes over the other nodes.
func (c *Cluster) ProblemsWith(nodes []*Node) (problems []string) {
	add := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }
	if len(c.Select(func(n *Node) bool { return n.Running || !n.Joined() || n.Problem != nil })) == 0 {
		return []string{fmt.Sprintf("the cluster is stopped; start it with 'kindlike start cluster --name %s'", c.Name)}
	}
	if problem := c.EndpointProblem(); problem != "" {
		add("%s", problem)
	}
	if missing := c.QuorumDeficit(func(n *Node) bool { return n.Running }); missing > 0 {
		add("the API cannot work: the quorum needs %d more of the control planes running; %s", missing, c.RecoveryAdvice())
	} else if c.APIProblem != nil && len(c.Select(func(n *Node) bool { return n.APIProblem != nil })) == 0 {
		add("the API cannot be reached: %v", c.APIProblem)
	} else if c.APIProblem != nil && !c.Record.ExternalEtcd && !c.HasQuorum() {
		add("etcd has no quorum; %s", c.RecoveryAdvice())
	}
	for _, n := range nodes {
		if problem := c.ProblemOf(n); problem != "" && (!n.Disrupted || !n.Running || !n.Joined()) {
			add("%s", problem)
		}
	}
	for _, member := range c.Etcd {
		switch n := c.Node(member.Node); {
		case member.Problem == nil && !member.Learner:
		case n == nil:
			add("etcd has a member at %s that is no node's, and is not a healthy voter; remove it with etcdctl", member.PeerURL)
		case n.Running && n.Joined() && !n.Disrupted && member.Problem != nil && slices.Contains(nodes, n):
			add("the etcd member of %s is not healthy: %v", n.Name(), member.Problem)
		}
	}
	return problems
}

// RecoveryAdvice ends every message about a quorum that is missing.
func (c *Cluster) RecoveryAdvice() string {
	return "if control planes or their data are lost for good, run 'kindlike recover cluster --name " + c.Name + "'"
}

// EndpointProblem says what is wrong with the API load balancer, or is "".
func (c *Cluster) EndpointProblem() string {
	start := fmt.Sprintf("'kindlike start cluster --name %s'", c.Name)
	switch lb := c.Infrastructure.LoadBalancer; {
	case !c.EndpointDown():
		return ""
	case c.Infrastructure.LoadBalancerLost():
		return "the API load balancer is gone, so nothing reaches the API; make it again with " + start
	case !lb.Running:
		return fmt.Sprintf("the API load balancer %s is not running, so nothing reaches the API; start it with %s",
			lb.Name(), start)
	default:
		return fmt.Sprintf("the API load balancer %s %s; repair it with %s", lb.Name(), lb.Fault, start)
	}
}

// ProblemOf says what is wrong with a node's machine or membership, or is "".
func (c *Cluster) ProblemOf(n *Node) string {
	remove := fmt.Sprintf("'kindlike delete node %s --name %s'", n.Name(), c.Name)
	switch {
	case n.Problem != nil:
		return fmt.Sprintf("node %s cannot be reached: %v", n.Name(), n.Problem)
	case n.Recorded.Phase == Unknown:
		return fmt.Sprintf("node %s is not in the cluster's record; remove it with %s", n.Name(), remove)
	case n.Recorded.Phase != record.Member:
		return fmt.Sprintf("node %s has not finished %s; "+
			"if no command is at work on it, run 'kindlike apply' again, or %s", n.Name(), n.Recorded.Phase, remove)
	case n.Gone:
		return fmt.Sprintf("node %s has lost its machine; replace it with 'kindlike apply', or remove it with %s",
			n.Name(), remove)
	case !n.Running:
		return fmt.Sprintf("node %s is not running; start it with 'kindlike start node %[1]s --name %s', "+
			"or remove it with %s", n.Name(), c.Name, remove)
	case n.Recorded.Reconfiguring != nil:
		return fmt.Sprintf("node %s has a change of settings that is not finished; if no command is at work on it, "+
			"run 'kindlike apply' again, or roll it back with 'kindlike start cluster --name %s'", n.Name(), c.Name)
	case n.Fault != "":
		return fmt.Sprintf("node %s %s; repair it with 'kindlike start node %[1]s --name %[3]s'", n.Name(), n.Fault, c.Name)
	case n.APIProblem != nil:
		return fmt.Sprintf("on %s, %v", n.Name(), n.APIProblem)
	case c.APIProblem == nil:
		return c.MembershipDrift(n)
	}
	return ""
}

// MembershipDrift says how a member was taken out of the cluster by other means than ours, or is "".
func (c *Cluster) MembershipDrift(n *Node) string {
	remove := fmt.Sprintf("remove it with 'kindlike delete node %s --name %s'", n.Name(), c.Name)
	switch {
	case n.Object == nil:
		return fmt.Sprintf("node %s has no Node object any more; "+
			"stop and start it so that it registers again, or %s", n.Name(), remove)
	case n.ControlPlane() && len(c.Etcd) > 0 && c.EtcdMemberOf(n.Name()) == nil:
		return fmt.Sprintf("control plane %s is no member of etcd any more; %s", n.Name(), remove)
	}
	return ""
}
