package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/provider/backends"
)

// Info describes a cluster.
type Info struct {
	Name     string          `json:"name"`
	Provider config.Provider `json:"provider"`
	// Nodes has the control planes, then the workers. As in kind, a cluster with several
	// control planes also lists its load balancer.
	Nodes []Node `json:"nodes"`
}

// Node describes one node.
type Node struct {
	Name    string `json:"name"`
	Cluster string `json:"cluster"`
	// Role is "control-plane", "worker" or "external-load-balancer".
	Role string `json:"role"`
	// Address is the node's IP address. It is empty for a stopped node that kind made.
	// In a list, a host has its name for SSH.
	Address string `json:"address"`
	// State is "running" for a node that is up, and otherwise the engine's word, such as "exited".
	// A host is "stopped" or "unreachable", and in a list, which asks no host, "unknown".
	State string `json:"state"`
}

// List returns all clusters, stopped ones and kind's included, in the order of their names.
// An engine that does not answer is only noted, if there are clusters elsewhere.
func (m *Manager) List(ctx context.Context) ([]Info, error) {
	clusters, silent, err := list(ctx)
	if err != nil {
		return nil, err
	}
	for _, each := range silent {
		if len(clusters) == 0 && !each.Partial {
			return nil, each
		}
		m.reporter().Notef("Leaving out the clusters of an engine that does not answer: %v", each)
	}
	return clusters, nil
}

// ListAll is [Manager.List] for a caller that must not miss a cluster.
// If an engine that is installed does not answer, it returns the other clusters, and an error.
func (*Manager) ListAll(ctx context.Context) ([]Info, error) {
	clusters, silent, err := list(ctx)
	for _, each := range silent {
		if !each.Absent || len(clusters) == 0 {
			err = errors.Join(err, each)
		}
	}
	return clusters, err
}

func list(ctx context.Context) (clusters []Info, silent []*provider.UnavailableError, problems error) {
	clusters = []Info{}
	for _, backend := range backends.All() {
		summaries, err := backend.List(ctx)
		if unavailable, ok := errors.AsType[*provider.UnavailableError](err); ok {
			silent = append(silent, unavailable)
		} else {
			problems = errors.Join(problems, err)
		}
		for _, summary := range summaries {
			clusters = append(clusters, infoOf(summary))
		}
	}
	slices.SortFunc(clusters, func(a, b Info) int { return strings.Compare(a.Name, b.Name) })
	return clusters, silent, problems
}

func infoOf(summary provider.Summary) Info {
	info := Info{Name: summary.Name, Provider: summary.Provider}
	var controlPlanes int
	for _, m := range summary.Machines {
		if m.Role == config.ControlPlane {
			controlPlanes++
		}
		// Scripts written for kind run commands in every node, and expect a load balancer only with HA.
		if m.Role != provider.LoadBalancerRole || controlPlanes != 1 {
			info.Nodes = append(info.Nodes,
				Node{Name: m.Name, Cluster: summary.Name, Role: string(m.Role), Address: m.Address, State: m.State})
		}
	}
	return info
}
