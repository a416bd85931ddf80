package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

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
	o.config, err = cloneConfig(opened.Config, cmp.Or(given, &config.Cluster{}))
	if err != nil {
		opened.Close()
		return origin{}, err
	}
	if options.Image != "" || options.KubernetesVersion != "" || options.Source != "" {
		// The flags overrule the images that the snapshot names, but not those of the user's own config.
		if given == nil || len(given.Nodes) == 0 {
			for i := range o.config.Nodes {
				o.config.Nodes[i].Image = ""
			}
		}
	}
	if options.Image == "" && !slices.ContainsFunc(o.config.Nodes, func(n config.Node) bool { return n.Image != "" }) {
		o.options.KubernetesVersion = cmp.Or(options.KubernetesVersion, opened.KubernetesVersion)
	}
	return o, nil
}

// cloneConfig returns the given config, with the stored one's value in each field that it leaves empty.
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
	fillEmpty(&merged.Networking, &base.Networking)
	fillEmpty(&merged, base)
	if len(given.Nodes) > 0 && capabilities.ProvisionsMachines {
		inheritReadOnlyMounts(merged.Nodes, base.Nodes)
	}
	return &merged, nil
}

// detach takes out of a stored config what belongs to the original's machines, and what the snapshot itself has.
func detach(c *config.Cluster, besideOriginal bool) {
	c.Name, c.Provider = "", ""
	c.SSH = config.SSH{}
	c.ControlPlaneEndpoint, c.DataRoot = "", ""
	c.Networking.Encryption = ""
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

func fillEmpty[T any](target, from *T) {
	fields, values := reflect.ValueOf(target).Elem(), reflect.ValueOf(from).Elem()
	for i := range fields.NumField() {
		if field := fields.Field(i); field.CanSet() && field.IsZero() {
			field.Set(values.Field(i))
		}
	}
}
