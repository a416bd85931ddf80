package container

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/versions"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
)

const ipv6Forwarding = "net.ipv6.conf.all.forwarding"

// attachment is how a container was put on its network when it was made.
type attachment struct {
	network string
	// A Service proxy has no fixed addresses.
	address, ipv6Address netip.Addr
	// inside is set if the agent adds the IPv4 address.
	inside bool
}

// insideMAC marks a link to which the agent adds the address. A list of containers shows that it is still that link.
func insideMAC(address netip.Addr) string {
	return append(net.HardwareAddr{0x02, 0x6b}, address.AsSlice()...).String()
}

// settings ask the engine for the attachment's addresses.
func (a attachment) settings(on *engine.Engine) *network.EndpointSettings {
	fixed := &network.EndpointIPAMConfig{IPv6Address: addressText(a.ipv6Address)}
	endpoint := &network.EndpointSettings{IPAMConfig: fixed}
	if !a.inside {
		fixed.IPv4Address = addressText(a.address)
	} else if !versions.LessThan(on.ClientVersion(), "1.44") {
		endpoint.MacAddress = insideMAC(a.address)
	}
	return endpoint
}

func (m *machine) attachment(ctx context.Context, details inspection) (link attachment, err error) {
	_, inside := nodefiles.ParseEnviron(details.Config.Env)[protocol.ExtraAddressVariable]
	link = attachment{address: parseAddress(m.labels[addressLabel]), ipv6Address: m.ipv6Address, inside: inside}
	link.network, err = m.homeNetwork(ctx, details, link.address)
	if err != nil {
		return link, err
	}
	_, recorded := m.labels[ipv6Label]
	if recorded || !link.address.IsValid() || details.HostConfig.Sysctls[ipv6Forwarding] == "" {
		return link, nil
	}
	shared, err := inspectNetwork(ctx, m.engine, link.network)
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
func (m *machine) homeNetwork(ctx context.Context, details inspection, address netip.Addr) (string, error) {
	if mode := string(details.HostConfig.NetworkMode); mode != network.NetworkBridge {
		return mode, nil
	}
	if !address.IsValid() {
		return networkOf(details), nil
	}
	all, err := m.engine.NetworkList(ctx, network.ListOptions{})
	for _, each := range all {
		if shared, err := describeNetwork(each); err == nil && shared.subnet.Contains(address) {
			return shared.name, nil
		}
	}
	return networkOf(details), err
}

// examine returns a running container's fault, and completes its recorded addresses.
// It asks the engine only if the list leaves a doubt.
func (m *machine) examine(ctx context.Context, cluster []*machine) (fault string, err error) {
	if m.labels[addressLabel] == "" || m.looksAttached(cluster) {
		return "", nil
	}
	details, err := m.inspect(ctx)
	if err != nil {
		return "", ignoreNotFound(err)
	}
	link, err := m.attachment(ctx, details)
	if err != nil {
		return "", ignoreNotFound(err)
	}
	m.ipv6Address = link.ipv6Address
	if !m.running() || !details.State.Running {
		return "", nil
	}
	return m.fault(ctx, details, link), nil
}

func ignoreNotFound(err error) error {
	if cerrdefs.IsNotFound(err) {
		return nil
	}
	return err
}

func (m *machine) looksAttached(cluster []*machine) bool {
	_, recorded := m.labels[ipv6Label]
	if recorded && !m.running() {
		return true
	}
	hasIPv6 := func(other *machine) bool { return other.ipv6Address.IsValid() }
	if !recorded && !hasIPv6(m) && slices.ContainsFunc(cluster, hasIPv6) {
		return false
	}
	for _, endpoint := range m.endpoints {
		fixed := endpoint.IPAMConfig != nil && isAddress(endpoint.IPAMConfig.IPv4Address, m.address)
		if !m.running() && fixed {
			return true
		}
		ipv4 := isAddress(endpoint.IPAddress, m.address) || endpoint.MacAddress == insideMAC(m.address)
		if ipv4 && isAddress(endpoint.GlobalIPv6Address, m.ipv6Address) {
			return true
		}
	}
	return false
}

// isAddress is content with anything if no address is desired.
func isAddress(text string, desired netip.Addr) bool {
	return !desired.IsValid() || slices.Contains(parseAddresses(text), desired)
}

// fault says what is wrong with the addresses of a running container.
func (m *machine) fault(ctx context.Context, details inspection, link attachment) string {
	fault := link.faultIn(details)
	if fault != "" || !link.inside {
		return fault
	}
	if details.NetworkSettings.Networks[link.network].MacAddress == insideMAC(link.address) {
		return fault
	}
	// A container that has only just started may not have added it yet.
	const script = `for _ in 1 2 3 4 5; do [ -z "$(ip -oneline address show to "$1")" ] || exit 0; sleep 0.2; done
exit 44`
	if _, err := node.Script(ctx, m, script, link.address.String()); errors.Is(err, node.ExitStatus(44)) {
		return wrongAddress("", link.address)
	}
	return ""
}

// faultIn is the part of a fault that the engine knows.
func (a attachment) faultIn(details inspection) string {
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

func wrongAddress(has string, desired netip.Addr) string {
	if has == "" {
		return fmt.Sprintf("has lost its address %s", desired)
	}
	return fmt.Sprintf("has the address %s in place of %s", has, desired)
}

// isConfigured reports whether a stopped container would start with its addresses, as far as the engine tells.
func (a attachment) isConfigured(details inspection, podman bool) bool {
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
func (m *machine) reconnect(ctx context.Context, details inspection, link attachment) error {
	if details.NetworkSettings.Networks[link.network] != nil {
		if err := m.engine.NetworkDisconnect(ctx, link.network, m.id, true); err != nil {
			return fmt.Errorf("disconnecting %s from the network %s: %w", m.name, link.network, err)
		}
	}
	if err := m.engine.NetworkConnect(ctx, link.network, m.id, link.settings(m.engine)); err != nil {
		return fmt.Errorf("connecting %s to the network %s: %w", m.name, link.network, err)
	}
	return nil
}
