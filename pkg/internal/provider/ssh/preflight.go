package ssh

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/firewall"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

// maxSkew is how far hosts' clocks may be apart. Tokens and new certificates are not valid before their time.
const maxSkew = 30 * time.Second

// setup is what the preflight has observed on a host, and what follows for it.
type setup struct {
	findings
	// suspicions are rules that may block the cluster's traffic, as far as they are understood.
	suspicions findings
	// desired is nil for a host that is in the cluster already.
	desired *config.Node
	facts   facts
	rules   *firewall.Ruleset
	// sudo goes before a command that the host's user is to run.
	sudo string
	// installs are the commands that would install what it lacks.
	installs  [][]string
	addresses node.Addresses
	runtime   runtime
	// wipe is set if an install that is not ours is to be removed first.
	wipe bool
}

// prepareHosts installs packages only once nothing else is known to be wrong, and then checks the hosts again.
// It does nothing if the request's hosts have passed, and nothing has been done to them since.
func (c *cluster) prepareHosts(ctx context.Context, request provider.Request) error {
	unchecked := func(i int) bool {
		m := c.named(request.Config.Nodes[i].Name)
		return m.setup == nil || !m.isNew() || m.claim != nil
	}
	if !slices.ContainsFunc(request.New, unchecked) {
		return nil
	}
	if err := c.checkHosts(ctx, request); err != nil {
		return err
	}
	lacking := c.selected(func(m *member) bool { return m.setup != nil && m.setup.installs != nil })
	if len(lacking) == 0 {
		return nil
	}
	err := c.Report.Step("Installing packages", func() error {
		return parallel.Each(lacking, func(m *member) error { return m.installPackages(ctx) })
	})
	if err != nil {
		return err
	}
	c.InstallPackages = false
	return c.checkHosts(ctx, request)
}

// checkHosts checks every new host, alone and against the others, and reports all problems together. It writes nothing.
func (c *cluster) checkHosts(ctx context.Context, request provider.Request) error {
	for _, m := range c.members {
		m.setup = nil
		if m.reachable() {
			m.setup = &setup{addresses: m.claim.Addresses}
		}
	}
	for _, i := range request.New {
		c.named(request.Config.Nodes[i].Name).setup = &setup{desired: &request.Config.Nodes[i]}
	}
	involved := c.selected(func(m *member) bool { return m.setup != nil })
	return c.Report.Step("Checking the hosts", func() error {
		problems := parallel.Each(involved, func(m *member) error { return m.preflight(ctx, request) })
		observed := slices.DeleteFunc(slices.Clone(involved), func(m *member) bool { return m.setup.rules == nil })
		compareHosts(observed)
		checkAllSubnets(observed, request)
		unprobed := networkCheck{members: observed, requirements: request.Requirements, network: request.Network}.run(ctx)
		_, err := nodefiles.Registries(request.Config, nodefiles.RegistryDir)
		// The lines to paste come last.
		return errors.Join(problems, unprobed, err, report(observed, func(s *setup) findings { return s.findings }))
	})
}

// gatherState reads what any check needs.
func (m *member) gatherState(ctx context.Context, dataDir string, markers ...string) (err error) {
	s := m.setup
	s.facts, err = m.gatherFacts(ctx, dataDir, markers...)
	if err != nil {
		return err
	}
	_, root, err := m.connection(ctx)
	if err != nil {
		return err
	}
	if root.sudo {
		s.sudo = "sudo "
	}
	s.rules, err = firewall.Read(ctx, m)
	if err != nil {
		return fmt.Errorf("host %s: %w", m, err)
	}
	return nil
}

func checkAllSubnets(members []*member, request provider.Request) {
	var all []usedNetwork
	for _, m := range members {
		all = append(all, m.setup.facts.usedNetworks()...)
	}
	for _, m := range members {
		// What is to be reset or wiped first may have routes for these very subnets.
		if m.isNew() && !m.ours() && !m.setup.wipe {
			m.setup.checkSubnets(request.Network, all, request.Joining)
		}
	}
}

