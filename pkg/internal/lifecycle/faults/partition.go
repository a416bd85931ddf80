package faults

import (
	"context"
	"net/netip"
	"slices"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// IsPartition chooses the partitions.
func IsPartition(f protocol.Fault) bool { return f.Kind == protocol.Partition }

// sides returns the machines that a partition names, and those that it cuts them off from.
func (s *Set) sides(f protocol.Fault) (near, far []provider.Machine) {
	for _, m := range s.infra.Machines {
		if slices.Contains(f.Nodes, m.Name()) {
			near = append(near, m)
		} else if len(f.From) == 0 || slices.Contains(f.From, m.Name()) {
			far = append(far, m)
		}
	}
	return near, far
}

// copiesOfPartition has each side drop what it sends to the other.
//
// Nodes reach the API through its load balancer, which would lead around the partition. A side therefore loses that
// if it is cut off from every control plane, or if the whole cluster is split and it is the side without the majority.
func (s *Set) copiesOfPartition(f protocol.Fault) map[string][]protocol.Fault {
	near, far := s.sides(f)
	all := countControlPlanes(s.infra.Machines)
	nearLosesAPI, farLosesAPI := countControlPlanes(far) == all, countControlPlanes(near) == all
	if len(f.From) == 0 {
		farLosesAPI = 2*countControlPlanes(near) > all
		nearLosesAPI = !farLosesAPI
	}
	copies := map[string][]protocol.Fault{}
	cut := func(side, from []provider.Machine, losesAPI bool) {
		if lb := s.infra.LoadBalancer; losesAPI && lb != nil {
			from = append(slices.Clone(from), *lb)
		}
		f.Unreachable = addressesOf(from)
		for _, m := range side {
			copies[m.Name()] = []protocol.Fault{f}
		}
	}
	cut(near, far, nearLosesAPI)
	cut(far, near, farLosesAPI)
	return copies
}

func countControlPlanes(machines []provider.Machine) (count int) {
	for _, m := range machines {
		if m.Role == config.ControlPlane {
			count++
		}
	}
	return count
}

func addressesOf(machines []provider.Machine) (addresses []netip.Addr) {
	for _, m := range machines {
		addresses = append(append(addresses, m.Addresses.V4, m.Addresses.V6), m.PassingAddresses...)
	}
	return slices.DeleteFunc(addresses, func(address netip.Addr) bool { return !address.IsValid() })
}

// UpdatePartitions is for a cluster that has gained, lost or started nodes. A new node is one of the rest.
func (s *Set) UpdatePartitions(ctx context.Context) error {
	copies := map[string][]protocol.Fault{}
	for _, f := range s.List(IsPartition) {
		for name, own := range s.copiesOfPartition(f) {
			copies[name] = append(copies[name], own...)
		}
	}
	if len(copies) == 0 {
		return nil
	}
	if err := s.provider.EnableFaults(ctx, s.machinesIn(copies)); err != nil {
		return err
	}
	return s.put(ctx, copies)
}
