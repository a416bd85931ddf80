package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Premises is a cluster that is up, as those who put things in it see it.
type Premises struct {
	Config *config.Cluster
	// API is nil in a dry run.
	API   *kube.Client
	Nodes []node.Node
}

// Furnisher adds steps that need no knowledge of the distribution.
type Furnisher func(*steps.Plan, Premises)

func (o *Operation) furnish(ctx context.Context, with Furnisher, settings *config.Cluster, api *kube.Client, nodes []*observe.Node) error {
	if with == nil {
		return nil
	}
	premises, plan := Premises{Config: settings, API: api}, &steps.Plan{}
	for _, n := range nodes {
		premises.Nodes = append(premises.Nodes, n.Node)
	}
	with(plan, premises)
	// No node's logs would explain a failure here.
	return o.runExplaining(ctx, plan, noExplanation)
}

// furnishChanged is for a cluster that was there before. Without a config, only the new nodes are meant.
func (o *Operation) furnishChanged(ctx context.Context, request Request, change planner.Change) error {
	return o.furnish(ctx, request.Furnish, change.Target, o.via().API, o.observed.Select(func(n *observe.Node) bool {
		return n.Running && o.isMember(n) && (request.Config != nil || slices.Contains(change.Join, n.Name()))
	}))
}

// Furnish takes the lock of a cluster that must be up, and runs steps in it.
func (o *Operation) Furnish(ctx context.Context, with Furnisher) error {
	ctx, err := o.open(ctx)
	if err == nil {
		err = o.observe(ctx)
	}
	if err == nil {
		err = planner.CheckManageable(o.observed)
	}
	if err != nil {
		return err
	}
	if len(o.observed.Select((*observe.Node).Serving)) == 0 || o.observed.EndpointDown() {
		return errors.Join(fmt.Errorf("cluster %q is not up; run 'kindlike start cluster --name %[1]s'", o.Cluster), o.observed.APIProblem)
	}
	return o.furnish(ctx, with, o.recorded(), o.via().API, nil)
}
