package container

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/versions"

	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// insideVariable has the address that the agent adds, on a network where the engine assigns no fixed ones.
const insideVariable = "KINDLIKE_EXTRA_ADDRESS"

// attachment is how a container was put on its network when it was made.
type attachment struct {
	network string
	// A helper has no fixed addresses.
	address, ipv6Address netip.Addr
	// inside is set if the agent adds the IPv4 address.
	inside bool
}

func addsAddressInside(env []string) bool {
	return slices.ContainsFunc(env, func(setting string) bool { return strings.HasPrefix(setting, insideVariable+"=") })
}

// insideMAC marks a link to which the agent adds the address. A list of containers shows that it is still that link.
func insideMAC(address netip.Addr) string {
	return append(net.HardwareAddr{0x02, 0x6b}, address.AsSlice()...).String()
}

func takesMAC(on *engine.Engine) bool { return !versions.LessThan(on.ClientVersion(), "1.44") }

// recordAddresses adds what is needed to see, and to undo, a later change to the container's addresses.
func (d *definition) recordAddresses(on *engine.Engine) {
	if !d.address.IsValid() {
		return
	}
	text, _ := d.ipv6Address.MarshalText() // It never fails, and gives nothing for no address.
	d.Labels[ipv6Label] = string(text)
	if addsAddressInside(d.Env) && takesMAC(on) {
		d.network.EndpointsConfig[string(d.host.NetworkMode)].MacAddress = insideMAC(d.address)
	}
}

func (c *Container) attachment(ctx context.Context, details container.InspectResponse) (link attachment, err error) {
	link = attachment{ipv6Address: c.IPv6Address, inside: addsAddressInside(details.Config.Env)}
	link.address, _ = netip.ParseAddr(c.labels[addressLabel]) // A helper has none.
	if link.network, err = c.homeNetwork(ctx, details, link.address); err != nil {
		return link, err
	}
	_, recorded := c.labels[ipv6Label]
	if recorded || !link.address.IsValid() || details.HostConfig.Sysctls["net.ipv6.conf.all.forwarding"] == "" {
		return link, nil
	}
	shared, err := inspectNetwork(ctx, c.engine, link.network)
	link.ipv6Address = shared.ipv6For(link.address)
	return link, err
}

func inspectNetwork(ctx context.Context, on *engine.Engine, name string) (sharedNetwork, error) {
	details, err := on.NetworkInspect(ctx, name, network.InspectOptions{})
	if err != nil {
		return sharedNetwork{}, fmt.Errorf("inspecting the network %s: %w", name, err)
	}
	return describeNetwork(details)
}

// homeNetwork is the one that the container was made on, whichever it is on now. Podman does not keep its name.
func (c *Container) homeNetwork(ctx context.Context, details container.InspectResponse, address netip.Addr) (string, error) {
	if mode := string(details.HostConfig.NetworkMode); mode != network.NetworkBridge {
		return mode, nil
	}
	if !address.IsValid() {
		return networkOf(details), nil
	}
	all, err := c.engine.NetworkList(ctx, network.ListOptions{})
	for _, each := range all {
		if shared, err := describeNetwork(each); err == nil && shared.subnet.Contains(address) {
			return shared.name, nil
		}
	}
	return networkOf(details), err
}

// examine returns a running container's fault, and completes its recorded addresses.
// It asks the engine only if the list leaves a doubt.
func (c *Container) examine(ctx context.Context, cluster []*Container) (fault string, err error) {
	if c.labels[addressLabel] == "" || c.looksAttached(cluster) {
		return "", nil
	}
	details, err := c.engine.ContainerInspect(ctx, c.id)
	if err != nil {
		return "", ignoreNotFound(err)
	}
	link, err := c.attachment(ctx, details)
	if err != nil {
		return "", ignoreNotFound(err)
	}
	c.IPv6Address = link.ipv6Address
	if !c.Running() || !details.State.Running {
		return "", nil
	}
	return c.fault(ctx, details, link), nil
}

func ignoreNotFound(err error) error {
	if cerrdefs.IsNotFound(err) {
		return nil
	}
	return err
}

