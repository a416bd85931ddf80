package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/faults"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// These verbs take no lock, so that a fault can be injected into another command's work, and cleared while one waits.

// readFaults refuses a name that is no node's.
func (c *Cluster) readFaults(ctx context.Context, names []string) (*faults.Set, error) {
	connected, err := c.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if _, supported := connected.(provider.FaultProvider); !supported {
		return nil, fmt.Errorf("fault is not supported with the provider %s, which cluster %q has; "+
			"use a cluster in containers, or 'kindlike stop node --kill'", c.connector.Name(), c.Name)
	}
	infra, err := c.Machines(ctx)
	if err != nil {
		return nil, err
	}
	var known []string
	for _, m := range infra.Machines {
		known = append(known, m.Name())
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, planner.NoSuchNode(c.Name, name, known)
		}
	}
	return faults.Read(ctx, connected, infra), nil
}

// AddFault returns once the fault is in force. With a duration of 0, it lasts until it is cleared.
func (c *Cluster) AddFault(ctx context.Context, f protocol.Fault, duration time.Duration) ([]protocol.Fault, error) {
	ctx, end := c.Bound(ctx)
	defer end()
	set, err := c.readFaults(ctx, slices.Concat(f.Nodes, f.From))
	if err != nil {
		return nil, err
	}
	if set.Problem != nil {
		return nil, set.Problem
	}
	return set.Inject(ctx, f, duration)
}

// Faults lists those that are not over.
func (c *Cluster) Faults(ctx context.Context) ([]protocol.Fault, error) {
	set, err := c.readFaults(ctx, nil)
	if err != nil {
		return nil, err
	}
	return set.List(faults.Any), set.Problem
}

// ClearFaults ends those that name any of the nodes, or with no names, all. It does not wait for a recovery.
func (c *Cluster) ClearFaults(ctx context.Context, names []string) ([]protocol.Fault, error) {
	ctx, end := c.Bound(ctx)
	defer end()
	set, err := c.readFaults(ctx, names)
	if err != nil {
		return nil, err
	}
	chosen := faults.Any
	if len(names) > 0 {
		chosen = faults.Naming(names)
	}
	cleared, err := set.Clear(ctx, chosen)
	return cleared, errors.Join(err, set.Problem)
}
