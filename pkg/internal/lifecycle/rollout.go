package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/diagnosis"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/rewind"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// This file has what upgrades, changes of settings and renewals share. They give the nodes their turns one at a time.

// nodeSoftware is what a member runs, or is to run.
type nodeSoftware struct {
	image    provider.ResolvedImage
	binaries distro.Binaries
}

// readInstalled asks nodes what they run.
func readInstalled(ctx context.Context, nodes []*observe.Node) (map[string]nodeSoftware, error) {
	images := make([]provider.ResolvedImage, len(nodes))
	err := parallel.Each(nodes, func(n *observe.Node) (err error) {
		images[slices.Index(nodes, n)], err = n.Updater.Installed(ctx)
		return err
	})
	installed := map[string]nodeSoftware{}
	for i, n := range nodes {
		installed[n.Name()] = nodeSoftware{image: images[i]}
	}
	return installed, err
}

// renderInPlace renders a record's members, so that those whose software is given can be maintained.
func (c *Cluster) renderInPlace(desired record.Record, software map[string]nodeSoftware) (_ rendering, err error) {
	r := c.renderer()
	r.record, r.software = desired, software
	r.driver, err = c.newDriver(desired.Config, c.Report)
	if err != nil {
		return rendering{}, err
	}
	return r.render(desired.Members(), nil, c.observed.Infrastructure.Endpoint)
}

// checkMembersWork refuses to restart any of some nodes while one of them, or the API, has a problem.
func (c *Cluster) checkMembersWork(nodes []*observe.Node) error {
	problems := c.observed.ProblemsWith(nodes)
	if len(problems) == 0 {
		return nil
	}
	return errUnhealthy(c.Name, problems)
}

// checkConnected fails if the cluster's keys could not be read, so that no restart could be waited for.
func (c *Cluster) checkConnected(context.Context) error {
	if c.observer.PKI == nil {
		return fmt.Errorf("the keys of cluster %q cannot be read: %w", c.Name, c.observed.APIProblem)
	}
	return nil
}

func errUnhealthy(name string, problems []string) error {
	return fmt.Errorf("cluster %q is not healthy, so its nodes cannot be restarted safely:\n  - %s",
		name, strings.Join(problems, "\n  - "))
}

// turn is one node's turn.
type turn struct {
	*Cluster
	node     *observe.Node
	rendered distro.Rendered
}

// api is another node's, where there is one.
func (t turn) api() *kube.Client { return t.via(t.node.Name()).API }

func (t turn) step(title string, do func(context.Context) error) steps.Step {
	return steps.Step{Title: title, Node: t.node.Name(), Do: do}
}

// sharesAPI is true of a control plane whose clients have another to go to.
func (t turn) sharesAPI() bool { return t.node.ControlPlane() && t.via(t.node.Name()) != t.node }

// planLeaving takes a control plane out of the API load balancer, so that no client waits for it while it restarts.
func (t turn) planLeaving(plan *steps.Plan) {
	if !t.sharesAPI() {
		return
	}
	leave := t.step("Moving API clients to other control planes", func(ctx context.Context) error {
		others := filter(t.records.apiBackends(), func(a node.Addresses) bool { return a != t.node.Recorded.Addresses })
		if !t.records.ExternalEtcd {
			// Without this, the others elect a leader by themselves, in a second or two.
			to := t.via(t.node.Name()).Addresses
			_ = t.observer.Within(ctx, func(ctx context.Context) error { return t.node.Etcd.MoveLeader(ctx, to) })
		}
		return t.provider.SetAPIBackends(ctx, others, t.driver.Requirements().APIPort)
	})
	leave.Undo = t.setAPIBackends
	plan.Then(leave)
}

// planReturn waits until the node is healthy, and gives it its clients again.
func (t turn) planReturn(plan *steps.Plan) {
	plan.Then(t.step("Waiting for nodes to be healthy", func(ctx context.Context) error {
		if err := t.awaitHealthy(ctx); err != nil || !t.sharesAPI() {
			return err
		}
		return t.setAPIBackends(ctx)
	}))
}

func (t turn) awaitHealthy(ctx context.Context) error {
	service := power{t.Cluster}.kubelet(t.node)
	name := strings.TrimSuffix(service.Unit, ".service")
	return diagnosis.WatchUnit(t.node, service.Unit, name, false).Guard(ctx, func(ctx context.Context) error {
		if t.node.ControlPlane() {
			if err := t.awaitControlPlane(ctx); err != nil {
				return err
			}
		}
		network, err := podNetwork{t.Cluster, t.api(), t.rendered}.revised(ctx)
		if err != nil {
			return err
		}
		pods := &readiness.Restarted{Target: targets([]*observe.Node{t.node})[0], API: t.api()}
		pods.Expected = network.rendered.Expected
		return kube.Retry(ctx, func() error {
			if err := pods.Check(ctx); err != nil {
				return err
			}
			return service.CheckSteady(ctx)
		})
	})
}

func (t turn) awaitControlPlane(ctx context.Context) error {
	if err := t.node.API.AwaitReady(ctx); err != nil {
		return err
	}
	t.node.APIProblem = nil
	return kube.Retry(ctx, func() error {
		return t.observer.Within(ctx, func(ctx context.Context) error {
			if !t.records.ExternalEtcd {
				if err := t.node.Etcd.Health(ctx).Problem; err != nil {
					return err
				}
			}
			return leaders{t.Cluster, t.node.API}.replaceDead(ctx)
		})
	})
}

// followBaseline gives the baseline the cluster's own objects as they are now, so that no reset takes a change back.
func (c *Cluster) followBaseline(ctx context.Context) error {
	b, err := c.readBaseline(ctx)
	if b == nil {
		return err
	}
	live, err := c.readObjects(ctx)
	if errors.Is(err, errUnreadable) {
		return nil // The new settings rule resets out.
	} else if err != nil {
		return err
	}
	// A reset applies the manifests again, over the new objects.
	b.Applied, b.AppliedNodes = nil, nil
	for _, state := range []*[]byte{&b.Pristine, &b.Cloned} {
		if *state == nil {
			continue
		}
		saved, err := objects.Parse(*state)
		if err == nil {
			saved, err = rewind.Follow(saved, live)
		}
		if err != nil {
			return err
		}
		*state = saved.Encode()
	}
	return c.writeBaseline(ctx, b)
}
