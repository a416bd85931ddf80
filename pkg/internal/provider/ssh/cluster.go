// Package ssh supplies nodes as hosts that exist, and leaves them as it found them.
//
// A host says in a file of its own which cluster it belongs to. The client keeps only how to reach it.
package ssh

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/imageload"
	"github.com/kindlike/kindlike/pkg/internal/node/logexport"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/inventory"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/sshconn"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// Paths on a host.
const (
	stoppedPath      = protocol.ConfigDir + "/stopped"
	softwareDir      = "/opt/kindlike"
	imagesDir        = softwareDir + "/images"
	containerdSocket = "/run/containerd/containerd.sock"
)

const (
	// loadBalancerPort is where each host's own API load balancer listens, on loopback.
	loadBalancerPort = 7443
	// These are the newest format versions of a host's claim and of its install manifest.
	claimFormat, manifestFormat = 1, 1
)

// cluster is the connector and the provider of one cluster.
type cluster struct {
	provider.Options
	dialer *sshconn.Dialer

	defaults config.SSH
	members  []*member
	// record is the newest that the hosts had when they were last probed.
	record        record.Record
	waitedForBoot bool
	bundles       nodeimage.Bundles
	// uploads and agents are by architecture.
	uploads  map[string]*upload
	agents   map[string][]byte
	agentsMu sync.Mutex
}

// Callers find these interfaces by type assertion.
var (
	_ provider.NetworkChecker = (*cluster)(nil)
	_ logexport.Host          = (*member)(nil)
	_ imageload.Host          = (*member)(nil)
)

// member is a host that is in the cluster, or is meant to be.
type member struct {
	*remote
	cluster *cluster
	role    config.Role
	// desired is set if this command's config lists the host.
	desired bool
	// nameConflict is set if the host is in another cluster of the same name.
	nameConflict bool
	// newlyNamed is set if the record did not have the node's name when the host was given that name.
	newlyNamed bool
	// forgotten is set once the host has been dropped as it is. Another probe would bring it back.
	forgotten bool

	// problem says why the probe failed. If there is none, the fields below are what the probe observed.
	problem        error
	claim          *claim
	hostname, arch string
	stopped        bool
	created        time.Time

	// setup is the result of the preflight.
	setup *setup
}

// claim says which cluster a host belongs to. It is the first file written there, and the last removed.
type claim struct {
	FormatVersion int            `json:"formatVersion"`
	Cluster       string         `json:"cluster"`
	Node          string         `json:"node"`
	Role          config.Role    `json:"role"`
	Addresses     node.Addresses `json:"addresses"`
	// Service runs the kubelet.
	Service string `json:"service"`
	node.Scripts
	AgentRevision int `json:"agentRevision,omitempty"`
}

func (m *member) ours() bool {
	return m.claim != nil && m.claim.Cluster == m.cluster.Cluster && !m.nameConflict
}

// reachable reports whether the host is in the cluster and has answered.
func (m *member) reachable() bool { return m.ours() && m.problem == nil }

// mayBeOurs includes a host that does not answer, unless only this command's config has it.
func (m *member) mayBeOurs() bool {
	return m.name != "" && (m.ours() || m.problem != nil && (!m.desired || m.cluster.record.Find(m.name) != nil))
}

// Close ends the connections.
func (c *cluster) Close() {
	for _, m := range c.members {
		m.close()
	}
	c.dialer.Close()
}

func (c *cluster) named(name string) *member {
	return cmp.Or(c.selected(func(m *member) bool { return m.name == name })...)
}

func (c *cluster) selected(keep func(*member) bool) []*member {
	return slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return !keep(m) })
}

// inOrder has the control planes first, and "worker2" before "worker10".
func (c *cluster) inOrder() []*member {
	return slices.SortedStableFunc(slices.Values(c.members), func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.role, b.role), len(a.name)-len(b.name), strings.Compare(a.name, b.name))
	})
}

func withDefaults(own, defaults config.SSH) config.SSH {
	return config.SSH{
		Host: own.Host, Port: cmp.Or(own.Port, defaults.Port), User: cmp.Or(own.User, defaults.User),
		IdentityFile: cmp.Or(own.IdentityFile, defaults.IdentityFile),
		ProxyJump:    cmp.Or(own.ProxyJump, defaults.ProxyJump),
	}
}

func (c *cluster) add(target config.SSH, name string, role config.Role) *member {
	m := &member{remote: &remote{dialer: c.dialer, target: target, name: name}, cluster: c, role: role}
	c.members = append(c.members, m)
	return m
}

// save writes the hosts that may be ours to the inventory. With pending, it adds those that are about to join.
func (c *cluster) save(pending bool) error {
	kept := inventory.Inventory{Cluster: c.Cluster, Defaults: c.defaults}
	for _, m := range c.inOrder() {
		if m.mayBeOurs() || (pending && m.name != "" && m.desired && m.claim == nil) {
			kept.Hosts = append(kept.Hosts, inventory.Host{Node: m.name, Role: m.role, SSH: m.target})
		}
	}
	return kept.Save()
}

// probeScript prints the host's name and architecture, whether it is stopped, when it became a node, and its claim.
const probeScript = `uname -nm
if [ -e "$1" ]; then echo stopped; else echo; fi
stat -c %W "$3" 2>/dev/null || echo
if [ -e "$2" ]; then cat "$2"; fi`

