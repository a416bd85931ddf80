package container

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// errCollision means that something else took an address or a port between our choosing and using it.
var errCollision = errors.New("another container took an address or a port that was chosen for this cluster")

const collisionTries = 8

// collisionWords are how engines say so.
var collisionWords = []string{"address already in use", "ports are not available", "is already allocated"}

// batch implements [provider.Batch].
type batch struct {
	provider.Request
	provider.Locker
	cluster  *clusterProvider
	resolved provider.Resolved
	// id is the value of its containers' runLabel.
	id     string
	shared sharedNetwork
	// addressInside is set once the engine has refused to assign fixed addresses on this network.
	addressInside    bool
	bindDeviceMapper bool
	env              environment
	// boosted is set if control planes boot with more than the default CPU weight.
	boosted bool
	// nameServers are the nodes', and hostNames is what the API load balancer answers for the engine's host.
	nameServers, hostNames []string

	// apiLB is made only for a new cluster.
	apiLB *starting
	nodes []*starting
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
		made := s.describe()
		made.KindImage = b.resolved.Nodes[s.name].KindImage
		// The entrypoint of one of kind's images acts on the files that it finds.
		made.WritableAtOnce = !made.KindImage
		made.AwaitBoot = s.awaitBoot
		made.Running = true
		made.Updater = updater{s.machine, b.cluster}
		if upgrade, isOlder := b.cluster.upgrades[s.name]; isOlder {
			made.WritableAtOnce = false
			made.AwaitBoot = func(ctx context.Context) error { return s.awaitBootAndUpgrade(ctx, upgrade) }
		}
		machines = append(machines, made)
	}
	if b.apiLB == nil {
		return machines, b.Infrastructure.Endpoint, nil
	}
	// It must be there for the first pull, which may be that of the control plane's own images.
	if b.Config.ImageCache {
		err = b.cluster.EnsureImageCache(ctx, b.Config)
	}
	return machines, b.cluster.endpoint(b.apiLB.addresses()), err
}

// configure finds out what the containers need from the engine, the network and the cluster's other nodes.
func (b *batch) configure(ctx context.Context) error {
	client := b.cluster.client
	info, err := client.Info(ctx)
	if err != nil {
		return err
	}
	b.bindDeviceMapper = needsDeviceMapper(info)
	// Not every Podman can change the weight back.
	b.boosted = !b.Config.NoTuning && info.CPUShares && !client.IsPodman(ctx)
	networkName := client.networkName()
	var inherited nodefiles.Variables
	if siblings := b.Infrastructure.Machines; len(siblings) > 0 {
		details, err := client.ContainerInspect(ctx, siblings[0].Name())
		if err != nil {
			return err
		}
		networkName = networkOf(details)
		b.nameServers = details.HostConfig.DNS
		inherited, err = environmentOf(ctx, siblings[0], details.Config.Env)
		if err != nil {
			return err
		}
	}
	b.shared, err = client.ensureNetwork(ctx, networkName)
	if err != nil {
		return err
	}
	b.env = b.nodeEnvironment(inherited)
	b.hostNames = client.hostNames(info, b.shared)
	// Only now is it known whether there is a proxy's password to write.
	for _, i := range b.New {
		if err := nodefiles.CheckMounts(b.Config, i, b.env.files(b.Config.Nodes[i])); err != nil {
			return err
		}
	}
	return b.shared.suits(b.Request)
}

func (b *batch) start(ctx context.Context) error {
	if err := b.configure(ctx); err != nil {
		return err
	}
	// A cluster that is made again gets the same addresses, unless they collide.
	for try, seed := 1, b.Config.Name; ; try++ {
		err := b.tryStart(ctx, seed)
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

func (b *batch) tryStart(ctx context.Context, seed string) error {
	taken, err := b.cluster.client.takenAddresses(ctx, b.shared, b.id)
	if err != nil {
		return err
	}
	isNew := !b.Infrastructure.Exists()
	count := len(b.New)
	if isNew {
		count++
	}
	addresses, err := pickAddresses(b.shared.subnet, taken, count, seed)
	var pool netip.Prefix
	if err == nil && isNew && b.Config.LoadBalancer {
		taken.add(addresses...)
		pool, err = pickPool(b.shared.subnet, taken, seed)
	}
	if err == nil && isNew {
		err = b.createAPILB(ctx, addresses[0], addresses[1:], pool)
	}
	if err != nil {
		return err
	}
	if err := b.createNodes(ctx, addresses[count-len(b.New):]); err != nil {
		return err
	}
	// Each run looks after making its claims, so of two that overlap, at least one sees the other.
	taken, err = b.cluster.client.takenAddresses(ctx, b.shared, b.id)
	if err != nil {
		return err
	}
	if taken.hasAny(addresses) || taken.hasAny(addressesIn(pool)) {
		return errCollision
	}
	// The containers mostly fail for one reason, so the first error is enough.
	return cmp.Or(parallel.Map(b.all(), func(s *starting) error { return s.start(ctx) })...)
}

func (b *batch) createAPILB(ctx context.Context, address netip.Addr, nodes []netip.Addr, pool netip.Prefix) error {
	var image nodeimage.Image
	var controlPlanes []node.Addresses
	for i, name := range b.cluster.imageNames(b.Request) {
		if b.Config.Nodes[b.New[i]].Role == config.ControlPlane {
			image = b.cluster.images[name]
			controlPlanes = append(controlPlanes, node.Addresses{V4: nodes[i]})
		}
	}
	d := b.defineAPILB(address, pool, image)
	d.files = append(d.files, backendsList(controlPlanes, b.Requirements.APIPort))
	d.ports = []config.PortMapping{apiMapping(b.Config)}
	b.nameServers = []string{address.String()}
	var err error
	b.apiLB, err = b.cluster.client.create(ctx, d)
	// kind does not take our lock.
	if engine.IsNameConflict(err) {
		return provider.ErrExists
	}
	return err
}

func (b *batch) createNodes(ctx context.Context, addresses []netip.Addr) error {
	labels, err := b.cluster.apiLBLabels(ctx)
	if err != nil {
		return err
	}
	images := b.cluster.imageNames(b.Request)
	b.nodes = make([]*starting, len(b.New))
	return cmp.Or(parallel.Map(b.New, func(index int) (err error) {
		i := slices.Index(b.New, index)
		d := b.defineNode(b.Config.Nodes[index], b.cluster.images[images[i]], addresses[i])
		maps.Copy(d.Labels, labels)
		b.nodes[i], err = b.cluster.client.create(ctx, d)
		if engine.IsNameConflict(err) {
			return fmt.Errorf("a container named %s already exists; "+
				"remove it, or give the cluster or the node another name", d.name)
		}
		return err
	})...)
}

func (b *batch) all() []*starting {
	return slices.DeleteFunc(append([]*starting{b.apiLB}, b.nodes...), func(s *starting) bool { return s == nil })
}

func (b *batch) Close() {
	b.detach()
	if b.boosted {
		// The cluster works with either weight, and the next batch tries again.
		_ = b.cluster.client.resetCPUWeights(context.Background(), b.Config.Name)
	}
}

func (b *batch) detach() {
	for _, s := range b.all() {
		s.detach()
	}
}

func (b *batch) Remove(ctx context.Context) error {
	b.detach()
	_, err := b.cluster.client.removeLabelled(ctx, runLabel+"="+b.id)
	return err
}
