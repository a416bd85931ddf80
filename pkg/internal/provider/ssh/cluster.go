// Package ssh supplies nodes as hosts that exist, and leaves them as it found them.
//
// A host says in a file of its own which cluster it belongs to. The client keeps only how to reach it.
package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/inventory"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/sshconn"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// The places on a host.
const (
	ownDir           = "/etc/kindlike"
	claimPath        = ownDir + "/host.json"
	stoppedPath      = ownDir + "/stopped"
	backendsPath     = ownDir + "/backends"
	softwareDir      = "/opt/kindlike"
	programDir       = softwareDir + "/bin"
	containerdSocket = "/run/containerd/containerd.sock"
)

const (
	// balancerPort is where each host has its own way to the API, on loopback.
	balancerPort = 7443
	claimFormat  = 1
)

// Cluster supplies one cluster's hosts. Close it when done.
type Cluster struct {
	provider.Options
	Dialer *sshconn.Dialer

	defaults config.SSH
	members  []*member
	// record is the newest that the hosts had when they were last looked at.
	record  record.Record
	waited  bool
	bundles map[string]*payload
	// agents are by architecture.
	agents   map[string][]byte
	agentsMu sync.Mutex
}

var _ provider.NetworkChecker = (*Cluster)(nil)

// member is a host that is in the cluster, or is meant to be.
type member struct {
	*Host
	cluster *Cluster
	role    config.Role
	// wanted is set if the user has just named the host.
	wanted bool
	// namesake is set if it is in another cluster of the same name, and newlyNamed if no record had its name when it got it.
	namesake, newlyNamed bool

	// problem says why the host could not be looked at. Without one, the rest is what it said.
	problem  error
	claim    *claim
	hostname string
	stopped  bool
	created  time.Time

	// setup is what a new node is to be given.
	setup *setup
}

// claim is what a host knows of its place. It is the first thing written there, and the last removed.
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
	return m.claim != nil && m.claim.Cluster == m.cluster.Cluster && !m.namesake
}

// Close ends the connections.
func (c *Cluster) Close() {
	for _, m := range c.members {
		m.close()
	}
	c.Dialer.Close()
}

func (c *Cluster) named(name string) *member {
	if i := slices.IndexFunc(c.members, func(m *member) bool { return m.name == name }); i >= 0 {
		return c.members[i]
	}
	return nil
}

func (c *Cluster) selected(keep func(*member) bool) []*member {
	return slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return !keep(m) })
}

// inOrder has the control planes first, and "worker2" before "worker10".
func (c *Cluster) inOrder() []*member {
	return slices.SortedStableFunc(slices.Values(c.members), func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.role, b.role), len(a.name)-len(b.name), strings.Compare(a.name, b.name))
	})
}

func withDefaults(own, defaults config.SSH) config.SSH {
	return config.SSH{
		Host: own.Host, Port: cmp.Or(own.Port, defaults.Port), User: cmp.Or(own.User, defaults.User),
		IdentityFile: cmp.Or(own.IdentityFile, defaults.IdentityFile), ProxyJump: cmp.Or(own.ProxyJump, defaults.ProxyJump),
	}
}

func (c *Cluster) add(target config.SSH, name string, role config.Role) *member {
	m := &member{Host: &Host{dialer: c.Dialer, target: target, name: name}, cluster: c, role: role}
	c.members = append(c.members, m)
	return m
}

// save keeps the hosts that are ours, or may be. With wanted, it adds those that are about to be.
func (c *Cluster) save(wanted bool) error {
	kept := inventory.Inventory{Cluster: c.Cluster, Defaults: c.defaults}
	for _, m := range c.inOrder() {
		if m.name != "" && (m.ours() || (m.problem != nil && !m.wanted) || (m.problem != nil && c.record.Find(m.name) != nil) || (wanted && m.wanted && m.claim == nil)) {
			kept.Hosts = append(kept.Hosts, inventory.Host{Node: m.name, Role: m.role, SSH: m.target})
		}
	}
	return kept.Save()
}

// onEach works on all members at once, lets each finish, and returns all failures.
func onEach(members []*member, do func(*member) error) error {
	failures := make([]error, len(members))
	var calls sync.WaitGroup
	for i, m := range members {
		calls.Go(func() { failures[i] = do(m) })
	}
	calls.Wait()
	return errors.Join(failures...)
}