func (c *Container) looksAttached(cluster []*Container) bool {
	_, recorded := c.labels[ipv6Label]
	if recorded && !c.Running() {
		return true
	}
	hasIPv6 := func(other *Container) bool { return other.IPv6Address.IsValid() }
	if !recorded && !hasIPv6(c) && slices.ContainsFunc(cluster, hasIPv6) {
		return false
	}
	for _, endpoint := range c.endpoints {
		fixed := endpoint.IPAMConfig != nil && isAddress(endpoint.IPAMConfig.IPv4Address, c.Address)
		if !c.Running() && fixed {
			return true
		}
		ipv4 := isAddress(endpoint.IPAddress, c.Address) || endpoint.MacAddress == insideMAC(c.Address)
		if ipv4 && isAddress(endpoint.GlobalIPv6Address, c.IPv6Address) {
			return true
		}
	}
	return false
}

// isAddress is content with anything if no address is wanted.
func isAddress(text string, wanted netip.Addr) bool {
	return !wanted.IsValid() || slices.Contains(parseAddresses(text), wanted)
}

// fault says what is wrong with the addresses of a running container.
func (c *Container) fault(ctx context.Context, details container.InspectResponse, link attachment) string {
	fault := link.faultIn(details)
	if fault != "" || !link.inside || details.NetworkSettings.Networks[link.network].MacAddress == insideMAC(link.address) {
		return fault
	}
	// A container that has only just started may not have added it yet.
	const script = `for _ in 1 2 3 4 5; do [ -z "$(ip -oneline address show to "$1")" ] || exit 0; sleep 0.2; done; exit 44`
	if _, err := node.Script(ctx, c, script, link.address.String()); errors.Is(err, node.ExitStatus(44)) {
		return fmt.Sprintf("has lost its address %s", link.address)
	}
	return ""
}

// faultIn is the part of a fault that the engine knows.
func (a attachment) faultIn(details container.InspectResponse) string {
	endpoint := details.NetworkSettings.Networks[a.network]
	switch {
	case endpoint == nil:
		return "is disconnected from the network " + a.network
	case !a.inside && !isAddress(endpoint.IPAddress, a.address):
		return wrongAddress(endpoint.IPAddress, a.address)
	case !isAddress(endpoint.GlobalIPv6Address, a.ipv6Address):
		return wrongAddress(endpoint.GlobalIPv6Address, a.ipv6Address)
	}
	return ""
}

func wrongAddress(has string, wanted netip.Addr) string {
	if has == "" {
		return fmt.Sprintf("has lost its address %s", wanted)
	}
	return fmt.Sprintf("has the address %s in place of %s", has, wanted)
}

// isConfigured reports whether a stopped container would start with its addresses, as far as the engine tells.
func (a attachment) isConfigured(details container.InspectResponse, podman bool) bool {
	endpoint := details.NetworkSettings.Networks[a.network]
	if endpoint == nil || podman {
		return endpoint != nil
	}
	var fixed network.EndpointIPAMConfig
	if endpoint.IPAMConfig != nil {
		fixed = *endpoint.IPAMConfig
	}
	return (a.inside || isAddress(fixed.IPv4Address, a.address)) && isAddress(fixed.IPv6Address, a.ipv6Address)
}

// reconnect is for a stopped container. A running one would get a link with another name, and none of its routes.
func (c *Container) reconnect(ctx context.Context, details container.InspectResponse, link attachment) error {
	if details.NetworkSettings.Networks[link.network] != nil {
		if err := c.engine.NetworkDisconnect(ctx, link.network, c.id, true); err != nil {
			return fmt.Errorf("disconnecting %s from the network %s: %w", c.name, link.network, err)
		}
	}
	endpoint := &network.EndpointSettings{IPAMConfig: &network.EndpointIPAMConfig{}}
	if link.ipv6Address.IsValid() {
		endpoint.IPAMConfig.IPv6Address = link.ipv6Address.String()
	}
	if link.inside && takesMAC(c.engine) {
		endpoint.MacAddress = insideMAC(link.address)
	}
	if !link.inside && link.address.IsValid() {
		endpoint.IPAMConfig.IPv4Address = link.address.String()
	}
	if err := c.engine.NetworkConnect(ctx, link.network, c.id, endpoint); err != nil {
		return fmt.Errorf("connecting %s to the network %s: %w", c.name, link.network, err)
	}
	return nil
}
