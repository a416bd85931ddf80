package planner

import (
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// Survivors returns the control planes whose machines are there, and those that are lost.
func Survivors(observed *observe.Cluster) (survivors, lost []*observe.Node) {
	for _, n := range observed.Select((*observe.Node).ControlPlane) {
		if n.Joined() && n.Problem == nil {
			survivors = append(survivors, n)
		} else {
			lost = append(lost, n)
		}
	}
	return survivors, lost
}

// CheckRecovery refuses to recover a cluster that does not need it, or that cannot be recovered.
func CheckRecovery(observed *observe.Cluster) error {
	survivors, _ := Survivors(observed)
	isSurvivor := func(n *observe.Node) bool { return slices.Contains(survivors, n) }
	isRunning := func(n *observe.Node) bool { return n.Running }
	switch name := observed.Name; {
	case len(survivors) == 0:
		return fmt.Errorf("no control plane of cluster %q is left, and its keys were only there; remove the rest with "+
			"'kindlike delete cluster --name %[1]s', and create it again, with --from-snapshot if you have one", name)
	case observed.Record.ExternalEtcd:
		return fmt.Errorf("cluster %q has an external etcd; recover that with etcd's own tools", name)
	case observed.Record.Recovery != nil:
		return nil
	case observed.HasQuorum():
		return fmt.Errorf("the etcd of cluster %q has a quorum, so there is nothing to recover; "+
			"'kindlike status --name %[1]s' says what is wrong, and reset with --snapshot goes back to a snapshot", name)
	case observed.QuorumDeficit(isSurvivor) == 0 && observed.QuorumDeficit(isRunning) > 0:
		return fmt.Errorf("cluster %q has enough control planes for a quorum, and some are stopped; "+
			"start them with 'kindlike start cluster --name %[1]s'", name)
	}
	return nil
}

// OnlyRemovalIsLeft is true after a recovery that was cut off between rebuilding etcd and removing the lost nodes.
func OnlyRemovalIsLeft(observed *observe.Cluster) bool {
	_, lost := Survivors(observed)
	mayStay := func(n *observe.Node) bool { return n.Recorded.Phase != record.Leaving || (!n.Gone && n.Problem == nil) }
	return observed.Record.Recovery == nil && observed.HasQuorum() && len(lost) > 0 && !slices.ContainsFunc(lost, mayStay)
}

// UnfinishedRecovery is the error for any other command while a recovery has not been finished.
func UnfinishedRecovery(observed *observe.Cluster) error {
	var flag string
	if snapshot := observed.Record.Recovery.Snapshot; snapshot != "" {
		flag = " --snapshot " + snapshot
	}
	return fmt.Errorf("the recovery of cluster %q is not finished; if no command is at work on it, "+
		"finish it with 'kindlike recover cluster%s --name %[1]s'", observed.Name, flag)
}
