package container

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

const (
	// forwardLabel has a forward's host port, protocol, target port and Service, with spaces between.
	forwardLabel = "kindlike.forward.v1"
	// forwardPort is where the agent listens in the container.
	forwardPort = 7000
)

func networkOfForward(f provider.Forward) string { return strings.ToLower(string(f.Protocol)) }

// Forwards are a container each, because a running one can publish no further port.
func (c *Cluster) Forwards(ctx context.Context) (all []provider.Forwarder, err error) {
	containers, err := c.withRole(ctx, forwardRole)
	for _, each := range containers {
		f := provider.Forwarder{Machine: each.machine()}
		if read, _ := fmt.Sscan(each.labels[forwardLabel], &f.HostPort, &f.Protocol, &f.Port, &f.Service); read < 3 {
			return nil, fmt.Errorf("%s was made by a newer kindlike; upgrade kindlike, or remove that container", each.name)
		}
		all = append(all, f)
	}
	slices.SortStableFunc(all, func(a, b provider.Forwarder) int { return int(a.HostPort - b.HostPort) })
	return all, err
}

// AddForward returns the forward, with a free host port if it asked for none, once it serves.
func (c *Cluster) AddForward(ctx context.Context, f provider.Forward, login provider.ServiceAccountToken) (provider.Forward, error) {
	if f.HostPort == 0 {
		text, err := freePort()
		if err != nil {
			return f, err
		}
		_, _ = fmt.Sscan(text, &f.HostPort) // It is a number.
	}
	d := definition{name: fmt.Sprintf("%s-forward-%d-%s", c.Cluster, f.HostPort, networkOfForward(f)), Config: container.Config{
		Entrypoint: []string{"forward", networkOfForward(f), ":" + strconv.Itoa(forwardPort), f.Service, fmt.Sprint(f.Port)},
		Labels:     map[string]string{roleLabel: forwardRole, forwardLabel: fmt.Sprintf("%d %s %d %s", f.HostPort, f.Protocol, f.Port, f.Service)},
	}}
	mapping := config.PortMapping{ContainerPort: forwardPort, HostPort: f.HostPort, ListenAddress: "127.0.0.1", Protocol: f.Protocol}
	taken := fmt.Errorf("the host port %d/%s is already in use; stop what has it, or choose another", f.HostPort, networkOfForward(f))
	if c.Provider.PortTaken(mapping) {
		return f, taken
	}
	if err := d.publish(mapping); err != nil {
		return f, err
	}
	err := c.startHelper(ctx, d, login)
	if engine.Says(err, collisionWords...) {
		err = taken
	}
	return f, err
}
