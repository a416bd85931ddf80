package lifecycle

import (
	"context"

	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// diagnoser explains the failure of a cluster's steps.
type diagnoser struct{ *Cluster }

// AwaitDeath gives the provider time to tell of a new machine's death, which explains more than the step that it broke.
func (d diagnoser) AwaitDeath(ctx context.Context, name string) {
	n := d.observed.Node(name)
	if n == nil || !n.IsNew() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, d.ProbeTimeout())
	defer cancel()
	if node.Exec(ctx, n, "true") != nil {
		<-ctx.Done()
	}
}

// Diagnose asks the node, or for a step of the whole cluster, a control plane.
func (d diagnoser) Diagnose(ctx context.Context, name string) string {
	controlPlanes := d.observed.Select(func(n *observe.Node) bool { return n.ControlPlane() && n.Running })
	suspects := append(d.observed.Named([]string{name}), controlPlanes...)
	if len(suspects) == 0 {
		return ""
	}
	return d.driver.Diagnose(ctx, suspects[0])
}
