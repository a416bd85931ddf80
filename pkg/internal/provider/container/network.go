package container

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/system"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

// defaultNetwork is shared by all clusters, and never deleted.
const defaultNetwork = "kind"

// trialPrefix starts the name of a network that lasts for a moment.
const trialPrefix = "kindlike-trial-"

const mtuOption = "com.docker.network.driver.mtu"

// sharedNetwork is the network of a cluster's nodes.
type sharedNetwork struct {
	name   string
	subnet netip.Prefix
	// ipv6Subnet is invalid if the network has none.
	ipv6Subnet netip.Prefix
	// reserved are the addresses that are not for containers, such as the gateway's.
	reserved []netip.Addr
	// gateway and ipv6Gateway are the host's addresses.
	gateway, ipv6Gateway netip.Addr
}

// NetworkName is that of the network for new clusters, which kind's variables can choose.
func (p *Provider) NetworkName() string {
	return cmp.Or(os.Getenv("KIND_EXPERIMENTAL_"+strings.ToUpper(p.Engine.Name)+"_NETWORK"), defaultNetwork)
}

// Subnet returns the IPv4 subnet of that network, which is invalid if the network is yet to be made.
func (p *Provider) Subnet(ctx context.Context) (netip.Prefix, error) {
	details, err := p.Engine.NetworkInspect(ctx, p.NetworkName(), network.InspectOptions{})
	if cerrdefs.IsNotFound(err) {
		return netip.Prefix{}, nil
	} else if err != nil {
		return netip.Prefix{}, err
	}
	shared, err := describeNetwork(details)
	return shared.subnet, err
}

// networkOf returns the network that a container was made on. Podman has only "bridge" as its mode.
func networkOf(details container.InspectResponse) string {
	name := details.HostConfig.NetworkMode.NetworkName()
	if joined := details.NetworkSettings.Networks; joined[name] == nil && len(joined) > 0 {
		return slices.Min(slices.Collect(maps.Keys(joined)))
	}
	return name
}

func (n sharedNetwork) gateways() (addresses []string) {
	for _, address := range []netip.Addr{n.gateway, n.ipv6Gateway} {
		if address.IsValid() {
			addresses = append(addresses, address.String())
		}
	}
	return addresses
}

// gatewayOf allows for engines that leave out the usual one.
func gatewayOf(pool network.IPAMConfig, subnet netip.Prefix) netip.Addr {
	return append(parseAddresses(pool.Gateway), subnet.Masked().Addr().Next())[0]
}

func (p *Provider) ensureNetwork(ctx context.Context, name string) (sharedNetwork, error) {
	var createErr error
	ipv6 := true
	// Another run may make the network, or take the chosen subnet, at the same moment.
	for try := range 8 {
		details, err := p.Engine.NetworkInspect(ctx, name, network.InspectOptions{})
		if err == nil {
			return describeNetwork(details)
		}
		if !cerrdefs.IsNotFound(err) {
			return sharedNetwork{}, fmt.Errorf("inspecting the network %s: %w", name, err)
		}
		createErr = p.createNetwork(context.WithoutCancel(ctx), name, ipv6)
		// Many hosts have IPv6 turned off. An overlap is no sign of that, unless it lasts.
		if createErr != nil && (try >= 4 || !engine.Says(createErr, "overlap", "already exists")) {
			ipv6 = false
		}
	}
	return sharedNetwork{}, fmt.Errorf("cannot create the network %s; 'docker network prune' frees the subnets of unused ones\n  | %w", name, createErr)
}

func describeNetwork(details network.Inspect) (sharedNetwork, error) {
	for _, pool := range details.IPAM.Config {
		subnet, err := netip.ParsePrefix(pool.Subnet)
		if err != nil || !subnet.Addr().Is4() {
			continue
		}
		found := sharedNetwork{name: details.Name, subnet: subnet.Masked(), reserved: parseAddresses(pool.Gateway), gateway: gatewayOf(pool, subnet)}
		for _, address := range pool.AuxAddress {
			found.reserved = append(found.reserved, parseAddresses(address)...)
		}
		for _, other := range details.IPAM.Config {
			if subnet, err := netip.ParsePrefix(other.Subnet); err == nil && subnet.Addr().Is6() && subnet.Bits() <= 96 {
				found.ipv6Subnet, found.ipv6Gateway = subnet.Masked(), gatewayOf(other, subnet)
			}
		}
		return found, nil
	}
	return sharedNetwork{}, fmt.Errorf("the network %s has no IPv4 subnet; remove it with 'docker network rm %[1]s', and it will be made anew", details.Name)
}

