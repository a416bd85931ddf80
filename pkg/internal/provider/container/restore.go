package container

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

const (
	// frontLabel has a frontRecord, on each node.
	frontLabel = "kindlike.front.v1"
	// restoredLabel marks a front container that took the place of a lost one.
	restoredLabel = "kindlike.restored"
)

// frontRecord is what was chosen for a front container, and would be lost with it.
type frontRecord struct {
	Address  netip.Addr `json:"address"`
	Pool     string     `json:"pool,omitempty"`
	HostPort int32      `json:"hostPort,omitempty"`
}

func frontRecordIn(labels map[string]string) (front frontRecord) {
	_ = json.Unmarshal([]byte(labels[frontLabel]), &front) // Most containers have none.
	return front
}

// recordFront gives a new node the labels that stand in for those of a lost front container.
func (p *Provider) recordFront(ctx context.Context, d definition) error {
	if role := d.Labels[roleLabel]; role != controlPlaneRole && role != workerRole {
		return nil
	}
	details, err := p.Engine.ContainerInspect(ctx, LoadBalancerName(d.Labels[clusterLabel]))
	if err != nil {
		return ignoreNotFound(err)
	}
	labels := details.Config.Labels
	front := frontRecord{Pool: labels[poolLabel]}
	front.Address, _ = netip.ParseAddr(labels[addressLabel])
	for _, binding := range details.HostConfig.PortBindings[apiPort] {
		port, _ := strconv.ParseUint(binding.HostPort, 10, 16) // It is empty if the engine picks one.
		front.HostPort = int32(port)
	}
	if registry := labels[usesRegistryLabel]; registry != "" {
		d.Labels[usesRegistryLabel] = registry
	}
	value, err := json.Marshal(front)
	d.Labels[frontLabel] = string(value)
	return err
}

// isUnfinishedFront is true of what a restore left that was cut off. It may lack its files.
func (c *Container) isUnfinishedFront() bool {
	neverRan := c.State == container.StateCreated || c.State == "initialized" || c.State == "configured"
	return c.labels[restoredLabel] != "" && neverRan
}

func ownNodes(containers []*Container) []*Container {
	return slices.DeleteFunc(slices.Clone(containers), func(c *Container) bool { return !c.isNode() || c.labels[addressLabel] == "" })
}

// lostFront finds out from the nodes what the front container was. Its Address is invalid if they do not know.
func (c *Cluster) lostFront(ctx context.Context, nodes []*Container) (front frontRecord, err error) {
	for _, each := range nodes {
		if recorded := frontRecordIn(each.labels); recorded.Address.IsValid() {
			front = recorded
		}
	}
	if len(nodes) == 0 {
		return front, nil
	}
	if !front.Address.IsValid() {
		// It is their name server.
		details, err := c.Provider.Engine.ContainerInspect(ctx, nodes[0].id)
		if err != nil {
			return front, ignoreNotFound(err)
		}
		front.Address = cmp.Or(parseAddresses(details.HostConfig.DNS...)...)
	}
	return front, nil
}

func (c *Cluster) lostEndpoint(ctx context.Context, containers []*Container) (provider.Endpoint, error) {
	nodes := ownNodes(containers)
	front, err := c.lostFront(ctx, nodes)
	if err != nil || !front.Address.IsValid() {
		return provider.Endpoint{}, err
	}
	lost := Container{name: LoadBalancerName(c.Cluster), Address: front.Address}
	if sibling := nodes[0].IPv6Address; sibling.IsValid() {
		lost.IPv6Address = sharedNetwork{ipv6Subnet: netip.PrefixFrom(sibling, 96)}.ipv6For(front.Address)
	}
	return lost.endpoint(), nil
}

// RestoreLoadBalancer makes the front container again.
func (c *Cluster) RestoreLoadBalancer(ctx context.Context, settings *config.Cluster, controlPlanes []node.Addresses, port int) error {
	settings = settings.WithDefaults()
	settings.Name = c.Cluster
	err := c.restoreFront(ctx, settings, controlPlanes, port)
	if engine.IsNameConflict(err) {
		// The engine may just have finished the request of a run that was killed.
		err = c.restoreFront(ctx, settings, controlPlanes, port)
	}
	if engine.IsNameConflict(err) {
		return fmt.Errorf("a container named %s is in the way of the cluster's own; remove or rename it", LoadBalancerName(c.Cluster))
	}
	if err != nil {
		return err
	}
	return c.StartRegistry(ctx)
}

