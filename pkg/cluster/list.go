package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
	"github.com/kindlike/kindlike/pkg/internal/provider/container"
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
	// Address is the node's IP address. It is empty for a stopped node that kind made. In a list, a host has its name for SSH.
	Address string `json:"address"`
	// State is "running" for a node that is up, and otherwise the engine's word, such as "exited".
	// A host is "stopped" or "unreachable", and in a list, which asks no host, "unknown".
	State string `json:"state"`
}

// List returns all clusters, stopped ones and kind's included, in the order of their names.
// If there are clusters on hosts, an engine that does not answer is only noted.
func (m *Manager) List(ctx context.Context) ([]Info, error) {
	hosted, err := listHosted()
	if err != nil {
		return nil, err
	}
	all, err := connect(ctx, "")
	if err != nil && len(hosted) > 0 {
		m.reporter().Notef("Listing only clusters on hosts, because no Docker engine answers.")
		return hosted, nil
	} else if err != nil {
		return nil, err
	}
	defer all.close()
	clusters := append([]Info{}, hosted...)
	for _, provider := range all {
		if provider.Unasked != nil {
			m.reporter().Notef("Leaving out the clusters of an engine that does not answer: %v", provider.Unasked)
		}
		containers, err := provider.List(ctx, "")
		if err != nil {
			return nil, err
		}
		for len(containers) > 0 {
			size := 1
			for size < len(containers) && containers[size].Cluster == containers[0].Cluster {
				size++
			}
			clusters, containers = append(clusters, describe(provider.Name, containers[:size])), containers[size:]
		}
	}
	slices.SortFunc(clusters, func(a, b Info) int { return strings.Compare(a.Name, b.Name) })
	return clusters, nil
}

func describe(provider config.Provider, containers []*container.Container) Info {
	info := Info{Name: containers[0].Cluster, Provider: provider}
	// Scripts written for kind run commands in every node, and expect a load balancer only with HA.
	hideFront := len(withRole(containers, string(config.ControlPlane))) == 1
	for _, c := range containers {
		if c.Role == container.LoadBalancerRole && hideFront {
			continue
		}
		described := Node{Name: c.Name(), Cluster: c.Cluster, Role: c.Role, State: c.State}
		if c.Address.IsValid() {
			described.Address = c.Address.String()
		}
		info.Nodes = append(info.Nodes, described)
	}
	return info
}

func withRole(containers []*container.Container, role string) (found []*container.Container) {
	for _, c := range containers {
		if c.Role == role {
			found = append(found, c)
		}
	}
	return found
}

// open returns the containers of a cluster that this version of kindlike can manage.
func open(ctx context.Context, provider *container.Provider, name string) ([]*container.Container, error) {
	name = cmp.Or(name, config.DefaultName)
	containers, err := provider.List(ctx, name)
	if err != nil {
		return nil, err
	}
	if len(containers) == 0 {
		return nil, lifecycle.ClusterNotFound(name)
	}
	return containers, refuseNewer(ctx, containers)
}

// refuseNewer reads the first record that there is. Half-made clusters and kind's have
// none, and a damaged one must not keep a cluster from being deleted.
func refuseNewer(ctx context.Context, containers []*container.Container) error {
	for _, c := range containers {
		_, err := record.Read(ctx, c)
		if _, tooNew := errors.AsType[*record.TooNewError](err); tooNew || err == nil {
			return err
		}
	}
	return nil
}
