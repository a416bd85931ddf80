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
	"strings"

	"github.com/docker/docker/api/types/container"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

const (
	// apiLBLabel has an apiLBRecord, on each node.
	apiLBLabel = "kindlike.front.v1"
	// restoredLabel marks an API load balancer that took the place of a lost one.
	restoredLabel = "kindlike.restored"
)

// apiLBRecord is what was chosen for an API load balancer, and would be lost with it.
type apiLBRecord struct {
	Address  netip.Addr `json:"address"`
	Pool     string     `json:"pool,omitempty"`
	HostPort int32      `json:"hostPort,omitempty"`
}

func apiLBRecordIn(labels map[string]string) (record apiLBRecord) {
	_ = json.Unmarshal([]byte(labels[apiLBLabel]), &record) // Most containers have none.
	return record
}

// apiLBLabels returns the labels by which a new node stands in for an API load balancer that gets lost.
func (c *clusterProvider) apiLBLabels(ctx context.Context) (map[string]string, error) {
	details, err := c.client.ContainerInspect(ctx, apiLBName(c.Cluster))
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	own := details.Config.Labels
	record := apiLBRecord{Address: parseAddress(own[addressLabel]), Pool: own[poolLabel]}
	for _, binding := range details.HostConfig.PortBindings[apiPort] {
		_, _ = fmt.Sscan(binding.HostPort, &record.HostPort) // It is empty if the engine picks one.
	}
	value, err := json.Marshal(record)
	labels := map[string]string{apiLBLabel: string(value)}
	if registry := own[usesRegistryLabel]; registry != "" {
		labels[usesRegistryLabel] = registry
	}
	return labels, err
}

// isUnfinishedAPILB is true of what a restore left that was cut off. It may lack its files.
func (m *machine) isUnfinishedAPILB() bool {
	neverRan := m.state == container.StateCreated || m.state == "initialized" || m.state == "configured"
	return m.labels[restoredLabel] != "" && neverRan
}

// ownNodes leaves out the nodes that kind made.
func ownNodes(containers []*machine) []*machine {
	isOther := func(m *machine) bool { return !m.isNode() || m.labels[addressLabel] == "" }
	return slices.DeleteFunc(slices.Clone(containers), isOther)
}

// lostAPILB finds out from the nodes what the API load balancer was. The address is invalid if they do not know.
func lostAPILB(ctx context.Context, nodes []*machine) (record apiLBRecord, err error) {
	for _, each := range nodes {
		if recorded := apiLBRecordIn(each.labels); recorded.Address.IsValid() {
			record = recorded
		}
	}
	if len(nodes) > 0 && !record.Address.IsValid() {
		// It is their name server.
		details, err := nodes[0].inspect(ctx)
		if err != nil {
			return record, ignoreNotFound(err)
		}
		record.Address = cmp.Or(parseAddresses(details.HostConfig.DNS...)...)
	}
	return record, nil
}

func (c *clusterProvider) lostEndpoint(ctx context.Context, containers []*machine) (provider.Endpoint, error) {
	nodes := ownNodes(containers)
	record, err := lostAPILB(ctx, nodes)
	if err != nil || !record.Address.IsValid() {
		return provider.Endpoint{}, err
	}
	lost := node.Addresses{V4: record.Address}
	if sibling := nodes[0].ipv6Address; sibling.IsValid() {
		lost.V6 = sharedNetwork{ipv6Subnet: netip.PrefixFrom(sibling, 96)}.ipv6For(record.Address)
	}
	return c.endpoint(lost), nil
}

// restore makes a lost API load balancer again.
func (c *clusterProvider) restore(ctx context.Context, cfg *config.Cluster, apis []node.Addresses, port int) error {
	cfg = cfg.WithDefaults()
	cfg.Name = c.Cluster
	err := c.tryRestore(ctx, cfg, apis, port)
	if engine.IsNameConflict(err) {
		// The engine may just have finished the request of a run that was killed.
		err = c.tryRestore(ctx, cfg, apis, port)
	}
	if engine.IsNameConflict(err) {
		return errInTheWay(apiLBName(c.Cluster), "the cluster's own")
	}
	if err != nil {
		return err
	}
	return c.StartRegistry(ctx)
}

