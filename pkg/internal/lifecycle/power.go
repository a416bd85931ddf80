package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/kubelet"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// power starts and stops one node at a time: its machine, its services and its pods.
type power struct{ *Cluster }

// choose returns the named nodes, or with no names, all that have a machine.
func (p power) choose(names []string) (nodes []*observe.Node, problems error) {
	for _, name := range names {
		if n := p.observed.Node(name); n == nil {
			problems = errors.Join(problems, planner.NodeNotFound(p.observed, name))
		} else if n.Gone {
			problems = errors.Join(problems, errors.New(p.observed.ProblemOf(n)))
		}
	}
	isChosen := func(n *observe.Node) bool { return !n.Gone && (len(names) == 0 || slices.Contains(names, n.Name())) }
	return p.observed.Select(isChosen), problems
}

// checkQuorum reports whether enough control planes run for the API to work, and tells the user if not.
func (p power) checkQuorum() bool {
	missing := p.observed.QuorumDeficit(func(n *observe.Node) bool { return n.Running })
	if missing > 0 {
		p.Report.Notef("The API is down: its quorum needs %d more of the control planes running.", missing)
	}
	return missing == 0
}

func (p power) kubelet(n *observe.Node) kubelet.Service {
	return kubelet.On(n.Node, p.driver.Requirements(), n.Role)
}

// turnOn starts a machine and its kubelet, whichever of them is not running.
func (p power) turnOn(ctx context.Context, n *observe.Node) error {
	// The provider's repair is a reboot.
	if n.Fault != "" {
		if _, err := p.saveEtcd(ctx, n); err != nil {
			return err
		}
	}
	if err := n.Start(ctx); err != nil {
		return err
	}
	err := p.kubelet(n).Start(ctx)
	if errors.Is(err, kubelet.ErrEtcdData) {
		return fmt.Errorf("%w\nIf a quorum of the other control planes runs, "+
			"remove this one with 'kindlike delete node %s --name %s'. "+
			"Otherwise run 'kindlike recover cluster --name %[3]s'", err, n.Name(), p.Name)
	}
	return err
}

// shutdownTime is kept at the end of the timeout for what follows the pods.
func (p power) shutdownTime() time.Duration { return min(p.Timeout/2, 20*time.Second) }

// stopPods stops a node's kubelet and its users' pods, and says where that was not as they asked.
// Where it has to leave the containers to the machine's shutdown, it returns their longest grace period.
func (p power) stopPods(ctx context.Context, n *observe.Node) (grace time.Duration, err error) {
	var outcome kubelet.StopResult
	limit := p.Deadline().Add(-p.shutdownTime())
	if p.driver.Requirements().OwnContainerd {
		outcome, err = kubelet.RunHooks(ctx, n, limit)
	} else if err = p.kubelet(n).Stop(ctx); err == nil {
		outcome, err = kubelet.StopPods(ctx, n, limit)
	}
	for _, hook := range outcome.FailedHooks {
		p.Report.Notef("Warning: a preStop hook failed in pod %s", hook)
	}
	if len(outcome.Killed) > 0 {
		p.Report.Notef("Warning: killed these pods on %s, which did not end within their grace period or --timeout: %s",
			n.Name(), strings.Join(outcome.Killed, ", "))
	}
	return outcome.GraceLeft, err
}

// stopServices may fail. An unhealthy node must be removable too, and its machine is about to stop.
func (p power) stopServices(ctx context.Context, n *observe.Node) {
	if !n.Running {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 4*p.ProbeTimeout())
	defer cancel()
	if err := p.driver.StopServices(ctx, n); err != nil {
		p.Log.Info("could not stop Kubernetes: "+err.Error(), "node", n.Name())
	}
}

// mayLoseEtcd reports whether a node may have etcd on a tmpfs that goes with a stop.
func (p power) mayLoseEtcd(n *observe.Node) bool {
	return n.ControlPlane() && !p.driver.ServiceRunsEtcd() && p.capabilities.PowersOff
}

// saveEtcd fails if a node's etcd is in memory and cannot be saved.
// It returns true if etcd is in the memory of a node that does not answer.
func (p power) saveEtcd(ctx context.Context, n *observe.Node) (unsaved bool, err error) {
	if !p.mayLoseEtcd(n) {
		return false, nil
	}
	var onTmpfs bool
	if n.Running {
		err = p.observer.Within(ctx, func(ctx context.Context) (err error) {
			onTmpfs, err = kubelet.KeepEtcd(ctx, n)
			return err
		})
	}
	if !onTmpfs {
		// A node that is paused does not count as running.
		return (!n.Running || err != nil) && kubelet.KeepsEtcd(ctx, n), context.Cause(ctx)
	}
	if err == nil {
		err = kubelet.SaveEtcd(ctx, n)
	}
	if err != nil {
		return true, fmt.Errorf("etcd's data is in memory and could not be saved, so the node stays on; free some disk: %w",
			node.WithoutCommand(err))
	}
	return false, nil
}

// shutDown cuts the power of a machine that does not shut down in time, and says so.
// grace is for the pods that still run.
func (p power) shutDown(ctx context.Context, m provider.Machine, grace time.Duration) error {
	limit := min(time.Until(p.Deadline())-p.shutdownTime()/4, max(grace+p.ProbeTimeout(), 4*p.ProbeTimeout()))
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := m.Stop(limited, false)
	if err == nil || ctx.Err() != nil || !errors.Is(limited.Err(), context.DeadlineExceeded) {
		return err
	}
	p.Report.Notef("Warning: killed %s, which did not shut down within %v", m.Name(), limit.Round(time.Second))
	return m.Stop(ctx, true)
}
