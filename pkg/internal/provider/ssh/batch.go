package ssh

import (
	"context"
	"fmt"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// batch is the provisioning of a request's hosts.
type batch struct {
	provider.Request
	provider.Locker
	resolved provider.Resolved
	cluster  *cluster
	installs []*install
}

// Prepare checks the hosts, and gets the bundle for each of their architectures.
func (c *cluster) Prepare(ctx context.Context, request provider.Request) (provider.Batch, error) {
	if err := c.prepareHosts(ctx, request); err != nil {
		return nil, err
	}
	b := &batch{Request: request, Locker: c, cluster: c}
	software := c.bundleRequest(request)
	for _, i := range request.New {
		m := c.named(request.Config.Nodes[i].Name)
		software.Arch = m.arch
		files, err := c.uploadFor(ctx, software)
		if err != nil {
			return nil, err
		}
		// Whichever source and version the first architecture led to, the others must have too.
		software.Source, software.KubernetesVersion = files.Source, files.KubernetesVersion
		b.installs = append(b.installs, &install{member: m, Request: request, upload: files})
	}
	var err error
	b.resolved, err = c.resolve(request, func(m *member) provider.ResolvedImage {
		files := c.uploads[m.arch]
		return provider.ResolvedImage{Version: files.Version, Images: files.Images, Source: files.Source, Arch: files.Arch}
	})
	if err != nil {
		return nil, err
	}
	for _, in := range b.installs {
		in.containerdConfig = b.resolved.Nodes[in.name].ContainerdConfig
	}
	return b, nil
}

func (b *batch) Resolved() provider.Resolved { return b.resolved }

func (b *batch) Provision(
	ctx context.Context, network node.Network, _ func(error),
) (machines []provider.Machine, endpoint provider.Endpoint, err error) {
	for _, in := range b.installs {
		// The preflight could not check the routes of a host that was about to be reset.
		for _, subnet := range network.Subnets() {
			if address := in.setup.addresses.For(subnet); subnet.Contains(address) {
				return nil, endpoint, fmt.Errorf("host %s: its address %s is in the cluster's subnet %s; "+
					"choose another podSubnet or serviceSubnet", in, address, subnet)
			}
		}
	}
	err = b.cluster.Report.Measured("Uploading", func(meter *progress.Meter) error {
		return parallel.UntilError(ctx, b.installs, func(ctx context.Context, in *install) error {
			if err := in.claimAndUpload(ctx, meter); err != nil {
				return fmt.Errorf("on host %s: %w", in, node.WithoutCommand(err))
			}
			return nil
		})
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

// controlPlanes are those that a new host's API load balancer starts with.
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
	return parallel.Each(b.installs, func(in *install) error {
		if !in.begun {
			return nil
		}
		// The host then stays in the inventory if it cannot be reached now.
		in.desired = false
		return in.reset(ctx, false)
	})
}

func (*batch) Close() {}