// probe waits up to timeout for a host that is booting. Its error is also kept as the member's problem.
func (m *member) probe(ctx context.Context, timeout time.Duration) (err error) {
	m.claim = nil
	defer func() { m.problem = err }()
	if err := m.await(ctx, timeout); err != nil {
		return err
	}
	defer progress.WaitingOn(ctx, func() string { return "host " + m.String() + " is slow to run commands" })()
	output, err := node.Script(ctx, m, probeScript, stoppedPath, protocol.ClaimFile, protocol.ConfigDir)
	lines := strings.SplitN(output, "\n", 4)
	if err != nil || len(lines) < 4 {
		return node.WithoutCommand(err)
	}
	hostname, hardware, _ := strings.Cut(lines[0], " ")
	m.hostname, m.arch, m.stopped = hostname, archNames[hardware], lines[1] != ""
	if seconds, _ := strconv.ParseInt(lines[2], 10, 64); seconds > 0 {
		m.created = time.Unix(seconds, 0)
	}
	if lines[3] == "" {
		return nil
	}
	observed, err := format.Decode[claim](protocol.ClaimFile+" on host "+m.String(), []byte(lines[3]), claimFormat)
	if err != nil {
		return err
	}
	m.claim = &observed
	if m.ours() {
		m.name, m.role = observed.Node, observed.Role
	}
	return nil
}

// refresh probes every host, including those that another client added, which only the record lists.
func (c *cluster) refresh(ctx context.Context) error {
	probe := func(members []*member, timeout time.Duration) {
		deadline := time.Now().Add(timeout)
		_ = parallel.Each(members, func(m *member) error { return m.probe(ctx, time.Until(deadline)) })
	}
	// A host that has refused the login would only ask the same questions again.
	probe(c.selected(func(m *member) bool { return m.problem == nil && !m.forgotten }), 0)
	c.readRecord(ctx)
	booting := c.selected(func(m *member) bool {
		return isUnreachable(m.problem) && (c.record.Config == nil || (m.desired && c.recorded(m) == nil))
	})
	if len(booting) > 0 && c.BootTimeout > 0 && !c.waitedForBoot {
		c.Report.Notef("Waiting up to %v for %v to answer ...", c.BootTimeout, booting)
		probe(booting, c.BootTimeout)
		c.readRecord(ctx)
		c.waitedForBoot = true
	}
	for _, m := range c.selected(func(m *member) bool { return m.newlyNamed && !m.ours() }) {
		if c.record.Find(m.name) != nil && c.recorded(m) == nil {
			return fmt.Errorf("another command has just given the name %s to another host; run this one again", m.name)
		}
	}
	var learned []*member
	for _, listed := range c.record.Nodes {
		if !slices.ContainsFunc(c.members, func(m *member) bool {
			return m.name == listed.Config.Name || c.recorded(m) == c.record.Find(listed.Config.Name)
		}) {
			// The path of a key is only good on the client that wrote it.
			target := withDefaults(withDefaults(listed.Config.SSH, c.record.Config.SSH), c.defaults)
			target.IdentityFile = c.defaults.IdentityFile
			learned = append(learned, c.add(target, listed.Config.Name, listed.Config.Role))
		}
	}
	probe(learned, 0)
	return context.Cause(ctx)
}

// readRecord picks the newest record. Where clusters share a name, the inventory's hosts decide, as they come first.
func (c *cluster) readRecord(ctx context.Context) {
	members := c.selected((*member).ours)
	records := parallel.Map(members, func(m *member) record.Record {
		own, _ := record.Read(ctx, m) // The lifecycle reports what is wrong with a record.
		return own
	})
	var conflicts []bool
	c.record, conflicts = record.Pick(records)
	for i, m := range members {
		m.nameConflict = conflicts[i]
	}
}

// recorded returns the record's node that was installed on a host, matching by SSH address.
func (c *cluster) recorded(m *member) *record.Node {
	for i, listed := range c.record.Nodes {
		if sameHost(withDefaults(listed.Config.SSH, c.record.Config.SSH), m.target) {
			return &c.record.Nodes[i]
		}
	}
	return nil
}

func sameHost(a, b config.SSH) bool {
	return a.Host == b.Host && a.Port == b.Port && a.ProxyJump == b.ProxyJump
}

// Discover returns the hosts that are the cluster's, and those that may be and cannot be reached.
func (c *cluster) Discover(ctx context.Context) (infra provider.Infrastructure, err error) {
	if err := c.refresh(ctx); err != nil {
		return infra, err
	}
	for _, m := range c.inOrder() {
		if m.mayBeOurs() {
			infra.Machines = append(infra.Machines, m.machine())
		}
	}
	infra.Locker = c
	infra.Endpoint = endpointOf(cmp.Or(c.record.Config, &config.Cluster{}))
	return infra, nil
}

func endpointOf(settings *config.Cluster) provider.Endpoint {
	own := "127.0.0.1:" + strconv.Itoa(loadBalancerPort)
	return provider.Endpoint{Fixed: cmp.Or(settings.ControlPlaneEndpoint, own), Names: []string{"localhost"}}
}

func (m *member) machine() provider.Machine {
	machine := provider.Machine{Node: m, Power: m, Updater: m, Role: m.role, Hostname: m.hostname, Created: m.created}
	// The agent's revision on a host that cannot be reached shows only once the host has been started.
	if m.agentIsOutdated() || m.problem != nil {
		machine.UpdateAgent = m.updateAgent
	}
	switch {
	case m.problem != nil:
		machine.Problem, machine.State = m.problem, "unreachable"
		machine.Addresses = cmp.Or(m.cluster.record.Find(m.name), &record.Node{}).Addresses
		return machine
	case m.stopped:
		machine.Stopped, machine.State = true, "stopped"
	default:
		machine.Running, machine.State = true, "running"
	}
	machine.Addresses = m.claim.Addresses
	return machine
}
