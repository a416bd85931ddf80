package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// Observer observes one cluster, and changes nothing.
type Observer struct {
	Log *slog.Logger
	// ProbeTimeout is how long a server has to answer one request.
	ProbeTimeout time.Duration

	// Driver must be set once the record has shown which it is.
	Driver distro.Driver
	// PKI is set by the first call that needs it.
	PKI *distro.PKI
}

// ReadRecords returns a cluster as its machines and their records show it. It works on a stopped cluster too.
func (o *Observer) ReadRecords(ctx context.Context, name string, infra provider.Infrastructure) (*Cluster, error) {
	done := progress.WaitingOn(ctx, func() string { return "a node has not given the cluster's record yet" })
	defer done()
	readings := parallel.Map(infra.Machines, func(machine provider.Machine) reading { return read(ctx, machine) })
	c := &Cluster{Name: name, Infrastructure: infra}
	if err := c.pickRecord(readings); err != nil {
		return nil, err
	}
	for _, r := range readings {
		n := NewNode(r.machine, o.Log)
		if listed := c.Record.Find(n.Name()); listed != nil {
			n.Recorded = *listed
		} else {
			n.Recorded.Phase = r.phaseOfUnlisted(ctx)
		}
		// The record that cannot be read may be the only one that says the cluster was finished.
		if r.failed() && !c.Bootstrapped() {
			n.Recorded.Phase = Unknown
		}
		c.Nodes = append(c.Nodes, n)
	}
	for _, listed := range c.Record.Nodes {
		if c.Node(listed.Config.Name) == nil {
			c.Nodes = append(c.Nodes, goneNode(listed))
		}
	}
	slices.SortStableFunc(c.Nodes, func(a, b *Node) int { return cmp.Compare(a.Role, b.Role) })
	return c, context.Cause(ctx)
}

// reading is one machine's record, or why there is none.
type reading struct {
	machine provider.Machine
	record  record.Record
	problem error
}

func read(ctx context.Context, machine provider.Machine) reading {
	r := reading{machine: machine, problem: machine.Problem}
	if r.problem == nil {
		r.record, r.problem = record.Read(ctx, machine)
	}
	return r
}

// failed is false of a machine that is known to have no record.
func (r reading) failed() bool { return r.problem != nil && !errors.Is(r.problem, fs.ErrNotExist) }

func (c *Cluster) pickRecord(readings []reading) error {
	var records []record.Record
	for _, r := range readings {
		if r.machine.Problem == nil && format.IsTooNew(r.problem) {
			return r.problem
		}
		c.RecordsUnread = c.RecordsUnread || r.failed()
		records = append(records, r.record)
	}
	newest, conflicts := record.Pick(records)
	if i := slices.Index(conflicts, true); i >= 0 {
		return fmt.Errorf("node %s belongs to another cluster that is also named %q; leave it out of the config",
			readings[i].machine.Name(), c.Name)
	}
	c.Record = newest
	return nil
}

// NewNode returns the node of a machine that no record lists yet.
func NewNode(machine provider.Machine, log *slog.Logger) *Node {
	machine.Node = node.Logged(machine.Node, log)
	return &Node{Machine: machine, Recorded: record.Node{
		Config: config.Node{Name: machine.Name(), Role: machine.Role}, Phase: record.Joining,
		KubernetesName: machine.Name(), Hostname: machine.Hostname, Addresses: machine.Addresses,
	}}
}

func goneNode(listed record.Node) *Node {
	return &Node{Gone: true, Recorded: listed, Machine: provider.Machine{
		Node: node.Absent(listed.Config.Name), Role: listed.Config.Role, Addresses: listed.Addresses, State: "missing",
	}}
}

// phaseOfUnlisted relies on a node getting its record before any of Kubernetes.
func (r reading) phaseOfUnlisted(ctx context.Context) record.Phase {
	if self := r.record.Find(r.machine.Name()); self != nil && self.Phase != record.Member {
		return self.Phase
	}
	if errors.Is(r.problem, fs.ErrNotExist) {
		// This is the first file that kind gives a node.
		if _, err := r.machine.ReadFile(ctx, "/kind/kubeadm.conf"); errors.Is(err, fs.ErrNotExist) {
			return record.Joining
		}
	}
	return Unknown
}
