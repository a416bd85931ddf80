package clustertest

import (
	"testing"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// AddFault injects a fault, as [cluster.Manager.AddFault] does. If it cannot, the test fails and ends.
// The fault lasts until its time is up, it is cleared, or the cluster is reset, as a [Shared] one is for the next test.
func (c *Cluster) AddFault(t testing.TB, options cluster.FaultOptions) {
	t.Helper()
	ctx, cancel := beforeDeadline(t)
	defer cancel()
	if _, err := c.Manager.AddFault(ctx, c.Name, options); err != nil {
		t.Fatalf("injecting a %s fault into cluster %q: %v", options.Kind, c.Name, err)
	}
}

// Faults returns those that are in force.
func (c *Cluster) Faults(t testing.TB) []cluster.Fault {
	t.Helper()
	ctx, cancel := beforeDeadline(t)
	defer cancel()
	faults, err := c.Manager.Faults(ctx, c.Name)
	if err != nil {
		t.Fatalf("listing the faults of cluster %q: %v", c.Name, err)
	}
	return faults
}

// ClearFaults ends the faults that name any of the nodes, or with no nodes, all. It does not wait for a recovery.
func (c *Cluster) ClearFaults(t testing.TB, nodes ...string) {
	t.Helper()
	ctx, cancel := beforeDeadline(t)
	defer cancel()
	if _, err := c.Manager.ClearFaults(ctx, c.Name, nodes...); err != nil {
		t.Fatalf("clearing the faults of cluster %q: %v", c.Name, err)
	}
}