// probeScript prints the host's name, whether it is stopped, when it became a node, and its claim.
const probeScript = `uname -n
if [ -e "$1" ]; then echo stopped; else echo; fi
stat -c %W "$3" 2>/dev/null || echo
if [ -e "$2" ]; then cat "$2"; fi`

func (m *member) probe(ctx context.Context, patience time.Duration) {
	m.claim = nil
	if m.problem = m.await(ctx, patience); m.problem != nil {
		return
	}
	defer progress.WaitingOn(ctx, func() string { return "host " + m.String() + " is slow to run commands" })()
	output, err := m.script(ctx, probeScript, stoppedPath, claimPath, ownDir)
	lines := strings.SplitN(output, "\n", 4)
	m.problem = node.WithoutCommand(err)
	if m.problem != nil || len(lines) < 4 {
		return
	}
	m.hostname, m.stopped = lines[0], lines[1] != ""
	if seconds, _ := strconv.ParseInt(lines[2], 10, 64); seconds > 0 {
		m.created = time.Unix(seconds, 0)
	}
	if lines[3] == "" {
		return
	}
	found, err := format.Decode[claim](fmt.Sprintf("%s on host %s", claimPath, m.Host), []byte(lines[3]), claimFormat)
	if err != nil {
		m.problem = err
		return
	}
	m.claim = &found
	if m.ours() {
		m.name, m.role = found.Node, found.Role
	}
}

// refresh looks at every host, and at those that only the record knows of, which another client added.
func (c *Cluster) refresh(ctx context.Context) error {
	probe := func(members []*member, patience time.Duration) {
		_ = onEach(members, func(m *member) error { m.probe(ctx, patience); return nil })
	}
	// One that has refused us would only ask the same questions again.
	probe(c.selected(func(m *member) bool { return m.problem == nil }), 0)
	c.readRecord(ctx)
	booting := c.selected(func(m *member) bool {
		return mayYetAnswer(m.problem) && (c.record.Config == nil || (m.wanted && c.recorded(m) == nil))
	})
	if len(booting) > 0 && c.BootTimeout > 0 && !c.waited {
		c.Report.Notef("Waiting up to %v for %v to answer ...", c.BootTimeout, booting)
		probe(booting, c.BootTimeout)
		c.readRecord(ctx)
		c.waited = true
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

// readRecord goes by the cluster of the first host that has a finished one. Those that we knew come first.
func (c *Cluster) readRecord(ctx context.Context) {
	members := c.selected((*member).ours)
	records := parallel.Map(members, func(m *member) record.Record {
		own, _ := record.Read(ctx, m) // What is wrong with a record is reported by whoever goes by it.
		return own
	})
	var conflicts []bool
	c.record, conflicts = record.Pick(records)
	for i, m := range members {
		m.namesake = conflicts[i]
	}
}

// recorded returns the record's node that was installed on a host, going by how it is reached.
func (c *Cluster) recorded(m *member) *record.Node {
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
func (c *Cluster) Discover(ctx context.Context) (infra provider.Infrastructure, err error) {
	if err := c.refresh(ctx); err != nil {
		return infra, err
	}
	for _, m := range c.inOrder() {
		if m.name != "" && (m.ours() || (m.problem != nil && (!m.wanted || c.record.Find(m.name) != nil))) {
			infra.Machines = append(infra.Machines, m.machine())
		}
	}
	infra.Locker = c
	infra.Endpoint = endpointOf(cmp.Or(c.record.Config, &config.Cluster{}))
	return infra, nil
}

func endpointOf(settings *config.Cluster) provider.Endpoint {
	return provider.Endpoint{
		Fixed: cmp.Or(settings.ControlPlaneEndpoint, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), balancerPort).String()),
		Names: []string{"localhost"},
	}
}

func (m *member) machine() provider.Machine {
	machine := provider.Machine{Node: m.Host, Power: m, Role: m.role, Hostname: m.hostname, Problem: m.problem, Running: true, State: "running", Created: m.created}
	// Of a host that cannot be reached, that shows only once it has been started.
	if m.agentIsOutdated() || m.problem != nil {
		machine.UpdateAgent = m.updateAgent
	}
	switch {
	case m.problem != nil:
		machine.Running, machine.State = false, "unreachable"
		if listed := m.cluster.record.Find(m.name); listed != nil {
			machine.Addresses = listed.Addresses
		}
		return machine
	case m.stopped:
		machine.Running, machine.Stopped, machine.State = false, true, "stopped"
	}
	machine.Addresses = m.claim.Addresses
	return machine
}
