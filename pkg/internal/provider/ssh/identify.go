package ssh

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/inventory"
)

// Identify connects to the hosts of a config's nodes, and sets the nodes' names. A host keeps the name that it
// has in the cluster, wherever it stands in the file. A config with only some of the cluster's nodes will do.
func (c *Cluster) Identify(ctx context.Context, desired *config.Cluster) (*config.Cluster, error) {
	named := *desired
	named.Nodes = slices.Clone(desired.Nodes)
	return &named, c.identify(ctx, &named)
}

func (c *Cluster) identify(ctx context.Context, wanted *config.Cluster) error {
	if wanted.SSH != (config.SSH{}) {
		c.defaults = wanted.SSH
	}
	chosen := make([]*member, len(wanted.Nodes))
	for i, n := range wanted.Nodes {
		target := withDefaults(n.SSH, c.defaults)
		if j := slices.IndexFunc(c.members, func(m *member) bool { return !m.wanted && sameHost(m.target, target) }); j >= 0 {
			chosen[i], c.members[j].target = c.members[j], target
		} else {
			chosen[i] = c.add(target, "", n.Role)
		}
		chosen[i].wanted = true
	}
	if err := c.refresh(ctx); err != nil {
		return err
	}

	var problems error
	refuse := func(i int, field, format string, args ...any) {
		problems = errors.Join(problems, fmt.Errorf("%s: %s", wanted.Locate(fmt.Sprintf("nodes[%d].%s", i, field)), fmt.Sprintf(format, args...)))
	}
	for i, m := range chosen {
		if listed := c.recorded(m); !m.ours() {
			if m.name = ""; listed != nil {
				m.name = listed.Config.Name
			}
		}
		given := wanted.Nodes[i].Name
		if given != "" && m.name != "" && given != m.name {
			refuse(i, "name", "the host %s is the node %s already; give it that name, or none", m.Host, m.name)
		}
		if m.name == "" {
			m.name = given
		}
		if first := slices.IndexFunc(chosen, func(other *member) bool { return other.name == m.name }); m.name != "" && first < i {
			refuse(i, "ssh.host", "%s and %s are both the node %s; list it once", chosen[first].Host, m.Host, m.name)
		}
		for _, other := range c.selected(func(other *member) bool { return !other.wanted && other.name == m.name }) {
			if !m.ours() && (other.ours() || other.problem != nil) {
				refuse(i, "name", "%s is the name of the host %s; choose another, or remove that with 'kindlike delete node %[1]s'", m.name, other.Host)
			}
			// It is the same host, reached in another way, or one that has been wiped.
			other.close()
			c.members = slices.DeleteFunc(c.members, func(each *member) bool { return each == other })
		}
	}
	c.nameNewcomers(wanted, chosen)
	return errors.Join(problems, c.checkNamesFree(wanted))
}

func (c *Cluster) nameNewcomers(wanted *config.Cluster, chosen []*member) {
	all := config.Cluster{Name: c.Cluster}
	for i, m := range chosen {
		all.Nodes = append(all.Nodes, config.Node{Name: m.name, Role: wanted.Nodes[i].Role})
	}
	for _, m := range c.selected(func(m *member) bool { return !m.wanted }) {
		all.Nodes = append(all.Nodes, config.Node{Name: m.name})
	}
	for i, name := range all.NodeNames()[:len(chosen)] {
		chosen[i].name, chosen[i].newlyNamed, wanted.Nodes[i].Name = name, c.record.Find(name) == nil, name
	}
}

// checkNamesFree keeps "exec NODE" unambiguous.
func (c *Cluster) checkNamesFree(wanted *config.Cluster) error {
	all, problems := inventory.All()
	for _, other := range all {
		for _, host := range other.Hosts {
			if other.Cluster != c.Cluster && slices.Contains(wanted.NodeNames(), host.Node) {
				problems = errors.Join(problems, fmt.Errorf("the cluster %q has a node named %s already; choose another name", other.Cluster, host.Node))
			}
		}
	}
	return problems
}
