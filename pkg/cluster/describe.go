package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// describeTimeout keeps one host that hangs from holding up a list of many clusters for long.
const describeTimeout = 30 * time.Second

// Details are what a cluster's machines say of it.
type Details struct {
	// Distro is empty if no node can be reached.
	Distro config.Distro
	// KubernetesVersion is that of the first control plane.
	KubernetesVersion string
	// State is "running" or "stopped" if that is so of all nodes, "unreachable" if none answers, and else "degraded".
	State string
	// Created is that of the oldest machine.
	Created time.Time
	// Nodes has the control planes, then the workers, and last the API load balancer where there is one.
	Nodes []NodeDetails
}

// NodeDetails are one machine's [Details]. What is not known is empty.
type NodeDetails struct {
	Node
	KubernetesVersion string
	Created           time.Time
}

// Describe asks a cluster's machines about it. Unlike [Manager.Status], it asks no API server.
func (m *Manager) Describe(ctx context.Context, name string) (details Details, err error) {
	err = m.with(ctx, call{name: name, timeout: describeTimeout}, func(cluster *lifecycle.Cluster) error {
		observed, versions, err := cluster.Describe(ctx)
		if err == nil {
			details = detailsOf(observed, versions)
		}
		return err
	})
	return details, err
}

func detailsOf(observed *observe.Cluster, versions []string) Details {
	details := Details{KubernetesVersion: cmp.Or(versions...), State: stateOf(observed)}
	if details.KubernetesVersion != "" {
		// kind's clusters have no record.
		details.Distro = cmp.Or(config.Distro(observed.Record.Distribution), config.Kubeadm)
	}
	for i, n := range observed.Nodes {
		details.Nodes = append(details.Nodes, NodeDetails{nodeOf(observed.Name, n.Machine), versions[i], n.Created})
	}
	if lb := observed.Infrastructure.LoadBalancer; lb != nil {
		details.Nodes = append(details.Nodes, NodeDetails{Node: nodeOf(observed.Name, *lb), Created: lb.Created})
	}
	for _, n := range details.Nodes {
		if !n.Created.IsZero() && (details.Created.IsZero() || n.Created.Before(details.Created)) {
			details.Created = n.Created
		}
	}
	return details
}

func stateOf(observed *observe.Cluster) string {
	all := func(holds func(*observe.Node) bool) bool {
		return len(observed.Nodes) > 0 && len(observed.Select(holds)) == len(observed.Nodes)
	}
	// kind's clusters of one control plane have no load balancer to lose.
	endpointDown := observed.EndpointDown() && observed.Record.Config != nil
	switch {
	case all((*observe.Node).Up) && !endpointDown:
		return "running"
	case all(func(n *observe.Node) bool { return n.Stopped }):
		return "stopped"
	case all(func(n *observe.Node) bool { return n.Problem != nil }):
		return "unreachable"
	}
	return "degraded"
}

func nodeOf(cluster string, m provider.Machine) Node {
	described := Node{Name: m.Name(), Cluster: cluster, Role: string(m.Role), State: m.State}
	if address := m.Addresses.Primary(); address.IsValid() {
		described.Address = address.String()
	}
	return described
}
