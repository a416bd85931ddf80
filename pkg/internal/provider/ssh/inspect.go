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
)

// mostSkew is how far hosts' clocks may be apart. Tokens and new certificates are not valid before their time.
const mostSkew = 30 * time.Second

// setup is what has been found out about a host, and what follows for it.
type setup struct {
	verdict
	// suspicions are rules that may block the cluster's traffic, as far as they are understood.
	suspicions verdict
	// wanted is nil for a host that is in the cluster already.
	wanted *config.Node
	facts  facts
	rules  *firewall.Ruleset
	// sudo goes before a command that the host's user is to run.
	sudo string
	// installs are the commands that would install what it lacks.
	installs  [][]string
	addresses node.Addresses
	runtime   runtime
	// wipe is set if an install that is not ours is to be removed first.
	wipe bool
}

// checkHosts checks every new host, by itself and against all the others, and reports all problems together. It writes nothing.
func (c *Cluster) checkHosts(ctx context.Context, request provider.Request) error {
	for _, m := range c.members {
		if m.setup = nil; m.ours() && m.problem == nil {
			m.setup = &setup{addresses: m.claim.Addresses}
		}
	}
	for _, i := range request.New {
		c.named(request.Config.Nodes[i].Name).setup = &setup{wanted: &request.Config.Nodes[i]}
	}
	involved := c.selected(func(m *member) bool { return m.setup != nil })
	return c.Report.Step("Checking the hosts", func() error {
		problems := onEach(involved, func(m *member) error { return m.inspect(ctx, request) })
		seen := slices.DeleteFunc(slices.Clone(involved), func(m *member) bool { return m.setup.rules == nil })
		compare(seen)
		checkAllSubnets(seen, request)
		untried := networkCheck{members: seen, requirements: request.Requirements, network: request.Network}.run(ctx)
		_, err := nodefiles.Registries(request.Config, nodefiles.RegistryDir)
		// The lines to paste come last.
		return errors.Join(problems, untried, err, report(seen, func(s *setup) verdict { return s.verdict }))
	})
}

// survey reads what any check needs.
func (m *member) survey(ctx context.Context, dataDir string, remains ...string) (err error) {
	s := m.setup
	if s.facts, err = m.gatherFacts(ctx, dataDir, remains...); err != nil {
		return err
	}
	_, root, err := m.connection(ctx)
	if err != nil {
		return err
	}
	if root.sudo {
		s.sudo = "sudo "
	}
	if s.rules, err = firewall.Read(ctx, m); err != nil {
		return fmt.Errorf("host %s: %w", m.Host, err)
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

func (m *member) inspect(ctx context.Context, request provider.Request) (err error) {
	s, wanted, requirements := m.setup, request.Config, request.Requirements
	if m.problem != nil {
		return m.problem
	}
	if m.namesake {
		return fmt.Errorf("host %s: it belongs to another cluster that is also named %q; delete it there first", m.Host, m.claim.Cluster)
	}
	if m.claim != nil && !m.ours() {
		return fmt.Errorf("host %s: it belongs to the cluster %q, as its node %s; delete it there first", m.Host, m.claim.Cluster, m.claim.Node)
	}
	if err := m.survey(ctx, dataDir(wanted), requirements.InstallMarkers...); err != nil || s.wanted == nil {
		return err
	}
	s.checkSystem(s.facts, wanted, request.Network.Tunnel)
	s.checkSize(s.facts, requirements, s.wanted.Role)
	s.checkPrograms(neededPrograms(wanted, request.Network.Tunnel), m.cluster.InstallPackages)
	if s.addresses, err = s.facts.addresses(*s.wanted, wanted.Networking.IPFamily); err != nil && s.facts.has("program", "ip") {
		s.refuse("%v", err)
	}
	// In a dry run, a host that is to be reset first still has all that we put on it.
	if m.ours() && s.facts.has("file", sysctlPath) {
		return nil
	}
	if s.wipe = m.cluster.Force && onlyRemains(s.facts, requirements); !s.wipe {
		s.checkUnused(s.facts, request, s.wanted.Role)
	}
	if s.runtime = s.chooseRuntime(s.facts, wanted, *s.wanted); s.runtime.shared && requirements.OwnContainerd {
		s.refuse("it has a containerd of its own, whose socket the embedded one would need; set 'distroContainerd: %s'", config.SeparateContainerd)
	}
	for _, registry := range wanted.Registries {
		if dir := path.Join(s.runtime.RegistryDir, registry.Name); s.facts.has("file", dir) {
			s.refuse("it has settings of its own in %s; remove them, or the entry in registries", dir)
		}
	}
	if s.wanted.Role == config.ControlPlane && s.facts.has("file", rootKubeconfig) {
		s.warn("root has a kubeconfig already, which stays; the cluster's is %s", requirements.AdminKubeconfig)
	}
	return nil
}

// compare finds what each new host has in common with another, and must not.
func compare(members []*member) {
	var clocks []time.Duration
	for _, m := range members {
		clocks = append(clocks, m.setup.facts.ahead)
	}
	slices.Sort(clocks)
	for i, m := range members {
		s := m.setup
		if s.wanted == nil {
			continue
		}
		if skew := s.facts.ahead - clocks[len(clocks)/2]; skew.Abs() > mostSkew {
			s.refuse("its clock is %v off the other hosts'; set it, or turn on time synchronisation", skew.Abs().Round(time.Second))
		} else if s.facts.ahead < -time.Hour {
			s.refuse("its clock is %v behind this machine's, which makes the certificates; set one of the two", s.facts.ahead.Abs().Round(time.Minute))
		}
		for j, other := range members {
			if j == i || (j > i && other.setup.wanted != nil) {
				continue
			}
			if s.facts.one("hostname") == other.setup.facts.one("hostname") {
				s.refuse("it has the same host name as %s, %s; list each host once, and rename one with hostnamectl", other.Host, s.facts.one("hostname"))
			}
			if id := s.facts.one("machine-id"); id != "" && id == other.setup.facts.one("machine-id") {
				s.refuse("it has the same machine ID as %s, as a clone has; remove /etc/machine-id on one, and run systemd-machine-id-setup", other.Host)
			}
			if other.setup.addresses.Has(s.addresses.V4) || other.setup.addresses.Has(s.addresses.V6) {
				s.refuse("it has the same address as %s, %s; set each node's address to the one that the others can reach", other.Host, s.addresses.Primary())
			}
		}
	}
}
