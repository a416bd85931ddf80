package planner

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
)

// Upgrade is a version that a user asks for, and what is known of the nodes.
type Upgrade struct {
	// To may lack its patch, and then only minor versions are compared.
	To kubeversion.Version
	// Nodes are those that the user has named. Empty means all.
	Nodes []string
	// Installed has each member's version.
	Installed map[string]kubeversion.Version
	Policy    distro.UpgradePolicy
}

// Order returns the nodes to upgrade, control planes first, or the reason against it with the path to take.
func (u Upgrade) Order(observed *observe.Cluster) ([]*observe.Node, error) {
	if err := u.CheckRequest(observed); err != nil {
		return nil, err
	}
	members := observed.Select(func(n *observe.Node) bool { return u.Installed[n.Name()].Minor > 0 })
	controlPlanes := slices.DeleteFunc(slices.Clone(members), func(n *observe.Node) bool { return !n.ControlPlane() })
	for _, n := range members {
		if n.ControlPlane() || slices.Contains(u.Nodes, n.Name()) {
			if err := u.checkStep(observed.Name, n); err != nil {
				return nil, err
			}
		}
	}
	order := slices.DeleteFunc(slices.Clone(members), func(n *observe.Node) bool {
		return !u.isBehind(n) || (len(u.Nodes) > 0 && !slices.Contains(u.Nodes, n.Name()))
	})
	// A node that a command has left half way may have the binaries already.
	if recorded := observed.Record.Upgrade; recorded.Unfinished() && u.Installed[recorded.Pending[0]].Minor > 0 {
		halfway := observed.Node(recorded.Pending[0])
		order = slices.Insert(slices.DeleteFunc(order, func(n *observe.Node) bool { return n == halfway }), 0, halfway)
	}
	// The last control plane's turn updates the add-ons and the record, and that one may have been deleted instead.
	recorded, _ := kubeversion.Parse(observed.Record.KubernetesVersion) // It has been rendered before.
	if !slices.ContainsFunc(order, (*observe.Node).ControlPlane) && !slices.ContainsFunc(controlPlanes, u.isBehind) &&
		recorded.Compare(u.To) < 0 {
		order = slices.Insert(order, 0, controlPlanes[0])
	}
	return order, u.checkSkew(observed.Name, members, order)
}

func (u Upgrade) isBehind(n *observe.Node) bool { return u.Installed[n.Name()].Compare(u.To) < 0 }

func upgradeCommand(cluster string, to kubeversion.Version, nodes ...string) string {
	flags := "--kubernetes-version " + to.Bare()
	if len(nodes) > 0 {
		flags += " --nodes " + strings.Join(nodes, ",")
	}
	return fmt.Sprintf("'kindlike upgrade cluster %s --name %s'", flags, cluster)
}

// UnfinishedUpgrade says where a cluster's upgrade has stopped, or is "".
func UnfinishedUpgrade(observed *observe.Cluster) string {
	u := observed.Record.Upgrade
	if !u.Unfinished() {
		return ""
	}
	version, _ := kubeversion.Parse(u.Version) // We wrote it.
	// The user may have left other nodes behind on purpose.
	var only []string
	for _, n := range observed.Nodes {
		var has kubeversion.Version
		if n.Object != nil {
			has, _ = kubeversion.Parse(n.Object.Status.NodeInfo.KubeletVersion) // An odd one counts as older.
		}
		if has.Compare(version) < 0 && !slices.Contains(u.Pending, n.Name()) {
			only = u.Pending
		}
	}
	return fmt.Sprintf("the upgrade to %s has not got past node %s; if no command is at work on it, finish it with %s",
		u.Version, u.Pending[0], upgradeCommand(observed.Name, version, only...))
}

// CheckRequest makes the refusals of [Upgrade.Order] that need only To and Nodes.
func (u Upgrade) CheckRequest(observed *observe.Cluster) (problems error) {
	for _, name := range u.Nodes {
		if observed.Node(name) == nil {
			problems = errors.Join(problems, NodeNotFound(observed, name))
		}
	}
	if recorded := observed.Record.Upgrade; recorded.Unfinished() {
		if begun, _ := kubeversion.Parse(recorded.Version); !u.To.Matches(begun) {
			problems = errors.Join(problems, errors.New(UnfinishedUpgrade(observed)))
		}
	}
	return problems
}

func (u Upgrade) checkStep(cluster string, n *observe.Node) error {
	has := u.Installed[n.Name()]
	switch {
	case has.Compare(u.To) > 0:
		return fmt.Errorf("%s has Kubernetes %s, and cannot be downgraded to %s; ask for %[2]s or later, "+
			"or create a cluster from a snapshot that has the older version", n.Name(), has, u.To)
	case n.ControlPlane() && u.To.Minor > has.Minor+1:
		var path []string
		for minor := has.Minor + 1; minor <= u.To.Minor; minor++ {
			path = append(path, kubeversion.Version{Minor: minor}.Bare())
		}
		return fmt.Errorf("%s has Kubernetes %s, and minor versions cannot be skipped; go to %s, beginning with %s",
			n.Name(), has, strings.Join(path, ", then "), upgradeCommand(cluster, kubeversion.Version{Minor: has.Minor + 1}))
	case n.ControlPlane() && u.Policy.Check != nil && n.Object != nil:
		return u.Policy.Check(n.Object.Status.NodeInfo.KubeletVersion, u.To)
	}
	return nil
}

// checkSkew keeps every kubelet from being newer than an API server, and from falling too far behind one.
func (u Upgrade) checkSkew(cluster string, members, order []*observe.Node) error {
	isWorker := func(n *observe.Node) bool { return !n.ControlPlane() }
	newest := kubeversion.Version{}
	var staying []string
	for _, n := range slices.DeleteFunc(slices.Clone(members), isWorker) {
		if has := u.Installed[n.Name()]; has.Compare(newest) > 0 {
			newest = has
		}
		if u.isBehind(n) && !slices.Contains(order, n) {
			staying = append(staying, n.Name())
		}
	}
	if i := slices.IndexFunc(order, isWorker); i >= 0 && len(staying) > 0 {
		return fmt.Errorf("the kubelet of %s would be newer than the API server of %s; "+
			"add the control planes %q to --nodes", order[i].Name(), staying[0], staying)
	}
	for _, n := range members {
		has := u.Installed[n.Name()]
		if u.To.Minor-has.Minor > u.Policy.MaxKubeletSkew && u.To.Minor > newest.Minor {
			return fmt.Errorf("%s has Kubernetes %s, which would be too far behind control planes with %s; "+
				"bring it up to date first with %s", n.Name(), has, u.To, upgradeCommand(cluster, newest))
		}
	}
	return nil
}

// ForUpdate returns a change as it is made around an upgrade, or a change of settings.
// Until those, the cluster keeps its distribution's files, and a node that cannot take part is cleared away.
func ForUpdate(change Change, observed *observe.Cluster) Change {
	target := *change.Target
	target.DistroBinary, target.DistroImages = observed.Record.Config.DistroBinary, observed.Record.Config.DistroImages
	isDown := func(name string) bool { return !observed.Node(name).Up() }
	down := slices.DeleteFunc(slices.Clone(change.Remove), func(name string) bool { return !isDown(name) })
	change.Target = &target
	change.Clear = slices.Concat(change.Clear, down, change.Adopt)
	change.Remove = slices.DeleteFunc(slices.Clone(change.Remove), isDown)
	change.Join, change.Adopt = slices.Concat(change.Join, change.Adopt), nil
	return change
}
