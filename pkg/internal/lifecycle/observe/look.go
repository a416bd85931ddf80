package observe

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Observer looks at one cluster, and changes nothing.
type Observer struct {
	Cluster  string
	Provider provider.Provider
	Log      *slog.Logger
	// ProbeTimeout is how long a server has to answer one question.
	ProbeTimeout time.Duration

	// Driver must be set once a look has shown which it is.
	Driver distro.Driver
	// Credentials is set by the first call that needs it.
	Credentials distro.Credentials
}

// Discover finds the machines and reads their records. It works on a stopped cluster too.
func (o *Observer) Discover(ctx context.Context) (*Cluster, error) {
	infra, err := o.Provider.Discover(ctx)
	if err != nil {
		return nil, err
	}
	done := progress.WaitingOn(ctx, func() string { return "a node has not given the cluster's record yet" })
	defer done()
	c := &Cluster{Name: o.Cluster, Infrastructure: infra}
	records, problems := make([]record.Record, len(infra.Machines)), make([]error, len(infra.Machines))
	inParallel(infra.Machines, func(i int, machine provider.Machine) {
		if problems[i] = machine.Problem; problems[i] == nil {
			records[i], problems[i] = record.Read(ctx, machine)
		}
	})
	for i, own := range records {
		if _, tooNew := errors.AsType[*record.TooNewError](problems[i]); tooNew {
			return nil, problems[i]
		}
		if own.ID != c.Record.ID && own.Generation > 1 && c.Record.Generation > 1 {
			return nil, fmt.Errorf("node %s belongs to another cluster that is also named %q; leave it out of the config", infra.Machines[i].Name(), o.Cluster)
		}
		c.RecordsUnread = c.RecordsUnread || (problems[i] != nil && !errors.Is(problems[i], fs.ErrNotExist))
		if own.Generation > c.Record.Generation {
			c.Record = own
		}
	}
	for i, machine := range infra.Machines {
		n := o.NewNode(machine)
		if listed := c.Record.Find(n.Name()); listed != nil {
			n.Recorded = *listed
		} else {
			n.Recorded.Phase = phaseOfUnlisted(ctx, machine, records[i], problems[i])
		}
		// The record that cannot be read may be the only one that says the cluster was finished.
		if problems[i] != nil && !errors.Is(problems[i], fs.ErrNotExist) && !c.Bootstrapped() {
			n.Recorded.Phase = Unknown
		}
		c.Nodes = append(c.Nodes, n)
	}
	for _, listed := range c.Record.Nodes {
		if c.Node(listed.Config.Name) == nil {
			gone := provider.Machine{Node: node.Absent(listed.Config.Name), Role: listed.Config.Role, Addresses: listed.Addresses, State: "missing"}
			c.Nodes = append(c.Nodes, &Node{Machine: gone, Gone: true, Recorded: listed})
		}
	}
	slices.SortStableFunc(c.Nodes, func(a, b *Node) int { return strings.Compare(string(a.Role), string(b.Role)) })
	return c, context.Cause(ctx)
}

// NewNode returns the node of a machine that no record lists yet.
func (o *Observer) NewNode(machine provider.Machine) *Node {
	machine.Node = node.Logged(machine.Node, o.Log)
	return &Node{Machine: machine, Recorded: record.Node{
		Config: config.Node{Name: machine.Name(), Role: machine.Role}, Phase: record.Joining, KubernetesName: machine.Name(),
		Hostname: machine.Hostname, Addresses: machine.Addresses,
	}}
}

// phaseOfUnlisted relies on a node getting its record before any of Kubernetes.
func phaseOfUnlisted(ctx context.Context, machine provider.Machine, own record.Record, problem error) record.Phase {
	if self := own.Find(machine.Name()); self != nil && self.Phase != record.Member {
		return self.Phase
	}
	if errors.Is(problem, fs.ErrNotExist) {
		// This is the first file that kind gives a node.
		if _, err := machine.ReadFile(ctx, "/kind/kubeadm.conf"); errors.Is(err, fs.ErrNotExist) {
			return record.Joining
		}
	}
	return Unknown
}

func inParallel[T any](items []T, do func(int, T)) {
	var calls errgroup.Group
	calls.SetLimit(steps.DefaultLimit)
	for i, item := range items {
		calls.Go(func() error { do(i, item); return nil })
	}
	_ = calls.Wait()
}