func (c *clusterProvider) tryRestore(ctx context.Context, cfg *config.Cluster, apis []node.Addresses, port int) error {
	containers, err := c.containers(ctx)
	if err != nil {
		return err
	}
	for _, each := range containers {
		switch {
		case each.isUnfinishedAPILB():
			if err := each.Destroy(ctx); err != nil {
				return err
			}
		case each.role == apiLBRole:
			return errors.Join(c.SetAPIBackends(ctx, apis, port), each.Start(ctx))
		}
	}
	nodes := ownNodes(containers)
	lost, err := lostAPILB(ctx, nodes)
	if err != nil {
		return err
	}
	if !lost.Address.IsValid() {
		return fmt.Errorf("no node of cluster %q knows the address of %s; delete the cluster and create it again",
			c.Cluster, apiLBName(c.Cluster))
	}
	d, err := c.redefineAPILB(ctx, cfg, nodes[0], lost)
	if err != nil {
		return err
	}
	d.files = append(d.files, backendsList(apis, port))
	return c.runAPILB(ctx, d, apiMapping(cfg), lost.HostPort)
}

// runAPILB publishes the old port if it is free, or else another, unless the user chose the port.
func (c *clusterProvider) runAPILB(ctx context.Context, d definition, mapping config.PortMapping, oldPort int32) error {
	chosen := mapping.HostPort != 0
	mapping.HostPort = cmp.Or(mapping.HostPort, oldPort)
	for try := 1; ; try++ {
		d.ports = []config.PortMapping{mapping}
		err := c.client.run(ctx, d)
		if !engine.Says(err, collisionWords...) {
			return err
		}
		if chosen || try == collisionTries {
			return fmt.Errorf("%w\nSomething else has taken its port, or its address %s; stop that, and try again",
				err, d.link.address)
		}
		mapping.HostPort = 0
	}
}

// redefineAPILB returns the definition of the lost API load balancer, on a node's network and with its image.
func (c *clusterProvider) redefineAPILB(
	ctx context.Context, cfg *config.Cluster, sibling *machine, lost apiLBRecord,
) (d definition, err error) {
	details, err := sibling.inspect(ctx)
	if err != nil {
		return d, err
	}
	link, err := sibling.attachment(ctx, details)
	if err != nil {
		return d, err
	}
	shared, networkErr := inspectNetwork(ctx, c.Engine(), link.network)
	info, infoErr := c.client.Info(ctx)
	image, imageErr := c.obtain(ctx, sibling.image, &config.Cluster{})
	if err := cmp.Or(networkErr, infoErr, imageErr); err != nil {
		return d, err
	}
	pool := ipv4Pool(lost.Pool)
	if cfg.LoadBalancer && !pool.IsValid() {
		pool, err = c.lostPool(ctx, shared, lost.Address)
	}
	b := batch{
		Request: provider.Request{Config: cfg}, id: rand.Text(),
		shared: shared, addressInside: link.inside, hostNames: c.client.hostNames(info, shared),
	}
	d = b.defineAPILB(lost.Address, pool, image)
	// The load balancer holds a new cluster's clients until there is an API server. This cluster is not new.
	d.files = append(d.files, tarstream.File{Path: protocol.BackendsFile + protocol.ServedSuffix, Mode: 0o644})
	d.Labels[restoredLabel] = "true"
	return d, err
}

// lostPool is for nodes that have no record of the pool. The Service load balancer has it in its command.
func (c *clusterProvider) lostPool(ctx context.Context, shared sharedNetwork, apiLB netip.Addr) (netip.Prefix, error) {
	serviceLBs, err := c.withRole(ctx, serviceLBRole)
	if err != nil {
		return netip.Prefix{}, err
	}
	for _, each := range serviceLBs {
		details, err := each.inspect(ctx)
		if err != nil {
			return netip.Prefix{}, err
		}
		_, pools, _ := strings.Cut(strings.Join(details.Config.Entrypoint, " "), " load-balance ")
		if pool := ipv4Pool(pools); pool.IsValid() {
			return pool, nil
		}
	}
	taken, err := c.client.takenAddresses(ctx, shared, rand.Text())
	if err != nil {
		return netip.Prefix{}, err
	}
	taken[apiLB] = true
	return pickPool(shared.subnet, taken, c.Cluster)
}
