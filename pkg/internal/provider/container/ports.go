package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"

	"syscall"

	"github.com/docker/docker/api/types/container"

	"github.com/docker/go-connections/nat"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// enginePicks is the host port that leaves the choice to the engine, at each start.
const enginePicks = -1

var apiPort = nat.Port(strconv.Itoa(APIPort) + "/tcp")

func (d *definition) publish(mappings ...config.PortMapping) (err error) {
	d.ExposedPorts, d.host.PortBindings = nat.PortSet{}, nat.PortMap{}
	for _, mapping := range mappings {
		binding := nat.PortBinding{HostIP: mapping.ListenAddress}
		if mapping.HostPort == 0 {
			binding.HostPort, err = freePort()
		} else if mapping.HostPort != enginePicks {
			binding.HostPort = fmt.Sprint(mapping.HostPort)
		}
		if err != nil {
			return err
		}
		port := nat.Port(fmt.Sprintf("%d/%s", mapping.ContainerPort, strings.ToLower(string(mapping.Protocol))))
		d.ExposedPorts[port], d.host.PortBindings[port] = struct{}{}, append(d.host.PortBindings[port], binding)
	}
	return nil
}

// freePort picks a port here, because one that the engine picks changes at each start.
// On another address or host it may be taken, which counts as a collision.
func freePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", fmt.Errorf("finding a free port: %w", err)
	}
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, err
}

// PortTaken reports whether a program on this machine has the host port that a mapping asks
// for. It is false where that says nothing: with a remote engine, or a port that we may not bind.
func (p *Provider) PortTaken(mapping config.PortMapping) bool {
	if mapping.HostPort <= 0 || mapping.Protocol == config.SCTP || !strings.HasPrefix(p.Engine.Host, "unix://") {
		return false
	}
	family := "4"
	if strings.Contains(mapping.ListenAddress, ":") {
		family = "6"
	}
	var trial io.Closer
	var err error
	if address := net.JoinHostPort(mapping.ListenAddress, fmt.Sprint(mapping.HostPort)); mapping.Protocol == config.UDP {
		trial, err = net.ListenPacket("udp"+family, address)
	} else {
		trial, err = net.Listen("tcp"+family, address)
	}
	if err == nil {
		_ = trial.Close()
	}
	return errors.Is(err, syscall.EADDRINUSE)
}

// PublishedAPI returns the host and port at which the engine's host publishes the container's API port.
func (c *Container) PublishedAPI(ctx context.Context) (string, error) {
	details, err := c.engine.ContainerInspect(ctx, c.id)
	if err != nil {
		return "", err
	}
	// A stopped container has only what was asked for.
	for _, binding := range slices.Concat(details.NetworkSettings.Ports[apiPort], details.HostConfig.PortBindings[apiPort]) {
		if binding.HostPort != "" {
			return net.JoinHostPort(binding.HostIP, binding.HostPort), nil
		}
	}
	return "", fmt.Errorf("%s has no published API port; run 'kindlike start cluster --name %s'", c.name, c.Cluster)
}

func publishedPorts(summary container.Summary) (ports []config.PortMapping) {
	for _, port := range summary.Ports {
		if port.PublicPort != 0 {
			ports = append(ports, config.PortMapping{
				ContainerPort: int32(port.PrivatePort), HostPort: int32(port.PublicPort),
				ListenAddress: port.IP, Protocol: config.Protocol(strings.ToUpper(port.Type)),
			})
		}
	}
	slices.SortFunc(ports, func(a, b config.PortMapping) int { return cmp.Compare(a.HostPort, b.HostPort) })
	return ports
}

// APIServers has the API load balancer's address. kind's clusters have one only with several control planes.
func (c *Cluster) APIServers(
	ctx context.Context, controlPlane provider.Machine, _ int, internal bool,
) ([]provider.APIServer, error) {
	containers, err := c.Provider.List(ctx, c.Cluster)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(containers, func(each *Container) bool { return each.Role == LoadBalancerRole })
	if i < 0 {
		i = slices.IndexFunc(containers, func(each *Container) bool { return each.name == controlPlane.Name() })
	}
	if i < 0 {
		return nil, fmt.Errorf("cluster %q has just been deleted", c.Cluster)
	}
	address := net.JoinHostPort(containers[i].InternalHost(), strconv.Itoa(APIPort))
	if !internal {
		address, err = containers[i].PublishedAPI(ctx)
	}
	return []provider.APIServer{{Address: address}}, err
}
