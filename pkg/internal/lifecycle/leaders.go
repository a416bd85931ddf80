package lifecycle

import (
	"context"
	"errors"
	"fmt"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
)

const awaitingLeaders = "Waiting for leader election"

// leaders looks after the components that elect one, such as the scheduler.
type leaders struct {
	*Cluster
	api *kube.Client
}

// check fails while a component has no live leader.
func (l leaders) check(ctx context.Context) error { return l.examine(ctx, false) }

// replaceDead is check, but also releases the lease of a dead leader, which the others would otherwise sit out.
func (l leaders) replaceDead(ctx context.Context) error { return l.examine(ctx, true) }

// hurryElection is for when a control plane is, or has been, stopped. If it fails, the election only comes later.
func (l leaders) hurryElection(ctx context.Context) { _ = l.observer.Within(ctx, l.replaceDead) }

func (l leaders) examine(ctx context.Context, release bool) error {
	all, problems := l.api.Leaders(ctx, l.driver.Requirements().Leases...)
	for _, leader := range all {
		dead, err := l.isDead(ctx, leader)
		if dead && release {
			err = l.api.ReleaseLease(ctx, leader)
		}
		if dead || leader.Host == "" {
			err = errors.Join(err, fmt.Errorf("%s has no live leader", leader.Component))
		}
		problems = errors.Join(problems, err)
	}
	return problems
}

// isDead reports whether a lease is held by a process that is known to have ended.
func (l leaders) isDead(ctx context.Context, leader kube.Leader) (bool, error) {
	hosts := l.observed.Select(func(n *observe.Node) bool {
		return leader.Host != "" && (n.Hostname == leader.Host || n.Recorded.Hostname == leader.Host)
	})
	if len(hosts) == 0 {
		return false, nil
	}
	// That we cannot reach a host does not show that it is down, but a lease that it has stopped renewing does.
	if !hosts[0].Running {
		return hosts[0].Problem == nil || leader.Stale(), nil
	}
	holds, err := l.driver.HoldsLease(ctx, hosts[0], leader)
	return err == nil && !holds, err
}
