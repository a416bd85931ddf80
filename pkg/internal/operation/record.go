package operation

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/record"
	"github.com/kindlike/kindlike/pkg/internal/state"
)

const recording = "Recording the change"

// commit makes next the cluster's record, and sends the API's clients to its control planes.
// Any node could be the last one left, so all get it, but one control plane is enough.
func (o *Operation) commit(ctx context.Context, next record.Record) error {
	next.Generation = o.record.Generation + 1
	o.record = next
	keepers := o.seen.Select(func(n *state.Node) bool { return n.Running && next.Find(n.Name()) != nil })
	problems := make([]error, len(keepers))
	var writes sync.WaitGroup
	for i, n := range keepers {
		writes.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, 4*o.Brief())
			defer cancel()
			problems[i] = record.Write(ctx, n, next)
		})
	}
	writes.Wait()
	for i, n := range keepers {
		if problems[i] == nil && n.ControlPlane() && o.isMember(n) {
			return o.balance(ctx)
		}
	}
	return errors.Join(append(problems, errors.New("no control plane has taken the cluster's record"))...)
}

func (o *Operation) balance(ctx context.Context) error {
	var controlPlanes []node.Addresses
	for _, n := range o.record.Nodes {
		if n.Config.Role == config.ControlPlane && n.Phase == record.Member {
			controlPlanes = append(controlPlanes, n.Addresses)
		}
	}
	return o.Provider.Balance(ctx, controlPlanes, o.APIPort())
}

// forget drops nodes whose machines have been destroyed.
func (o *Operation) forget(names ...string) {
	o.seen.Nodes = slices.DeleteFunc(o.seen.Nodes, func(n *state.Node) bool {
		gone := slices.Contains(names, n.Name())
		if gone {
			n.Disconnect()
		}
		return gone
	})
	o.seen.Site.Machines = nil
	for _, n := range o.seen.Select(func(n *state.Node) bool { return !n.Gone }) {
		o.seen.Site.Machines = append(o.seen.Site.Machines, n.Machine)
	}
}
