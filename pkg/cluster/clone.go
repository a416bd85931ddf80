package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
)

// origin is the snapshot that a cluster is created from, if any, and what follows from it.
type origin struct {
	snapshot *snapshot.Opened
	config   *config.Cluster
	options  CreateOptions
}

func (o origin) close() {
	if o.snapshot != nil {
		o.snapshot.Close()
	}
}

func (m *Manager) originOf(
	ctx context.Context, given *config.Cluster, options CreateOptions, isNew bool,
) (origin, error) {
	o := origin{config: given, options: options}
	switch {
	case options.FromSnapshot == "":
		return o, nil
	case !isNew:
		return o, errors.New("only a new cluster is made from a snapshot; create the cluster, or reset it with --snapshot")
	case options.NoWait:
		return o, errors.New("a snapshot is restored into a usable cluster; leave out --no-wait")
	}
	opened, err := m.openSnapshot(ctx, options.FromSnapshot)
	if err != nil {
		return o, err
	}
	o.snapshot = opened
	given, size := withoutLoneSize(cmp.Or(given, &config.Cluster{}))
	o.config, err = cloneConfig(opened.Config, given)
	if err != nil {
		opened.Close()
		return origin{}, err
	}
	if size != (config.Resources{}) && len(o.config.Nodes) == 0 {
		o.config.Nodes = []config.Node{{}}
	}
	for i, n := range o.config.Nodes {
		o.config.Nodes[i].Resources = size.Or(n.Resources)
	}
	if ours, theirs := countNodes(given), countNodes(opened.Config); len(given.Nodes) > 0 && ours != theirs {
		m.reporter().Notef("The given nodes (%s) replace the snapshot's (%s).", ours, theirs)
	}
	// The flags overrule the images that the snapshot names, but not those of the user's own config.
	if len(given.Nodes) == 0 && (options.Image != "" || options.KubernetesVersion != "" || options.Source != "") {
		for i := range o.config.Nodes {
			o.config.Nodes[i].Image = ""
		}
	}
	if options.Image == "" && !slices.ContainsFunc(o.config.Nodes, func(n config.Node) bool { return n.Image != "" }) {
		o.options.KubernetesVersion = cmp.Or(options.KubernetesVersion, given.KubernetesVersion, opened.KubernetesVersion)
	}
	return o, nil
}

// withoutLoneSize takes out a node that flags have made only to hold a size, which is meant for the snapshot's nodes.
func withoutLoneSize(given *config.Cluster) (*config.Cluster, config.Resources) {
	if len(given.Nodes) != 1 || given.FileSets("nodes") {
		return given, config.Resources{}
	}
	size := given.Nodes[0].Resources
	if size == (config.Resources{}) || !reflect.DeepEqual(given.Nodes[0], config.Node{Resources: size}) {
		return given, config.Resources{}
	}
	given = new(*given)
	given.Nodes = nil
	return given, size
}

func countNodes(c *config.Cluster) string {
	count := map[config.Role]int{}
	for _, n := range c.WithDefaults().Nodes {
		count[n.Role]++
	}
	return fmt.Sprintf("%d control-plane, %d worker", count[config.ControlPlane], count[config.Worker])
}

// cloneConfig returns the given config, with the stored one's value in each field that it does not set.
func cloneConfig(stored, given *config.Cluster) (*config.Cluster, error) {
	base := stored.WithDefaults()
	if distribution := given.WithDefaults().Distro; given.Distro != "" && distribution != base.Distro {
		return nil, fmt.Errorf("%s: the snapshot is of %s, and cannot be restored into %s; leave the distribution out",
			given.Locate("distro"), base.Distro, distribution)
	}
	capabilities, err := CapabilitiesOf(given.Provider)
	if err != nil {
		return nil, err
	}
	detach(base, cmp.Or(given.Name, config.DefaultName) != stored.Name)
	if !capabilities.ProvisionsMachines {
		withoutContainerSettings(base)
	}
	merged := *given
	merged.Nodes = slices.Clone(given.Nodes)
	fillUnset(&merged.Networking, &base.Networking, given, "networking.")
	fillUnset(&merged, base, given, "")
	if len(given.Nodes) > 0 && capabilities.ProvisionsMachines {
		inheritReadOnlyMounts(merged.Nodes, base.Nodes)
		if !given.FileSets("nodes") {
			inheritResources(merged.Nodes, base.Nodes)
		}
	}
	return &merged, nil
}

// detach takes out of a stored config what belongs to the original's machines, and what the snapshot itself has.
func detach(c *config.Cluster, besideOriginal bool) {
	c.Name, c.Provider = "", ""
	c.SSH = config.SSH{}
	c.ControlPlaneEndpoint, c.DataRoot = "", ""
	c.Networking.Encryption = ""
	c.ImageCacheSize = ""
	c.Images, c.Manifests = nil, nil
	if besideOriginal {
		c.Networking.APIServerPort = 0
	}
	for i := range c.Nodes {
		n := &c.Nodes[i]
		n.SSH, n.Address = config.SSH{}, ""
		if !besideOriginal {
			continue
		}
		n.Name = ""
		// A writable mount could be a data directory, which two clusters must not share.
		n.ExtraMounts = slices.DeleteFunc(n.ExtraMounts, func(m config.Mount) bool { return !m.ReadOnly })
		for j := range n.ExtraPortMappings {
			n.ExtraPortMappings[j].HostPort = 0
		}
	}
}

func withoutContainerSettings(c *config.Cluster) {
	c.Nodes = nil
	c.ImageCache = false
	c.RegistryPort, c.LoadBalancer = 0, false
	c.Networking.APIServerAddress, c.Networking.APIServerPort = "", 0
	c.Networking.DNSSearch = nil
}

// inheritReadOnlyMounts is for nodes that flags have counted out. The cluster's patches may refer to those mounts.
func inheritReadOnlyMounts(nodes, stored []config.Node) {
	for i, n := range nodes {
		j := slices.IndexFunc(stored, func(s config.Node) bool { return s.Role == cmp.Or(n.Role, config.ControlPlane) })
		if j < 0 {
			continue
		}
		for _, inherited := range stored[j].ExtraMounts {
			replaces := func(m config.Mount) bool { return m.ContainerPath == inherited.ContainerPath }
			if inherited.ReadOnly && !slices.ContainsFunc(n.ExtraMounts, replaces) {
				nodes[i].ExtraMounts = append(slices.Clip(nodes[i].ExtraMounts), inherited)
			}
		}
	}
}

// inheritResources gives each node the size of the first stored one of its role, or else of the first of all.
func inheritResources(nodes, stored []config.Node) {
	for i, n := range nodes {
		j := slices.IndexFunc(stored, func(s config.Node) bool { return s.Role == cmp.Or(n.Role, config.ControlPlane) })
		nodes[i].Resources = n.Resources.Or(stored[max(j, 0)].Resources)
	}
}

// fillUnset leaves a zero value that the given config's file has. prefix starts the fields' names there.
func fillUnset[T any](target, from *T, given *config.Cluster, prefix string) {
	values := reflect.ValueOf(from).Elem()
	for declared, field := range reflect.ValueOf(target).Elem().Fields() {
		name, _, _ := strings.Cut(declared.Tag.Get("json"), ",")
		if field.CanSet() && field.IsZero() && !given.FileSets(prefix+name) {
			field.Set(values.FieldByIndex(declared.Index))
		}
	}
}
