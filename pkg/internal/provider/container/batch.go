package container

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// nodeSpec is one container to make.
type nodeSpec struct {
	config.Node
	image nodeimage.Image
	// files are put in before it starts.
	files []tarstream.File
}

// errCollision means that something else took an address or a port between our choosing and using it.
var errCollision = errors.New("another container took an address or a port that was chosen for this cluster")

const collisionTries = 8

// collisionWords are how engines say so.
var collisionWords = []string{"address already in use", "ports are not available", "is already allocated"}

// batch is the making of an order's containers.
type batch struct {
	provider.Request
	provider.Locker
	resolved provider.Resolved
	provider *Provider
	specs    []nodeSpec
	id       string
	// addressInside is set once the engine has refused to assign fixed addresses on this network.
	addressInside    bool
	bindDeviceMapper bool
	env              environment
	// boosted is set if control planes boot with more than the default CPU weight.
	boosted bool
	// nameServers are the nodes', and hostNames is what the front container answers for the engine's host.
	nameServers, hostNames []string

	// front is made only for a new cluster.
	front *starting
	nodes []*starting
}

func (c *Cluster) newBatch(request provider.Request, resolved provider.Resolved) *batch {
	b := &batch{Request: request, Locker: c, resolved: resolved, provider: c.Provider, id: rand.Text()}
	for i, name := range c.imageNames(request) {
		spec := nodeSpec{Node: request.Config.Nodes[request.New[i]], image: c.images[name]}
		spec.files = slices.Clone(c.registryFiles)
		if containerdconfig.HasPatches(request.Config) {
			spec.files = append(spec.files, tarstream.File{Path: containerdconfig.Path, Mode: 0o600, Data: resolved.Nodes[spec.Name].ContainerdConfig})
		}
		b.specs = append(b.specs, spec)
	}
	return b
}

func (b *batch) Resolved() provider.Resolved { return b.resolved }

func (b *batch) Provision(
	ctx context.Context, network node.Network, stopped func(error),
) (machines []provider.Machine, endpoint provider.Endpoint, err error) {
	b.Network = network
	if err := b.start(ctx); err != nil {
		return nil, endpoint, err
	}
	for _, s := range b.all() {
		go func() {
			if err := s.awaitStop(); err != nil {
				stopped(err)
			}
		}()
	}
	for _, s := range b.nodes {
		machine := s.machine()
		machine.KindImage = b.resolved.Nodes[s.name].KindImage
		// The entrypoint of one of kind's images acts on the files that it finds.
		machine.WritableAtOnce = !machine.KindImage
		machine.AwaitBoot, machine.Running = s.AwaitBoot, true
		machines = append(machines, machine)
	}
	if b.front == nil {
		return machines, b.Infrastructure.Endpoint, nil
	}
	return machines, b.front.endpoint(), nil
}

func (b *batch) start(ctx context.Context) error {
	info, err := b.provider.Engine.Info(ctx)
	if err != nil {
		return err
	}
	b.bindDeviceMapper = needsDeviceMapper(info)
	// Not every Podman can change the weight back.
	b.boosted = !b.Config.NoTuning && info.CPUShares && !b.provider.Engine.IsPodman(ctx)
	networkName, inherited := b.provider.NetworkName(), nodefiles.Variables(nil)
	if len(b.Infrastructure.Machines) > 0 {
		sibling, err := b.provider.Engine.ContainerInspect(ctx, b.Infrastructure.Machines[0].Name())
		if err != nil {
			return err
		}
		networkName, b.nameServers = networkOf(sibling), sibling.HostConfig.DNS
		if inherited, err = environmentOf(ctx, b.Infrastructure.Machines[0], sibling.Config.Env); err != nil {
			return err
		}
	}
	shared, err := b.provider.ensureNetwork(ctx, networkName)
	if err != nil {
		return err
	}
	if err := shared.suits(b.Request); err != nil {
		return err
	}
	b.env, b.hostNames = b.nodeEnvironment(shared, inherited), b.provider.hostNames(info, shared)
	// Only now is it known whether there is a proxy's password to write.
	for i, spec := range b.specs {
		if err := nodefiles.CheckMounts(b.Config, b.New[i], b.env.files(spec.Node)); err != nil {
			return err
		}
	}
	// A cluster that is made again gets the same addresses, unless they collide.
	for try, seed := 1, b.Config.Name; ; try++ {
		err := b.tryStart(ctx, shared, seed)
		switch {
		case !b.addressInside && engine.Says(err, "user configured subnets"):
			b.addressInside = true
		case try < collisionTries && (errors.Is(err, errCollision) || engine.Says(err, collisionWords...)):
			seed = rand.Text()
		default:
			return engine.ExplainPrivileged(err)
		}
		if err := b.Remove(ctx); err != nil {
			return err
		}
	}
}

