package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/planner"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/backends"
)

// CreateNodesOptions say which nodes to add. Every field may be empty.
type CreateNodesOptions struct {
	// Role defaults to worker, and Count to 1.
	Role  config.Role
	Count int
	// Resources default to those of the first node of the role, or else of the first control plane.
	Resources config.Resources
	// Hosts take the place of Count in a cluster on hosts. What they leave unset is as for the cluster's other hosts.
	Hosts []config.SSH
	// Labels and Taints are on each Node from its beginning.
	Labels map[string]string
	Taints []config.Taint
	// Timeout defaults to [DefaultTimeout].
	Timeout time.Duration
	// Retain keeps nodes that failed to join, to look into.
	Retain bool
	// InstallPackages is as in [CreateOptions].
	InstallPackages bool
}

// CreateNodes adds nodes to a running cluster, and returns their names once they are usable.
// They get the cluster's Kubernetes, the read-only mounts of the first node of their role, the config's images,
// and the images that were loaded into all other nodes. If one fails to join, all are removed again.
func (m *Manager) CreateNodes(ctx context.Context, name string, options CreateNodesOptions) (_ []string, err error) {
	role, count := cmp.Or(options.Role, config.Worker), cmp.Or(options.Count, 1)
	if role != config.Worker && role != config.ControlPlane {
		return nil, fmt.Errorf("%q is not a role; choose %s or %s", role, config.Worker, config.ControlPlane)
	}
	if count < 1 || count >= config.MaxNodes {
		return nil, fmt.Errorf("cannot add %d nodes; give a count from 1 to %d", count, config.MaxNodes-1)
	}
	c := call{command: "create node", name: cmp.Or(name, config.DefaultName), timeout: options.Timeout}
	c.options.InstallPackages = options.InstallPackages
	c.awaitBoot = true
	c.backend, err = backends.Of(c.name)
	if err != nil {
		return nil, err
	}
	added, err := nodesToAdd(c, role, count, options.Hosts)
	err = errors.Join(err, checkInstallPackages(c), config.CheckLabelsAndTaints(options.Labels, options.Taints))
	if err != nil {
		return nil, err
	}
	for i := range added {
		added[i].Labels, added[i].Taints = options.Labels, options.Taints
		added[i].Resources = options.Resources
	}
	result, _, err := m.converge(ctx, c, lifecycle.ApplyOptions{Goal: planner.Goal{Add: added}, Retain: options.Retain})
	if err != nil {
		return nil, err
	}
	m.noteRelabelled(result.Updated, "no longer take")
	return result.Joined, nil
}

func nodesToAdd(c call, role config.Role, count int, hosts []config.SSH) ([]config.Node, error) {
	switch provisions := c.backend.Capabilities().ProvisionsMachines; {
	case provisions && len(hosts) > 0:
		return nil, fmt.Errorf("there is no cluster %q on hosts; leave --host out, or name another cluster", c.name)
	case provisions:
		return slices.Repeat([]config.Node{{Role: role}}, count), nil
	case len(hosts) == 0 || count > 1:
		return nil, fmt.Errorf("cluster %q is on hosts; name each new one with --host, and give no --count", c.name)
	}
	// A config is valid only with a control plane.
	added := &config.Cluster{Name: c.name, Provider: c.backend.Names()[0]}
	for _, host := range hosts {
		added.Nodes = append(added.Nodes, config.Node{Role: config.ControlPlane, SSH: host})
	}
	if err := added.Validate(); err != nil {
		return nil, err
	}
	added, err := added.WithAbsolutePaths()
	if err != nil {
		return nil, err
	}
	for i := range added.Nodes {
		added.Nodes[i].Role = role
	}
	return added.Nodes, nil
}

// DeleteNodesOptions say how to remove nodes.
type DeleteNodesOptions struct {
	// Forget is as in [DeleteOptions].
	Forget bool
	// DiscardVolumes goes ahead although some volumes cannot be saved. Their claims are made again, unbound.
	// Volumes that can be moved still are.
	DiscardVolumes bool
	// Confirm, if set, is called before any change, with what becomes of the volumes. Its error ends the call.
	Confirm func(nodes []string, volumes []PlannedVolume) error
	// Timeout defaults to [DefaultTimeout].
	Timeout time.Duration
}

// DeleteNodes drains nodes, moves their volumes of the default StorageClass to nodes where their pods can run, takes
// them out of etcd and Kubernetes, and destroys them. A node that is stopped is not drained, and its volumes move too.
//
// It changes nothing if a volume cannot be saved; the error then wraps [ErrVolumesAtRisk].
// Removing the last control plane, or one that etcd's quorum needs, is refused too.
func (m *Manager) DeleteNodes(ctx context.Context, name string, nodes []string, options DeleteNodesOptions) error {
	c := deleteNodesCall(name, options)
	result, _, err := m.deleteNodes(ctx, c, nodes, options)
	if err != nil {
		return err
	}
	m.noteRelabelled(result.Updated, "now take")
	backend, err := backends.Of(c.name)
	if err == nil && !backend.Capabilities().PublishesAPI && result.RemovedControlPlane {
		m.reporter().Notef("If your kubeconfig pointed at a host that is gone, run 'kindlike export kubeconfig --name %s'.",
			c.name)
	}
	return nil
}

func deleteNodesCall(name string, options DeleteNodesOptions) call {
	return call{
		command: "delete node", name: cmp.Or(name, config.DefaultName), timeout: options.Timeout,
		options: provider.Options{Forget: options.Forget},
	}
}

func (m *Manager) deleteNodes(
	ctx context.Context, c call, nodes []string, options DeleteNodesOptions,
) (lifecycle.Result, *Plan, error) {
	if len(nodes) == 0 {
		return lifecycle.Result{}, nil, errors.New("name the nodes to delete")
	}
	return m.converge(ctx, c, lifecycle.ApplyOptions{
		Goal: planner.Goal{Remove: nodes}, Forget: options.Forget,
		DiscardVolumes: options.DiscardVolumes, Confirm: confirming(options.Confirm),
	})
}

func (m *Manager) noteRelabelled(controlPlanes []string, verb string) {
	if len(controlPlanes) > 0 {
		m.reporter().Notef("The control planes %q %s ordinary pods, which they do only while there are no workers.",
			controlPlanes, verb)
	}
}
