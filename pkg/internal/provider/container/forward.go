package container

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

const (
	// forwardLabel has a forward's host port, protocol, target port and Service, with spaces between.
	forwardLabel = "kindlike.forward.v1"
	// workloadForwardLabel has a workloadForward, in place of forwardLabel.
	workloadForwardLabel = "kindlike.forward.v2"
	// forwardPort is where the agent listens in the container.
	forwardPort = 7000
)

// workloadForward is a forward to pods, as it is stored.
type workloadForward struct {
	HostPort int32             `json:"hostPort"`
	Protocol config.Protocol   `json:"protocol"`
	Workload provider.Workload `json:"workload"`
	Port     int32             `json:"port"`
}

func forwardIn(labels map[string]string) (f provider.Forward, known bool) {
	var stored workloadForward
	if json.Unmarshal([]byte(labels[workloadForwardLabel]), &stored) == nil {
		f.HostPort, f.Protocol, f.Workload, f.Port = stored.HostPort, stored.Protocol, stored.Workload, stored.Port
		return f, true
	}
	read, _ := fmt.Sscan(labels[forwardLabel], &f.HostPort, &f.Protocol, &f.Port, &f.Service)
	return f, read >= 3
}

// forward gives a proxy the command and the label of a forward.
func (d *definition) forward(f provider.Forward) {
	transport, listen, port := strings.ToLower(string(f.Protocol)), fmt.Sprint(":", forwardPort), fmt.Sprint(f.Port)
	w := f.Workload
	if w == (provider.Workload{}) {
		d.Entrypoint = []string{node.AgentPath, "forward", transport, listen, f.Service, port}
		d.Labels[forwardLabel] = fmt.Sprintf("%d %s %d %s", f.HostPort, f.Protocol, f.Port, f.Service)
		return
	}
	d.Entrypoint = []string{node.AgentPath, "forward-to-pods", transport, listen, w.Namespace, w.Name, w.Selector, port}
	stored, _ := json.Marshal(workloadForward{f.HostPort, f.Protocol, w, f.Port}) // It has only plain values.
	d.Labels[workloadForwardLabel] = string(stored)
}

// Forwards are a container each, because a running one can publish no further port.
func (c *clusterProvider) Forwards(ctx context.Context) (all []provider.Forwarder, err error) {
	containers, err := c.withRole(ctx, forwardRole)
	for _, each := range containers {
		f, known := forwardIn(each.labels)
		if !known {
			return nil, fmt.Errorf("%s was made by a newer kindlike; "+
				"upgrade kindlike, or remove that container", each.name)
		}
		all = append(all, provider.Forwarder{Forward: f, Machine: each.describe()})
	}
	slices.SortStableFunc(all, func(a, b provider.Forwarder) int { return int(a.HostPort - b.HostPort) })
	return all, err
}

// AddForward returns the forward, with a free host port if it asked for none, once it serves.
func (c *clusterProvider) AddForward(
	ctx context.Context, f provider.Forward, token provider.ServiceAccountToken,
) (_ provider.Forward, err error) {
	f.HostPort, err = orFreePort(f.HostPort)
	if err != nil {
		return f, err
	}
	transport := strings.ToLower(string(f.Protocol))
	mapping := loopbackMapping(f.HostPort, forwardPort, f.Protocol)
	taken := fmt.Errorf("the host port %d/%s is already in use; "+
		"stop what has it, or choose another", f.HostPort, transport)
	if c.client.portTaken(mapping) {
		return f, taken
	}
	name := fmt.Sprintf("%s-forward-%d-%s", c.Cluster, f.HostPort, transport)
	d, _, err := c.defineProxy(ctx, name, forwardRole, token)
	if err != nil {
		return f, err
	}
	d.forward(f)
	d.ports = []config.PortMapping{mapping}
	err = c.client.run(ctx, d)
	if engine.Says(err, collisionWords...) {
		err = taken
	}
	return f, err
}
