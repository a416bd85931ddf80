package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/faults"
)

// FaultKind says what a fault does.
type FaultKind string

// The kinds of fault.
const (
	// Partition cuts nodes and their pods off from other nodes.
	Partition = FaultKind(protocol.Partition)
	// Loss drops some of the packets that a node receives.
	Loss = FaultKind(protocol.Loss)
	// Delay holds back the packets that a node sends. It needs netem in the engine's kernel.
	Delay = FaultKind(protocol.Delay)
	// Rate limits a node's bandwidth, in each direction.
	Rate = FaultKind(protocol.Rate)
	// Pause freezes a node's processes, and silences its link.
	Pause = FaultKind(protocol.Pause)
)

// FaultOptions say which fault to inject. Kind and Nodes must be set, and what the kind needs.
type FaultOptions struct {
	Kind  FaultKind
	Nodes []string
	// From is the other side of a Partition. Empty means all other nodes, also those that are added later.
	From []string
	// Percent is the share of packets that Loss drops: more than 0, and up to 100.
	Percent float64
	// Latency is what Delay adds to each packet, give or take up to Jitter.
	Latency, Jitter time.Duration
	// BitsPerSecond is the limit of Rate.
	BitsPerSecond int64
	// For has the nodes themselves end the fault after that time. By default, it lasts until it is cleared.
	For time.Duration
}

// Fault is one that is in force. Its fields are as in [FaultOptions].
type Fault struct {
	Kind FaultKind `json:"kind"`
	// Nodes has one node, but for a Partition.
	Nodes         []string        `json:"nodes"`
	From          []string        `json:"from,omitempty"`
	Percent       float64         `json:"percent,omitempty"`
	Latency       metav1.Duration `json:"latency,omitzero"`
	Jitter        metav1.Duration `json:"jitter,omitzero"`
	BitsPerSecond int64           `json:"bitsPerSecond,omitempty"`
	// Until is zero for a fault that lasts until it is cleared.
	Until time.Time `json:"until,omitzero"`
	// Effect puts the fields into words. Its wording is not stable.
	Effect string `json:"effect"`
}

// The limits are within those of every version of tc.
const (
	maxLatency       = time.Minute
	minRate, maxRate = 8e3, 10e9
)

func (o FaultOptions) validate() error {
	for _, field := range []struct {
		name  string
		isSet bool
		kind  FaultKind
	}{
		{"From", len(o.From) > 0, Partition}, {"Percent", o.Percent != 0, Loss},
		{"Latency and Jitter", o.Latency != 0 || o.Jitter != 0, Delay}, {"BitsPerSecond", o.BitsPerSecond != 0, Rate},
	} {
		if field.isSet && o.Kind != field.kind {
			return fmt.Errorf("only a %s fault has %s, and this one's kind is %q; inject each kind by itself",
				field.kind, field.name, o.Kind)
		}
	}
	switch {
	case len(o.Nodes) == 0:
		return errors.New("the fault has no node; name at least one")
	case o.For < 0:
		return fmt.Errorf("a fault cannot last %v; give a positive time", o.For)
	}
	return o.validateAmount()
}

func (o FaultOptions) validateAmount() error {
	switch o.Kind {
	case Partition, Pause:
	case Loss:
		if inRange := o.Percent >= 0.001 && o.Percent <= 100; !inRange {
			return fmt.Errorf("%v%% is no loss; give a percentage from 0.001 to 100", o.Percent)
		}
	case Delay:
		if o.Latency < time.Microsecond || o.Latency > maxLatency {
			return fmt.Errorf("the latency is %v; give one from 1µs to %v, such as 100ms", o.Latency, maxLatency)
		}
		if o.Jitter < 0 || o.Jitter > o.Latency {
			return fmt.Errorf("the jitter is %v; give one from 0 to the latency, %v", o.Jitter, o.Latency)
		}
	case Rate:
		if o.BitsPerSecond < minRate || o.BitsPerSecond > maxRate {
			return fmt.Errorf("the bandwidth is %d bits a second; give one from 8kbit to 10gbit", o.BitsPerSecond)
		}
	default:
		return fmt.Errorf("%q is not a kind of fault; choose partition, loss, delay, rate or pause", o.Kind)
	}
	return nil
}

// AddFault injects a fault into running nodes of a cluster in containers, and returns once it is in force.
// It takes the place of an earlier fault of its kind on the same nodes. If a node fails to take it, none has it.
//
// A fault outlasts a stop and a start, except for a Pause. [Manager.Reset] clears all faults.
func (m *Manager) AddFault(ctx context.Context, name string, options FaultOptions) ([]Fault, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	desired := protocol.Fault{
		Kind: protocol.FaultKind(options.Kind), Nodes: options.Nodes, From: options.From, Percent: options.Percent,
		Latency: options.Latency, Jitter: options.Jitter, BitsPerSecond: options.BitsPerSecond,
	}
	return m.withFaults(ctx, name, func(cluster *lifecycle.Cluster) ([]protocol.Fault, error) {
		return cluster.AddFault(ctx, desired, options.For)
	})
}

// Faults lists a cluster's, in the order of their nodes.
func (m *Manager) Faults(ctx context.Context, name string) ([]Fault, error) {
	return m.withFaults(ctx, name, func(cluster *lifecycle.Cluster) ([]protocol.Fault, error) {
		return cluster.Faults(ctx)
	})
}

// ClearFaults ends the faults that name any of the nodes, or with no nodes, all faults, and returns them.
// It does not wait for the cluster to recover, which [Manager.Start] does.
func (m *Manager) ClearFaults(ctx context.Context, name string, nodes ...string) ([]Fault, error) {
	return m.withFaults(ctx, name, func(cluster *lifecycle.Cluster) ([]protocol.Fault, error) {
		return cluster.ClearFaults(ctx, nodes)
	})
}

func (m *Manager) withFaults(
	ctx context.Context, name string, work func(*lifecycle.Cluster) ([]protocol.Fault, error),
) ([]Fault, error) {
	var found []protocol.Fault
	err := m.with(ctx, call{name: name}, func(cluster *lifecycle.Cluster) (err error) {
		found, err = work(cluster)
		return err
	})
	if err != nil {
		return nil, err
	}
	return describeFaults(found), nil
}

func describeFaults(all []protocol.Fault) []Fault {
	described := []Fault{}
	for _, f := range all {
		described = append(described, Fault{
			Kind: FaultKind(f.Kind), Nodes: f.Nodes, From: f.From, Percent: f.Percent, BitsPerSecond: f.BitsPerSecond,
			Latency: metav1.Duration{Duration: f.Latency}, Jitter: metav1.Duration{Duration: f.Jitter},
			Until: f.Until, Effect: faults.Effect(f),
		})
	}
	return described
}