func (m *member) preflight(ctx context.Context, request provider.Request) (err error) {
	s, desired, requirements := m.setup, request.Config, request.Requirements
	switch {
	case m.problem != nil:
		return m.problem
	case m.nameConflict:
		return fmt.Errorf("host %s: it belongs to another cluster that is also named %q; delete it there first",
			m, m.claim.Cluster)
	case m.claim != nil && !m.ours():
		return fmt.Errorf("host %s: it belongs to the cluster %q, as its node %s; delete it there first",
			m, m.claim.Cluster, m.claim.Node)
	}
	if err := m.gatherState(ctx, dataDir(desired), requirements.InstallMarkers...); err != nil || s.desired == nil {
		return err
	}
	s.checkSystem(s.facts, desired, request.Network.Tunnel)
	s.checkSize(s.facts, requirements, s.desired.Role)
	s.checkBinaries(neededBinaries(desired, request.Network.Tunnel), m.cluster.InstallPackages)
	s.addresses, err = s.facts.addresses(*s.desired, desired.Networking.IPFamily)
	if err != nil && s.facts.has("binary", "ip") {
		s.refuse("%v", err)
	}
	// In a dry run, a host that is to be reset first still has all that we put on it.
	if m.ours() && s.facts.has("file", sysctlPath) {
		return nil
	}
	s.wipe = m.cluster.Force && canWipe(s.facts, requirements)
	if !s.wipe {
		s.checkUnused(s.facts, request, s.desired.Role)
	}
	s.runtime = s.chooseRuntime(s.facts, desired, *s.desired)
	if s.runtime.shared && requirements.OwnContainerd {
		s.refuse("it has a containerd of its own, whose socket the embedded one would need; set 'distroContainerd: %s'",
			config.SeparateContainerd)
	}
	for _, registry := range desired.Registries {
		if dir := path.Join(s.runtime.RegistryDir, registry.Name); s.facts.has("file", dir) {
			s.refuse("it has settings of its own in %s; remove them, or the entry in registries", dir)
		}
	}
	if s.desired.Role == config.ControlPlane && s.facts.has("file", rootKubeconfig) {
		s.warn("root has a kubeconfig already, which stays; the cluster's is %s", requirements.AdminKubeconfig)
	}
	return nil
}

// compareHosts finds what each new host has in common with another, and must not.
func compareHosts(members []*member) {
	var clocks []time.Duration
	for _, m := range members {
		clocks = append(clocks, m.setup.facts.ahead)
	}
	slices.Sort(clocks)
	for i, m := range members {
		s := m.setup
		if s.desired == nil {
			continue
		}
		if skew := (s.facts.ahead - clocks[len(clocks)/2]).Abs(); skew > maxSkew {
			s.refuse("its clock is %v off the other hosts'; set it, or turn on time synchronisation", skew.Round(time.Second))
		} else if s.facts.ahead < -time.Hour {
			s.refuse("its clock is %v behind this machine's, which makes the certificates; set one of the two",
				s.facts.ahead.Abs().Round(time.Minute))
		}
		for j, other := range members {
			// Of two new hosts, the later one gets the blame.
			if j < i || !other.isNew() {
				s.checkDistinct(other)
			}
		}
	}
}

func (s *setup) checkDistinct(other *member) {
	if name := s.facts.one("hostname"); name == other.setup.facts.one("hostname") {
		s.refuse("it has the same host name as %s, %s; list each host once, and rename one with hostnamectl", other, name)
	}
	if id := s.facts.one("machine-id"); id != "" && id == other.setup.facts.one("machine-id") {
		s.refuse("it has the same machine ID as %s, as a clone has; "+
			"remove /etc/machine-id on one, and run systemd-machine-id-setup", other)
	}
	if other.setup.addresses.Has(s.addresses.V4) || other.setup.addresses.Has(s.addresses.V6) {
		s.refuse("it has the same address as %s, %s; set each node's address to the one that the others can reach",
			other, s.addresses.Primary())
	}
}
