package lifecycle

import (
	"context"
	"slices"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// phase is one part of a verb. Most phases plan some steps, and have the session run them.
type phase func(context.Context) error

// inOrder stops at the first phase that fails.
func inOrder(ctx context.Context, phases ...phase) error {
	for _, each := range phases {
		if err := each(ctx); err != nil {
			return err
		}
	}
	return nil
}

type nodeAction func(context.Context, *observe.Node) error

// perNode adds a step like the given one for each node, after all that is in the plan.
func perNode(plan *steps.Plan, like steps.Step, nodes []*observe.Node, do nodeAction) {
	like.After = plan.All()
	for _, n := range nodes {
		like.Node = n.Name()
		like.Do = func(ctx context.Context) error { return do(ctx, n) }
		plan.Add(like)
	}
}

// reachableFirst is perNode, but a machine that does not answer cannot keep the others from their turn.
func reachableFirst(plan *steps.Plan, like steps.Step, nodes []*observe.Node, do nodeAction) {
	perNode(plan, like, filter(nodes, func(n *observe.Node) bool { return n.Problem == nil }), do)
	perNode(plan, like, filter(nodes, func(n *observe.Node) bool { return n.Problem != nil }), do)
}

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
