package ssh

import (
	"context"
	"fmt"
	"net/netip"

	"golang.org/x/sync/errgroup"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// batch is the setting up of an order's hosts.
type batch struct {
	provider.Request
	provider.Locker
	resolved provider.Resolved
	cluster  *Cluster
	installs []*install
}

func (c *Cluster) newBatch(request provider.Request, resolved provider.Resolved) *batch {
	b := &batch{Request: request, Locker: c, resolved: resolved, cluster: c}
	for _, i := range request.New {
		m := c.named(request.Config.Nodes[i].Name)
		b.installs = append(b.installs, &install{
			member: m, config: request.Config, requirements: request.Requirements, payload: c.bundles[m.setup.facts.arch()], containerdConfig: resolved.Nodes[m.name].ContainerdConfig,
		})
	}
	return b
}

func (b *batch) Resolved() provider.Resolved { return b.resolved }

func (b *batch) Provision(
	ctx context.Context, network node.Network, _ func(error),
) (machines []provider.Machine, endpoint provider.Endpoint, err error) {
	for _, in := range b.installs {
		if err := checkOutside(network.Subnets(), in.setup.addresses); err != nil {
			return nil, endpoint, fmt.Errorf("host %s: %w", in.Host, err)
		}
	}
	err = b.cluster.Report.Measured("Uploading", func(meter *progress.Meter) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(parallel.Limit)
		for _, in := range b.installs {
			group.Go(func() error {
				if err := in.claimAndUpload(ctx, meter); err != nil {
					return fmt.Errorf("on host %s: %w", in.Host, node.WithoutCommand(err))
				}
				return nil
			})
		}
		return group.Wait()
	})
	if err != nil {
		return nil, endpoint, err
	}
	backends := backendsList(b.controlPlanes(), b.Requirements.APIPort)
	for _, in := range b.installs {
		machine := in.machine()
		machine.AwaitBoot = func(ctx context.Context) error { return in.start(ctx, backends) }
		machines = append(machines, machine)
	}
	return machines, endpointOf(b.Config), nil
}

// checkOutside is for the hosts whose routes could not be checked, because they were about to be reset.
func checkOutside(subnets []netip.Prefix, addresses node.Addresses) error {
	for _, subnet := range subnets {
		if address := addresses.For(subnet); subnet.Contains(address) {
			return fmt.Errorf("its address %s is in the cluster's subnet %s; choose another podSubnet or serviceSubnet", address, subnet)
		}
	}
	return nil
}

// controlPlanes are those that a new host's balancer starts with.
func (b *batch) controlPlanes() (addresses []node.Addresses) {
	for _, machine := range b.Infrastructure.Machines {
		if machine.Role == config.ControlPlane {
			addresses = append(addresses, machine.Addresses)
		}
	}
	for _, in := range b.installs {
		if !b.Joining && in.role == config.ControlPlane {
			addresses = append(addresses, in.setup.addresses)
		}
	}
	return addresses
}

// Remove resets the hosts that this batch has changed.
func (b *batch) Remove(ctx context.Context) error {
	var changed []*member
	for _, in := range b.installs {
		if in.begun {
			// It stays in the inventory if it cannot be reached now.
			in.wanted = false
			changed = append(changed, in.member)
		}
	}
	return onEach(changed, func(m *member) error { return m.reset(ctx, false) })
}

func (*batch) Close() {}

func (in *install) claimHost(ctx context.Context) error {
	in.begun = true
	return in.writeClaim(ctx, &claim{
		FormatVersion: claimFormat, Cluster: in.cluster.Cluster, Node: in.name, Role: in.setup.wanted.Role, Addresses: in.setup.addresses,
		Service: in.units()[0], Scripts: in.requirements.Scripts, AgentRevision: agentRevision,
	})
}