func (n sharedNetwork) suits(request provider.Request) error {
	if request.Config.Networking.IPFamily != config.IPv4 && !n.ipv6Subnet.IsValid() {
		return fmt.Errorf("the network %s has no IPv6 subnet; turn IPv6 on in the engine's host, and run 'docker network rm %[1]s' so that it is made anew", n.name)
	}
	for _, inside := range request.Network.Subnets() {
		for _, own := range []netip.Prefix{n.subnet, n.ipv6Subnet} {
			if inside.Overlaps(own) {
				return fmt.Errorf("the cluster's subnet %s overlaps %s, which the network %s has; choose another podSubnet or serviceSubnet", inside, own, n.name)
			}
		}
	}
	return nil
}

// ipv6For ends an IPv6 address with the IPv4 one, so that one claim covers both.
func (n sharedNetwork) ipv6For(address netip.Addr) netip.Addr {
	octets := n.ipv6Subnet.Addr().As16()
	copy(octets[12:], address.AsSlice())
	return netip.AddrFrom16(octets)
}

// createNetwork names its subnets, because older engines give fixed addresses only in named ones.
func (p *Provider) createNetwork(ctx context.Context, name string, ipv6 bool) error {
	ipv4, err := p.freeSubnet(ctx)
	if err != nil {
		return err
	}
	options := network.CreateOptions{
		Driver:  "bridge",
		Options: map[string]string{"com.docker.network.bridge.enable_ip_masquerade": "true"},
		IPAM:    &network.IPAM{Config: []network.IPAMConfig{ipv4}},
	}
	if ipv6 {
		// IPv6 clusters, ours and kind's, share this network.
		options.EnableIPv6 = new(true)
		options.IPAM.Config = append(options.IPAM.Config, network.IPAMConfig{Subnet: ipv6Subnet(name).String()})
	}
	if bridge, err := p.Engine.NetworkInspect(ctx, network.NetworkBridge, network.InspectOptions{}); err == nil && bridge.Options[mtuOption] != "" {
		options.Options[mtuOption] = bridge.Options[mtuOption]
	}
	_, err = p.Engine.NetworkCreate(ctx, name, options)
	return err
}

// freeSubnet lets the engine choose, because only it knows its address pools and its host's routes.
func (p *Provider) freeSubnet(ctx context.Context) (network.IPAMConfig, error) {
	trial, err := p.Engine.NetworkCreate(ctx, trialPrefix+strings.ToLower(rand.Text()), network.CreateOptions{Driver: "bridge"})
	if err != nil {
		return network.IPAMConfig{}, err
	}
	details, err := p.Engine.NetworkInspect(ctx, trial.ID, network.InspectOptions{})
	if err := errors.Join(err, p.Engine.NetworkRemove(ctx, trial.ID)); err != nil {
		return network.IPAMConfig{}, err
	}
	chosen, err := describeNetwork(details)
	return network.IPAMConfig{Subnet: chosen.subnet.String(), Gateway: chosen.subnet.Addr().Next().String()}, err
}

func ipv6Subnet(networkName string) netip.Prefix {
	if networkName == defaultNetwork {
		return netip.MustParsePrefix("fc00:f853:ccd:e793::/64") // Scripts have kind's written into them.
	}
	hash, address := sha256.Sum256([]byte(networkName)), [16]byte{0xfd}
	copy(address[1:8], hash[:])
	return netip.PrefixFrom(netip.AddrFrom16(address), 64)
}

// hostNames is what the front container answers for the engine's host.
func (p *Provider) hostNames(info system.Info, shared sharedNetwork) []string {
	if p.Engine.InVM(info) {
		return []string{"host.docker.internal"}
	}
	return shared.gateways()
}