func (b *batch) tryStart(ctx context.Context, shared sharedNetwork, seed string) error {
	taken, err := b.provider.takenAddresses(ctx, shared, b.id)
	if err != nil {
		return err
	}
	count := len(b.specs)
	if !b.Infrastructure.Exists() {
		count++
	}
	addresses, err := pickAddresses(shared.subnet, taken, count, seed)
	if err != nil {
		return err
	}
	var pool netip.Prefix
	if b.Config.LoadBalancer && !b.Infrastructure.Exists() {
		for _, address := range addresses {
			taken[address] = true
		}
		if pool, err = pickPool(shared.subnet, taken, seed); err != nil {
			return err
		}
	}
	if err := b.createContainers(ctx, shared, addresses, pool); err != nil {
		return err
	}
	// Each run looks after making its claims, so of two that overlap, at least one sees the other.
	if taken, err = b.provider.takenAddresses(ctx, shared, b.id); err != nil {
		return err
	}
	if slices.ContainsFunc(append(addressesIn(pool), addresses...), func(a netip.Addr) bool { return taken[a] }) {
		return errCollision
	}
	return forEach(b.all(), func(s *starting) error { return s.start(ctx) })
}

// createContainers takes the first address for the front, if the cluster is new.
func (b *batch) createContainers(ctx context.Context, shared sharedNetwork, addresses []netip.Addr, pool netip.Prefix) error {
	if !b.Infrastructure.Exists() {
		front, err := b.frontContainer(shared, addresses[0], addresses[1:], pool)
		if err != nil {
			return err
		}
		// kind does not take our lock.
		if b.front, err = b.provider.create(ctx, front); engine.IsNameConflict(err) {
			return provider.ErrExists
		} else if err != nil {
			return err
		}
		b.nameServers, addresses = []string{addresses[0].String()}, addresses[1:]
	}
	b.nodes = make([]*starting, len(b.specs))
	var creations errgroup.Group
	for i, spec := range b.specs {
		creations.Go(func() error {
			d, err := b.nodeContainer(spec, shared, addresses[i])
			if err != nil {
				return err
			}
			if b.nodes[i], err = b.provider.create(ctx, d); engine.IsNameConflict(err) {
				return fmt.Errorf("a container named %s already exists; remove it, or give the cluster or the node another name", spec.Name)
			}
			return err
		})
	}
	return creations.Wait()
}

func (b *batch) all() []*starting {
	return slices.DeleteFunc(append([]*starting{b.front}, b.nodes...), func(s *starting) bool { return s == nil })
}

func (b *batch) Close() {
	b.detach()
	if b.boosted {
		// The cluster works with either weight, and the next batch tries again.
		_ = b.provider.ResetCPUWeights(context.Background(), b.Config.Name)
	}
}

func (b *batch) detach() {
	for _, s := range b.all() {
		s.detach()
	}
}

func (b *batch) Remove(ctx context.Context) error {
	b.detach()
	_, err := b.provider.removeLabelled(ctx, runLabel+"="+b.id)
	return err
}
