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

// networkName is that of the network for new clusters, which kind's variables can choose.
func (e engineClient) networkName() string {
	return cmp.Or(os.Getenv("KIND_EXPERIMENTAL_"+strings.ToUpper(e.Name)+"_NETWORK"), defaultNetwork)
}

// networkOf returns the network that a container was made on. Podman has only "bridge" as its mode.
func networkOf(details inspection) string {
	name := details.HostConfig.NetworkMode.NetworkName()
	if joined := details.NetworkSettings.Networks; joined[name] == nil && len(joined) > 0 {
		return slices.Min(slices.Collect(maps.Keys(joined)))
	}
	return name
}

func (e engineClient) ensureNetwork(ctx context.Context, name string) (sharedNetwork, error) {
	var createErr error
	ipv6 := true
	// Another run may make the network, or take the chosen subnet, at the same moment.
	for try := range 8 {
		if shared, err := inspectNetwork(ctx, e.Engine, name); !cerrdefs.IsNotFound(err) {
			return shared, err
		}
		createErr = e.createNetwork(context.WithoutCancel(ctx), name, ipv6)
		// Many hosts have IPv6 turned off. An overlap is no sign of that, unless it lasts.
		if createErr != nil && (try >= 4 || !engine.Says(createErr, "overlap", "already exists")) {
			ipv6 = false
		}
	}
	return sharedNetwork{}, fmt.Errorf("cannot create the network %s; "+
		"'docker network prune' frees the subnets of unused ones\n  | %w", name, createErr)
}

// describeNetwork takes the first IPv4 subnet, and the last IPv6 subnet that has room for IPv4 addresses.
func describeNetwork(details network.Inspect) (sharedNetwork, error) {
	found := sharedNetwork{name: details.Name}
	for _, pool := range details.IPAM.Config {
		subnet, _ := netip.ParsePrefix(pool.Subnet) // An invalid one is of neither family.
		// Some engines leave out the usual gateway.
		gateway := cmp.Or(parseAddress(pool.Gateway), subnet.Masked().Addr().Next())
		switch {
		case subnet.Addr().Is4() && !found.subnet.IsValid():
			found.subnet, found.gateway = subnet.Masked(), gateway
			found.reserved = parseAddresses(append(slices.Collect(maps.Values(pool.AuxAddress)), pool.Gateway)...)
		case subnet.Addr().Is6() && subnet.Bits() <= 96:
			found.ipv6Subnet, found.ipv6Gateway = subnet.Masked(), gateway
		}
	}
	if !found.subnet.IsValid() {
		return found, fmt.Errorf("the network %s has no IPv4 subnet; "+
			"remove it with 'docker network rm %[1]s', and it will be made anew", details.Name)
	}
	return found, nil
}

func (n sharedNetwork) suits(request provider.Request) error {
	if request.Config.Networking.IPFamily != config.IPv4 && !n.ipv6Subnet.IsValid() {
		return fmt.Errorf("the network %s has no IPv6 subnet; turn IPv6 on in the engine's host, "+
			"and run 'docker network rm %[1]s' so that it is made anew", n.name)
	}
	for _, inside := range request.Network.Subnets() {
		for _, own := range []netip.Prefix{n.subnet, n.ipv6Subnet} {
			if inside.Overlaps(own) {
				return fmt.Errorf("the cluster's subnet %s overlaps %s, which the network %s has; "+
					"choose another podSubnet or serviceSubnet", inside, own, n.name)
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
func (e engineClient) createNetwork(ctx context.Context, name string, ipv6 bool) error {
	ipv4, err := e.freeSubnet(ctx)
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
	bridge, err := e.NetworkInspect(ctx, network.NetworkBridge, network.InspectOptions{})
	if err == nil && bridge.Options[mtuOption] != "" {
		options.Options[mtuOption] = bridge.Options[mtuOption]
	}
	_, err = e.NetworkCreate(ctx, name, options)
	return err
}

// freeSubnet lets the engine choose, because only it knows its address pools and its host's routes.
func (e engineClient) freeSubnet(ctx context.Context) (network.IPAMConfig, error) {
	name := trialPrefix + strings.ToLower(rand.Text())
	trial, err := e.NetworkCreate(ctx, name, network.CreateOptions{Driver: "bridge"})
	if err != nil {
		return network.IPAMConfig{}, err
	}
	chosen, err := inspectNetwork(ctx, e.Engine, trial.ID)
	pool := network.IPAMConfig{Subnet: chosen.subnet.String(), Gateway: chosen.subnet.Addr().Next().String()}
	return pool, errors.Join(err, e.NetworkRemove(ctx, trial.ID))
}

func ipv6Subnet(networkName string) netip.Prefix {
	if networkName == defaultNetwork {
		return netip.MustParsePrefix("fc00:f853:ccd:e793::/64") // Scripts have kind's written into them.
	}
	hash, address := sha256.Sum256([]byte(networkName)), [16]byte{0xfd}
	copy(address[1:8], hash[:])
	return netip.PrefixFrom(netip.AddrFrom16(address), 64)
}

// hostNames is what the API load balancer's DNS server answers for the engine's host.
func (e engineClient) hostNames(info system.Info, shared sharedNetwork) []string {
	if e.InVM(info) {
		return []string{"host.docker.internal"}
	}
	return strings.Fields(addressText(shared.gateway) + " " + addressText(shared.ipv6Gateway))
}
