package lifecycle

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// This file makes sure that etcd's quorum is lost. A second etcd beside one that works would split the cluster.

func isUnreachable(n *observe.Node) bool { return n.Problem != nil }

func (r *recovery) hasData(n *observe.Node) bool { return slices.Contains(r.withData, n) }

// mayHaveQuorum counts the hosts that cannot be reached, since it may be only our way to them that is broken.
func (r *recovery) mayHaveQuorum() bool {
	return r.records.Recovery == nil &&
		r.observed.QuorumDeficit(func(n *observe.Node) bool { return r.hasData(n) || isUnreachable(n) }) == 0
}

// renewExpired is for a cluster that no other command would renew while it lacks its quorum.
func (r *recovery) renewExpired(ctx context.Context) error {
	found, err := r.readAllCertificates(ctx, r.survivors)
	matters := isCA
	if r.observed.QuorumDeficit(r.hasData) == 0 {
		// Then a renewal may be all that the cluster needs.
		matters = func(Certificate) bool { return true }
	}
	if err := cmp.Or(r.checkNotExpired(found, matters), err); err != nil {
		return err
	}
	var plan steps.Plan
	r.planAtOnce(&plan, found.nodesThat(nodeCertificates.needsRenewal))
	return r.run(ctx, &plan)
}

// checkStaysDown gives members that are starting the time to find each other.
func (r *recovery) checkStaysDown(ctx context.Context) error {
	if !r.mayHaveQuorum() {
		return nil
	}
	if slices.ContainsFunc(r.withData, func(n *observe.Node) bool { return n.Fault != "" }) && r.Snapshot == nil {
		return r.checkMembersWork(r.withData)
	}
	return r.Report.Step("Checking that etcd stays down", func() error {
		defer r.RestartClock()
		began := time.Now()
		return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
			err := r.probeQuorum(ctx)
			return time.Since(began) > r.Timeout/5, err
		})
	})
}

// checkStillDown follows the question, whose answer may have taken long.
func (r *recovery) checkStillDown(ctx context.Context) error {
	if !r.mayHaveQuorum() {
		return nil
	}
	return inOrder(ctx, r.probeQuorum, r.render)
}

func (r *recovery) probeQuorum(ctx context.Context) error {
	if err := r.observer.Probe(ctx, r.observed); err != nil {
		return err
	}
	return planner.CheckRecovery(r.observed)
}
