package lifecycle

import (
	"cmp"
	"context"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/addons/builtin"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// awaitAddons returns when add-ons work on some nodes, or says why they cannot.
func (c *Cluster) awaitAddons(ctx context.Context, names []config.Addon, nodes []*observe.Node) error {
	if len(names) == 0 {
		return nil
	}
	plan := steps.Plan{NoDiagnosis: true}
	for _, name := range names {
		plan.Add(steps.Step{Title: "Waiting for " + builtin.Program(name), Do: func(ctx context.Context) error {
			return c.awaitAddon(ctx, name, nodes)
		}})
	}
	return c.run(ctx, &plan)
}

func (c *Cluster) awaitAddon(ctx context.Context, name config.Addon, nodes []*observe.Node) error {
	check := builtin.Check{Nodes: targets(nodes)}
	for _, n := range c.observed.Nodes {
		if n.Serving() && c.records.isMember(n) && !n.Disrupted {
			check.Servers = append(check.Servers, n.API)
		}
		if !n.Running || n.Disrupted {
			check.Down = append(check.Down, n.Recorded.KubernetesName)
		}
	}
	if len(check.Servers) == 0 {
		check.Servers = []*kube.Client{c.via().API}
	}
	excuse, err := c.withoutPodNetwork(ctx)
	if err == nil && excuse == "" {
		err = kube.Retry(ctx, func() (err error) {
			excuse, err = check.Excuse(ctx, name)
			return err
		})
	}
	if err != nil {
		return err
	}
	if excuse != "" {
		c.Announce("Not waiting for %s: %s", builtin.Program(name), excuse)
		return nil
	}
	return kube.Retry(ctx, func() error {
		return c.observer.Within(ctx, func(ctx context.Context) error { return check.Works(ctx, name) })
	})
}

// withoutPodNetwork says why pods and Services cannot be expected to work, or is "".
func (c *Cluster) withoutPodNetwork(ctx context.Context) (string, error) {
	rendered, err := c.renderMembers()
	if err != nil {
		return "", err
	}
	network, err := c.podNetwork(rendered).revised(ctx)
	return cmp.Or(network.rendered.Expected.NoNetwork, rendered.Expected.NoDNS), err
}
