package container

import (
	"context"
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
	// forwardPort is where the agent listens in the container.
	forwardPort = 7000
)

// Forwards are a container each, because a running one can publish no further port.
func (c *clusterProvider) Forwards(ctx context.Context) (all []provider.Forwarder, err error) {
	containers, err := c.withRole(ctx, forwardRole)
	for _, each := range containers {
		f := provider.Forwarder{Machine: each.describe()}
		read, _ := fmt.Sscan(each.labels[forwardLabel], &f.HostPort, &f.Protocol, &f.Port, &f.Service)
		if read < 3 {
			return nil, fmt.Errorf("%s was made by a newer kindlike; "+
				"upgrade kindlike, or remove that container", each.name)
		}
		all = append(all, f)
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
	listen := fmt.Sprint(":", forwardPort)
	d.Entrypoint = []string{node.AgentPath, "forward", transport, listen, f.Service, fmt.Sprint(f.Port)}
	d.Labels[forwardLabel] = fmt.Sprintf("%d %s %d %s", f.HostPort, f.Protocol, f.Port, f.Service)
	d.ports = []config.PortMapping{mapping}
	err = c.client.run(ctx, d)
	if engine.Says(err, collisionWords...) {
		err = taken
	}
	return f, err
}
