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

var apiPort = nat.Port(strconv.Itoa(apiLBPort) + "/tcp")

func loopbackMapping(host, inner int32, transport config.Protocol) config.PortMapping {
	return config.PortMapping{HostPort: host, ContainerPort: inner, ListenAddress: "127.0.0.1", Protocol: transport}
}

// publishPorts puts the definition's ports in the engine's terms.
func (d *definition) publishPorts() error {
	d.ExposedPorts, d.host.PortBindings = nat.PortSet{}, nat.PortMap{}
	for _, mapping := range d.ports {
		hostPort, err := orFreePort(mapping.HostPort)
		if err != nil {
			return err
		}
		binding := nat.PortBinding{HostIP: mapping.ListenAddress}
		if hostPort != enginePicks {
			binding.HostPort = fmt.Sprint(hostPort)
		}
		port := nat.Port(fmt.Sprintf("%d/%s", mapping.ContainerPort, strings.ToLower(string(mapping.Protocol))))
		d.ExposedPorts[port] = struct{}{}
		d.host.PortBindings[port] = append(d.host.PortBindings[port], binding)
	}
	return nil
}

// orFreePort replaces 0 with a port that is free here, because one that the engine picks changes at each start.
// On another address or host it may be taken, which counts as a collision.
func orFreePort(port int32) (int32, error) {
	if port != 0 {
		return port, nil
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, fmt.Errorf("finding a free port: %w", err)
	}
	defer listener.Close()
	return int32(listener.Addr().(*net.TCPAddr).Port), nil
}

// portTaken reports whether a process on this machine has the host port that a mapping asks
// for. It is false where that says nothing: with a remote engine, or a port that we may not bind.
func (e engineClient) portTaken(mapping config.PortMapping) bool {
	if mapping.HostPort <= 0 || mapping.Protocol == config.SCTP || !strings.HasPrefix(e.Host, "unix://") {
		return false
	}
	family := "4"
	if strings.Contains(mapping.ListenAddress, ":") {
		family = "6"
	}
	var trial io.Closer
	var err error
	address := net.JoinHostPort(mapping.ListenAddress, fmt.Sprint(mapping.HostPort))
	if mapping.Protocol == config.UDP {
		trial, err = net.ListenPacket("udp"+family, address)
	} else {
		trial, err = net.Listen("tcp"+family, address)
	}
	if err == nil {
		_ = trial.Close()
	}
	return errors.Is(err, syscall.EADDRINUSE)
}

// apiAddress is the container's API port on its own network, or else as the engine's host publishes it.
func (m *machine) apiAddress(ctx context.Context, internal bool) (string, error) {
	if internal {
		return net.JoinHostPort(internalHost(m.name, m.address), strconv.Itoa(apiLBPort)), nil
	}
	details, err := m.inspect(ctx)
	if err != nil {
		return "", err
	}
	// A stopped container has only what was asked for.
	bindings := slices.Concat(details.NetworkSettings.Ports[apiPort], details.HostConfig.PortBindings[apiPort])
	for _, binding := range bindings {
		if binding.HostPort != "" {
			return net.JoinHostPort(binding.HostIP, binding.HostPort), nil
		}
	}
	return "", fmt.Errorf("%s has no published API port; run 'kindlike start cluster --name %s'", m.name, m.cluster)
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
func (c *clusterProvider) APIServers(
	ctx context.Context, controlPlane provider.Machine, _ int, internal bool,
) ([]provider.APIServer, error) {
	containers, err := c.client.list(ctx, c.Cluster)
	// In the order of the roles' names, the API load balancer follows the control planes.
	for _, m := range slices.Backward(containers) {
		if m.role == apiLBRole || m.name == controlPlane.Name() {
			address, err := m.apiAddress(ctx, internal)
			return []provider.APIServer{{Address: address}}, err
		}
	}
	return nil, cmp.Or(err, fmt.Errorf("cluster %q has just been deleted", c.Cluster))
}
