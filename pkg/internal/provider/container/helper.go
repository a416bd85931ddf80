package container

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// Helpers run the agent beside a cluster, and pass traffic to its Services. They have the
// cluster's label, so that kind deletes them with it, and are no nodes to any command of ours.
const (
	balancerRole = "service-load-balancer"
	forwardRole  = "forward"
)

func (c *Container) isHelper() bool { return c.Role == balancerRole || c.Role == forwardRole }

func (c *Container) isNode() bool { return c.Role == controlPlaneRole || c.Role == workerRole }

func (c *Cluster) withRole(ctx context.Context, role string) ([]*Container, error) {
	containers, err := c.Provider.labelled(ctx, clusterLabel+"="+c.Cluster)
	return slices.DeleteFunc(containers, func(each *Container) bool { return each.Role != role }), err
}

func (c *Cluster) front(ctx context.Context) (front *Container, networkName string, err error) {
	fronts, err := c.withRole(ctx, LoadBalancerRole)
	if err != nil {
		return nil, "", err
	}
	if len(fronts) == 0 || fronts[0].isUnfinishedFront() {
		return nil, "", fmt.Errorf("cluster %q has lost its container %s; restore it with 'kindlike start cluster --name %[1]s'",
			c.Cluster, LoadBalancerName(c.Cluster))
	}
	details, err := c.Provider.Engine.ContainerInspect(ctx, fronts[0].id)
	if err != nil {
		return nil, "", err
	}
	return fronts[0], networkOf(details), nil
}

// startHelper makes a helper from a definition that has its name, role, arguments and ports, and returns when it serves.
func (c *Cluster) startHelper(ctx context.Context, d definition, login provider.ServiceAccountToken) error {
	front, networkName, err := c.front(ctx)
	if err != nil {
		return err
	}
	image, err := c.obtain(ctx, front.image, &config.Cluster{})
	if err != nil {
		return err
	}
	d.Image, d.Tty, d.StopSignal, d.Labels[clusterLabel] = image.Name, true, "SIGTERM", c.Cluster
	// A create that fails removes what has its label.
	d.Labels[runLabel] = front.labels[runLabel]
	d.Entrypoint = append([]string{node.AgentPath}, d.Entrypoint...)
	d.Env = []string{fmt.Sprintf("CONTROL_PLANE_ENDPOINT=%s:%d", front.Address, APIPort)}
	d.host.NetworkMode, d.host.RestartPolicy = container.NetworkMode(networkName), restartPolicy(d.Labels[roleLabel])
	d.host.CapAdd, d.host.Init, d.host.UsernsMode = []string{"NET_ADMIN"}, new(false), "host"
	d.network.EndpointsConfig = map[string]*network.EndpointSettings{networkName: {}}
	d.files = []tarstream.File{
		{Path: "/etc/kindlike/api/ca.crt", Mode: 0o644, Data: login.CA}, {Path: "/etc/kindlike/api/token", Mode: 0o600, Data: login.Token},
	}
	if image.Agent != nil {
		d.files = append(d.files, agentFile(image.Agent))
	}
	made, err := c.Provider.create(ctx, d)
	if made == nil {
		return err
	}
	defer made.detach()
	if err == nil {
		err = made.start(ctx)
	}
	if err == nil {
		err = made.AwaitBoot(ctx)
	}
	if err != nil {
		err = errors.Join(err, made.Destroy(context.WithoutCancel(ctx)))
	}
	return err
}

// EnsureServiceLoadBalancer starts the helper that serves the addresses which the cluster claimed when it was made.
func (c *Cluster) EnsureServiceLoadBalancer(ctx context.Context, login provider.ServiceAccountToken) error {
	old, err := c.withRole(ctx, balancerRole)
	if err != nil || (len(old) > 0 && old[0].Running()) {
		return err
	}
	// One that a killed run left may lack its files.
	if err := forEach(old, func(each *Container) error { return each.Destroy(ctx) }); err != nil {
		return err
	}
	front, _, err := c.front(ctx)
	if err != nil {
		return err
	}
	return c.startHelper(ctx, definition{name: c.Cluster + "-" + balancerRole, Config: container.Config{
		Entrypoint: append([]string{"load-balance"}, strings.Fields(front.labels[poolLabel])...), Labels: map[string]string{roleLabel: balancerRole},
	}}, login)
}
