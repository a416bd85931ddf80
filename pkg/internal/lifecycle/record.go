package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube/etcd"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

const recording = "Recording the change"

// generationGap is skipped while a node's record is unknown. A commit that failed may have left it a later one than ours.
const generationGap = 1000

// commit makes next the cluster's record, and sends the API's clients to its control planes.
// Any node could be the last one left, so all get it. A quorum of control planes must, since every later change reads one of those.
func (o *Operation) commit(ctx context.Context, next record.Record) error {
	next.Generation = o.record.Generation + 1
	if o.observed.RecordsUnread {
		next.Generation += generationGap
	}
	o.record = next
	keepers := o.observed.Select(func(n *observe.Node) bool { return n.Running && next.Find(n.Name()) != nil })
	problems := make([]error, len(keepers))
	var writes sync.WaitGroup
	for i, n := range keepers {
		writes.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, 4*o.Brief())
			defer cancel()
			if err := record.Write(ctx, n, next); err != nil {
				problems[i] = fmt.Errorf("on %s: %w", n.Name(), node.WithoutCommand(err))
				o.Log.Info("could not write the record: "+err.Error(), "node", n.Name())
			}
		})
	}
	writes.Wait()
	var running, written int
	for i, n := range keepers {
		if !n.ControlPlane() || !o.isMember(n) {
			continue
		}
		running++
		if problems[i] == nil {
			written++
		}
	}
	if written == 0 || written < min(running, etcd.Quorum(len(o.backends()))) {
		return errors.Join(append([]error{errors.New("too few control planes have taken the cluster's record")}, problems...)...)
	}
	return o.balance(ctx)
}

// backends are the control planes that the API's clients are sent to.
func (o *Operation) backends() (controlPlanes []node.Addresses) {
	for _, n := range o.record.Nodes {
		if n.Config.Role == config.ControlPlane && n.Phase == record.Member {
			controlPlanes = append(controlPlanes, n.Addresses)
		}
	}
	return controlPlanes
}

func (o *Operation) balance(ctx context.Context) error {
	return o.Provider.SetAPIBackends(ctx, o.backends(), o.APIPort())
}

// forget drops nodes whose machines have been destroyed.
func (o *Operation) forget(names ...string) {
	o.observed.Nodes = slices.DeleteFunc(o.observed.Nodes, func(n *observe.Node) bool {
		gone := slices.Contains(names, n.Name())
		if gone {
			n.Disconnect()
		}
		return gone
	})
	o.observed.Infrastructure.Machines = nil
	for _, n := range o.observed.Select(func(n *observe.Node) bool { return !n.Gone }) {
		o.observed.Infrastructure.Machines = append(o.observed.Infrastructure.Machines, n.Machine)
	}
}