func (c *Cluster) restoreFront(ctx context.Context, settings *config.Cluster, controlPlanes []node.Addresses, port int) error {
	containers, err := c.Provider.labelled(ctx, clusterLabel+"="+c.Cluster)
	if err != nil {
		return err
	}
	for _, each := range containers {
		switch {
		case each.isUnfinishedFront():
			if err := each.Destroy(ctx); err != nil {
				return err
			}
		case each.Role == LoadBalancerRole:
			return errors.Join(c.SetAPIBackends(ctx, controlPlanes, port), each.Start(ctx))
		}
	}
	d, oldPort, err := c.redefineFront(ctx, settings, containers, backendsList(ipv4Of(controlPlanes), port))
	if err != nil {
		return err
	}
	mapping := apiMapping(settings)
	chosen := mapping.HostPort != 0
	mapping.HostPort = cmp.Or(mapping.HostPort, oldPort)
	for try := 1; ; try++ {
		if err := d.publish(mapping); err != nil {
			return err
		}
		err := c.Provider.runFront(ctx, d)
		if !engine.Says(err, collisionWords...) {
			return err
		}
		if chosen || try == collisionTries {
			return fmt.Errorf("%w\nSomething else has taken its port, or its address %s; stop that, and try again", err, d.address)
		}
		mapping.HostPort = 0
	}
}

// redefineFront returns the definition of the lost front container, and the port that it published, or 0.
func (c *Cluster) redefineFront(
	ctx context.Context, settings *config.Cluster, containers []*Container, backends tarstream.File,
) (d definition, hostPort int32, err error) {
	on, nodes := c.Provider.Engine, ownNodes(containers)
	front, err := c.lostFront(ctx, nodes)
	if err != nil {
		return d, 0, err
	}
	if !front.Address.IsValid() {
		return d, 0, fmt.Errorf("no node of cluster %q knows the address of %s; delete the cluster and create it again",
			c.Cluster, LoadBalancerName(c.Cluster))
	}
	details, err := on.ContainerInspect(ctx, nodes[0].id)
	if err != nil {
		return d, 0, err
	}
	link, err := nodes[0].attachment(ctx, details)
	if err != nil {
		return d, 0, err
	}
	shared, err := inspectNetwork(ctx, on, link.network)
	if err != nil {
		return d, 0, err
	}
	image, err := c.obtain(ctx, nodes[0].image, &config.Cluster{})
	if err != nil {
		return d, 0, err
	}
	pool := ipv4Pool(front.Pool)
	if settings.LoadBalancer && !pool.IsValid() {
		if pool, err = c.lostPool(ctx, shared, containers, front.Address); err != nil {
			return d, 0, err
		}
	}
	info, err := on.Info(ctx)
	if err != nil {
		return d, 0, err
	}
	b := &batch{Request: provider.Request{Config: settings}, provider: c.Provider, id: rand.Text(), addressInside: link.inside}
	b.hostNames = c.Provider.hostNames(info, shared)
	// The balancer holds a new cluster's clients until there is an API server. This cluster is not new.
	served := tarstream.File{Path: backendsFile + ".served", Mode: 0o644}
	d, err = b.defineFront(shared, front.Address, pool, image, backends, served)
	d.Labels[restoredLabel] = "true"
	return d, front.HostPort, err
}

// lostPool is for nodes that have no record of it. The helper that serves the pool has it in its command.
func (c *Cluster) lostPool(ctx context.Context, shared sharedNetwork, containers []*Container, front netip.Addr) (netip.Prefix, error) {
	for _, each := range containers {
		if each.Role != balancerRole {
			continue
		}
		details, err := c.Provider.Engine.ContainerInspect(ctx, each.id)
		if err != nil {
			return netip.Prefix{}, err
		}
		_, pools, _ := strings.Cut(strings.Join(details.Config.Entrypoint, " "), " load-balance ")
		if pool := ipv4Pool(pools); pool.IsValid() {
			return pool, nil
		}
	}
	taken, err := c.Provider.takenAddresses(ctx, shared, rand.Text())
	if err != nil {
		return netip.Prefix{}, err
	}
	taken[front] = true
	return pickPool(shared.subnet, taken, c.Cluster)
}

// runFront leaves nothing if it fails.
func (p *Provider) runFront(ctx context.Context, d definition) error {
	made, err := p.create(ctx, d)
	if made == nil {
		return err
	}
	defer made.detach()
	if err == nil {
		err = made.start(ctx)
	}
	if err != nil {
		err = errors.Join(err, made.Destroy(context.WithoutCancel(ctx)))
	}
	return err
}
