package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider/ssh/inventory"
)

// Identify connects to the hosts of a config's nodes, and sets the nodes' names. A host keeps the name that it
// has in the cluster, wherever it stands in the file. A config with only some of the cluster's nodes will do.
func (c *cluster) Identify(ctx context.Context, desired *config.Cluster) (*config.Cluster, error) {
	if desired.SSH != (config.SSH{}) {
		c.defaults = desired.SSH
	}
	var chosen []*member
	for _, n := range desired.Nodes {
		target := withDefaults(n.SSH, c.defaults)
		m := cmp.Or(c.selected(func(m *member) bool { return !m.desired && sameHost(m.target, target) })...)
		if m == nil {
			m = c.add(target, "", n.Role)
		}
		m.target = target
		m.desired = true
		chosen = append(chosen, m)
	}
	named := *desired
	named.Nodes = slices.Clone(desired.Nodes)
	if err := c.refresh(ctx); err != nil {
		return &named, err
	}
	var problems error
	for i, m := range chosen {
		problems = errors.Join(problems, c.settleName(m, desired, chosen[:i]))
	}
	c.nameNewNodes(&named, chosen)
	return &named, errors.Join(problems, c.checkNamesFree(&named))
}

// settleName gives a host the name that it has in the cluster, or else the config's.
// earlier are the hosts of the nodes that come before it in the config.
func (c *cluster) settleName(m *member, desired *config.Cluster, earlier []*member) (problems error) {
	refuse := func(field, format string, args ...any) {
		location := desired.Locate(fmt.Sprintf("nodes[%d].%s", len(earlier), field))
		problems = errors.Join(problems, fmt.Errorf("%s: %s", location, fmt.Sprintf(format, args...)))
	}
	if !m.ours() {
		m.name = cmp.Or(c.recorded(m), &record.Node{}).Config.Name
	}
	given := desired.Nodes[len(earlier)].Name
	m.name = cmp.Or(m.name, given)
	if given != "" && given != m.name {
		refuse("name", "the host %s is the node %s already; give it that name, or none", m, m.name)
	}
	sameName := func(other *member) bool { return m.name != "" && other.name == m.name }
	if first := slices.IndexFunc(earlier, sameName); first >= 0 {
		refuse("ssh.host", "%s and %s are both the node %s; list it once", earlier[first], m, m.name)
	}
	for _, other := range c.selected(func(other *member) bool { return !other.desired && sameName(other) }) {
		if !m.ours() && (other.ours() || other.problem != nil) {
			refuse("name", "%s is the name of the host %s; choose another, or remove that with 'kindlike delete node %[1]s'",
				m.name, other)
		}
		// The other is the same host, reached in another way, or a host that has been wiped.
		other.close()
		c.members = c.selected(func(each *member) bool { return each != other })
	}
	return problems
}

func (c *cluster) nameNewNodes(desired *config.Cluster, chosen []*member) {
	all := config.Cluster{Name: c.Cluster}
	for i, m := range chosen {
		all.Nodes = append(all.Nodes, config.Node{Name: m.name, Role: desired.Nodes[i].Role})
	}
	for _, m := range c.selected(func(m *member) bool { return !m.desired }) {
		all.Nodes = append(all.Nodes, config.Node{Name: m.name})
	}
	for i, name := range all.NodeNames()[:len(chosen)] {
		chosen[i].name, desired.Nodes[i].Name = name, name
		chosen[i].newlyNamed = c.record.Find(name) == nil
	}
}

// checkNamesFree keeps "exec NODE" unambiguous.
func (c *cluster) checkNamesFree(desired *config.Cluster) error {
	all, problems := inventory.All()
	for _, other := range all {
		for _, host := range other.Hosts {
			if other.Cluster != c.Cluster && slices.Contains(desired.NodeNames(), host.Node) {
				problems = errors.Join(problems,
					fmt.Errorf("the cluster %q has a node named %s already; choose another name", other.Cluster, host.Node))
			}
		}
	}
	return problems
}
