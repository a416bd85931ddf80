// Package faults injects faults into a cluster's machines, lists them and clears them. It needs no API server.
package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// rollbackTimeout is for taking back an injection that has failed, or been interrupted.
const rollbackTimeout = 30 * time.Second

// Set is the faults that a cluster's machines had when they were read, and follows its own changes.
// Its zero value has none.
type Set struct {
	// Problem names the machines whose faults could not be read.
	Problem error

	provider provider.FaultProvider
	infra    provider.Infrastructure
	// byNode has each machine's copies.
	byNode map[string][]protocol.Fault
}

// Read returns an empty set for a provider that has no faults.
func Read(ctx context.Context, from provider.Provider, infra provider.Infrastructure) *Set {
	s := &Set{infra: infra, byNode: map[string][]protocol.Fault{}}
	s.provider, _ = from.(provider.FaultProvider)
	if s.provider == nil {
		return s
	}
	type reading struct {
		faults []protocol.Fault
		err    error
	}
	for i, r := range parallel.Map(infra.Machines, func(m provider.Machine) (r reading) {
		r.faults, r.err = s.provider.Faults(ctx, m)
		return r
	}) {
		name := infra.Machines[i].Name()
		s.byNode[name] = r.faults
		if r.err != nil {
			s.Problem = errors.Join(s.Problem, fmt.Errorf("reading the faults of %s: %w", name, r.err))
		}
	}
	return s
}

// Filter chooses among faults.
type Filter func(protocol.Fault) bool

// Any is the filter that chooses all faults.
func Any(protocol.Fault) bool { return true }

// Naming chooses the faults that name any of the nodes, on either side.
func Naming(nodes []string) Filter {
	return func(f protocol.Fault) bool {
		return slices.ContainsFunc(slices.Concat(f.Nodes, f.From), func(n string) bool { return slices.Contains(nodes, n) })
	}
}

// Pausing chooses the pauses of the nodes.
func Pausing(nodes []string) Filter {
	return func(f protocol.Fault) bool { return f.Kind == protocol.Pause && Naming(nodes)(f) }
}

// Disruptive chooses the faults under which a cluster cannot become usable.
func Disruptive(f protocol.Fault) bool {
	return f.Kind == protocol.Partition || f.Kind == protocol.Pause || f.Percent == 100
}

// List returns each chosen fault once, in the order of their nodes and kinds.
func (s *Set) List(chosen Filter) []protocol.Fault {
	byPath := map[string]protocol.Fault{}
	for _, f := range slices.Concat(slices.Collect(maps.Values(s.byNode))...) {
		if chosen(f) {
			f.Unreachable = nil
			byPath[f.Path()] = f
		}
	}
	return slices.SortedFunc(maps.Values(byPath), func(a, b protocol.Fault) int {
		return cmp.Or(slices.Compare(a.Nodes, b.Nodes), cmp.Compare(a.Kind, b.Kind), slices.Compare(a.From, b.From))
	})
}

// Involves reports whether a node has a part in any fault.
func (s *Set) Involves(node string) bool { return len(s.byNode[node]) > 0 }

// Disrupts reports whether a fault is aimed at a node so that it cannot be healthy, or keeps it from the API.
func (s *Set) Disrupts(node string) bool {
	return slices.ContainsFunc(s.byNode[node], func(f protocol.Fault) bool {
		lb := s.infra.LoadBalancer
		losesAPI := lb != nil && slices.Contains(f.Unreachable, lb.Addresses.V4)
		return Disruptive(f) && (slices.Contains(f.Nodes, node) || losesAPI)
	})
}

// Inject gives the nodes a fault, which lasts for a time unless that is 0. It returns the faults as List would.
// If any node fails, the fault is cleared on all.
func (s *Set) Inject(ctx context.Context, f protocol.Fault, lasting time.Duration) ([]protocol.Fault, error) {
	if err := s.check(f); err != nil {
		return nil, err
	}
	f.Nodes, f.From = sortedSet(f.Nodes), sortedSet(f.From)
	copies := s.copiesOf(f)
	if err := s.provider.EnableFaults(ctx, s.machinesIn(copies)); err != nil {
		return nil, err
	}
	// The time counts from here, since enabling may have compiled the agent.
	if lasting > 0 {
		f.Until = time.Now().Add(lasting)
		copies = s.copiesOf(f)
	}
	isNew := func(other protocol.Fault) bool {
		isSame := func(own protocol.Fault) bool { return own.Path() == other.Path() }
		return slices.ContainsFunc(copies[other.Nodes[0]], isSame)
	}
	err := s.put(ctx, copies)
	if err == nil {
		return s.List(isNew), nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
	defer cancel()
	if _, undoErr := s.Clear(ctx, isNew); undoErr != nil {
		err = fmt.Errorf("%w\nPart of the fault may be left; run 'kindlike fault clear %s'", err, f.Nodes[0])
	}
	return nil, err
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// check takes it that all names are those of machines.
func (s *Set) check(f protocol.Fault) error {
	for _, m := range s.infra.Machines {
		switch named := slices.Contains(f.Nodes, m.Name()); {
		case named && slices.Contains(f.From, m.Name()):
			return fmt.Errorf("%s is on both sides of the partition; name it on one", m.Name())
		case named && !m.Running:
			return fmt.Errorf("%s is not running; start it with 'kindlike start node %[1]s'", m.Name())
		}
	}
	if _, far := s.sides(f); f.Kind == protocol.Partition && len(far) == 0 {
		return errors.New("no node is left on the other side of the partition; name fewer nodes, or pause them")
	}
	return nil
}

// copiesOf returns what each machine must be given.
func (s *Set) copiesOf(f protocol.Fault) map[string][]protocol.Fault {
	if f.Kind == protocol.Partition {
		return s.copiesOfPartition(f)
	}
	copies := map[string][]protocol.Fault{}
	for _, name := range f.Nodes {
		own := f
		own.Nodes = []string{name}
		copies[name] = []protocol.Fault{own}
	}
	return copies
}

func (s *Set) machinesIn(copies map[string][]protocol.Fault) []provider.Machine {
	hasNone := func(m provider.Machine) bool { return len(copies[m.Name()]) == 0 }
	return slices.DeleteFunc(slices.Clone(s.infra.Machines), hasNone)
}

// put takes a write that has failed to have been made, so that a rollback covers it.
func (s *Set) put(ctx context.Context, copies map[string][]protocol.Fault) error {
	for name, faults := range copies {
		for _, f := range faults {
			s.byNode[name] = slices.DeleteFunc(s.byNode[name], func(old protocol.Fault) bool { return old.Path() == f.Path() })
			if !f.Cleared {
				s.byNode[name] = append(s.byNode[name], f)
			}
		}
	}
	return parallel.Each(s.machinesIn(copies), func(m provider.Machine) error {
		if err := s.provider.PutFaults(ctx, m, copies[m.Name()]); err != nil {
			return fmt.Errorf("on %s, %w", m.Name(), err)
		}
		return nil
	})
}

// Clear ends the chosen faults on all machines, and returns them as List would.
func (s *Set) Clear(ctx context.Context, chosen Filter) ([]protocol.Fault, error) {
	cleared := s.List(chosen)
	copies := map[string][]protocol.Fault{}
	for name, faults := range s.byNode {
		for _, f := range faults {
			if chosen(f) {
				f.Cleared = true
				copies[name] = append(copies[name], f)
			}
		}
	}
	return cleared, s.put(ctx, copies)
}
