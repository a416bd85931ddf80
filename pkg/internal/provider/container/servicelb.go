package container

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/netip"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// EnsureServiceLoadBalancer starts the proxy for the addresses that the cluster claimed when it was created.
// In a cluster that claimed none, the proxy's own label claims some.
func (c *clusterProvider) EnsureServiceLoadBalancer(ctx context.Context, token provider.ServiceAccountToken) error {
	old, err := c.withRole(ctx, serviceLBRole)
	if err != nil || (len(old) > 0 && old[0].running()) {
		return err
	}
	d, apiLB, err := c.defineProxy(ctx, c.Cluster+"-"+serviceLBRole, serviceLBRole, token)
	if err != nil {
		return err
	}
	pools := apiLB.labels[poolLabel]
	for _, each := range old {
		pools = cmp.Or(each.labels[poolLabel], pools)
	}
	// One that a killed run left may lack its files.
	if err := destroyAll(ctx, old); err != nil {
		return err
	}
	if pools != "" {
		return c.runServiceLB(ctx, d, pools)
	}
	return c.claimPoolAndRun(ctx, d, apiLB)
}

func (c *clusterProvider) runServiceLB(ctx context.Context, d definition, pools string) error {
	d.Labels[poolLabel] = pools
	d.Entrypoint = append([]string{node.AgentPath, "load-balance"}, strings.Fields(pools)...)
	return c.client.run(ctx, d)
}

// claimPoolAndRun looks again after making its claim, as a create does, since another run may have made the same.
func (c *clusterProvider) claimPoolAndRun(ctx context.Context, d definition, apiLB *machine) error {
	shared, err := inspectNetwork(ctx, c.Engine(), string(d.host.NetworkMode))
	if err != nil {
		return err
	}
	for range collisionTries {
		run := rand.Text()
		taken, err := c.client.takenAddresses(ctx, shared, run)
		if err != nil {
			return err
		}
		pool, err := pickPool(shared.subnet, taken, run)
		if err != nil {
			return err
		}
		d.Labels[runLabel] = run
		if err := c.runServiceLB(ctx, d, shared.poolsOf(pool, apiLB.ipv6Address.IsValid())); err != nil {
			return err
		}
		taken, err = c.client.takenAddresses(ctx, shared, run)
		if err != nil || !taken.hasAny(addressesIn(pool)) {
			return err
		}
		if _, err := c.client.removeLabelled(ctx, runLabel+"="+run); err != nil {
			return err
		}
	}
	return errCollision
}

// poolsOf returns the value of a poolLabel.
func (n sharedNetwork) poolsOf(pool netip.Prefix, withIPv6 bool) string {
	if !withIPv6 {
		return pool.String()
	}
	return pool.String() + " " + netip.PrefixFrom(n.ipv6For(pool.Addr()), 96+pool.Bits()).String()
}

// RemoveServiceLoadBalancer keeps the container until its addresses are released, so that a later run can finish that.
func (c *clusterProvider) RemoveServiceLoadBalancer(ctx context.Context, release func([]netip.Prefix) error) error {
	containers, err := c.containers(ctx)
	i := slices.IndexFunc(containers, func(m *machine) bool { return m.role == serviceLBRole })
	if err != nil || i < 0 {
		return err
	}
	var pools []netip.Prefix
	for _, text := range servedPools(containers) {
		pool, _ := netip.ParsePrefix(text) // We wrote it.
		pools = append(pools, pool)
	}
	if err := containers[i].Stop(ctx, true); err != nil {
		return err
	}
	if err := release(pools); err != nil {
		return err
	}
	return containers[i].Destroy(ctx)
}

// servedPools returns the ranges of a cluster's Service load balancer, if it has one.
func servedPools(containers []*machine) []string {
	var pools string
	for _, m := range containers {
		pools = cmp.Or(pools, m.labels[poolLabel])
	}
	if !slices.ContainsFunc(containers, func(m *machine) bool { return m.role == serviceLBRole }) {
		return nil
	}
	return strings.Fields(pools)
}
