// Package podnetwork is the client's side of the default pod network. It gives each node
// its ranges and routes before the kubelet starts, so that the node is Ready when it registers.
package podnetwork

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"net/netip"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// Subnets are a cluster's. The first Service subnet has the primary family.
type Subnets struct{ Pods, Services []netip.Prefix }

// Parse reads a list of pod subnets and a list of Service subnets.
func Parse(pods, services string) (Subnets, error) {
	podSubnets, podErr := ParseSubnets(pods)
	serviceSubnets, serviceErr := ParseSubnets(services)
	return Subnets{podSubnets, serviceSubnets}, errors.Join(podErr, serviceErr)
}

// Network is the address plan of a cluster.
type Network struct {
	Cluster distro.Cluster
	Subnets
	// API is the host and port by which nodes reach the API server.
	API string
	// Installed is set unless the cluster has another pod network, or none.
	Installed bool
	// Proxied is set if kube-proxy will implement Services.
	Proxied bool

	mu sync.Mutex
	// ranges has those of the new members, and routes leads to every range that is known.
	ranges map[string][]netip.Prefix
	routes map[netip.Prefix]netip.Addr
	// running is what joining members have discovered of the cluster's network pods.
	running networkPods
}

// Rendered returns the part of a rendered cluster that follows from its network.
func (n *Network) Rendered() distro.Rendered {
	rendered := distro.Rendered{Endpoint: n.API, Network: node.Network{PodSubnets: n.Pods, ServiceSubnets: n.Services}}
	if n.Installed {
		rendered.Network.Tunnel = n.Cluster.Tunnel
		rendered.Expected.Probed = !n.Cluster.PrivateNetwork
	}
	if n.Cluster.Config.Networking.DisableDefaultCNI {
		rendered.Expected.NoNetwork = "they need the CNI plugin that you install"
	}
	return rendered
}

// ParseSubnets reads a list of subnets separated by commas.
func ParseSubnets(list string) (subnets []netip.Prefix, err error) {
	for text := range strings.SplitSeq(list, ",") {
		subnet, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, err
		}
		subnets = append(subnets, subnet.Masked())
	}
	return subnets, nil
}

// FormatSubnets is the reverse of ParseSubnets.
func FormatSubnets(subnets []netip.Prefix) string { return strings.Join(texts(subnets), ",") }

func texts(subnets []netip.Prefix) (all []string) {
	for _, subnet := range subnets {
		all = append(all, subnet.String())
	}
	return all
}

// Allocate checks that there is room for all members, and in a new cluster, gives each a range out of each
// pod subnet. Without it, the members get theirs from Kubernetes.
func (n *Network) Allocate(rangeBits func(subnet netip.Prefix) int) error {
	n.ranges = map[string][]netip.Prefix{}
	n.routes = map[netip.Prefix]netip.Addr{}
	for _, subnet := range n.Pods {
		for i, member := range n.Cluster.Members {
			podRange, ok := nthRange(subnet, rangeBits(subnet), i)
			if !ok {
				return fmt.Errorf("the pod subnet %s has room for %d ranges of /%d, and there are %d nodes; "+
					"choose a larger subnet, or patch the controller manager's node-cidr-mask-size",
					subnet, i, rangeBits(subnet), len(n.Cluster.Members))
			}
			if n.Cluster.Bootstrapping {
				n.assign(member, podRange)
			}
		}
	}
	return nil
}

func (n *Network) assign(member distro.Member, podRange netip.Prefix) {
	n.ranges[member.Name()] = append(n.ranges[member.Name()], podRange)
	n.routes[podRange] = member.Addresses.For(podRange)
}

// Discover waits until Kubernetes has given a joining member its ranges, and reads its routes from the other Nodes.
func (n *Network) Discover(ctx context.Context, api *kube.Client, member distro.Member, name string) error {
	running, err := findNetworkPods(ctx, api)
	if err != nil {
		return err
	}
	return kube.Retry(ctx, func() error {
		nodes, err := api.Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		n.running = running
		for _, object := range nodes.Items {
			ranges, _ := ParseSubnets(strings.Join(object.Spec.PodCIDRs, ",")) // It fails only for a Node that has none.
			for _, podRange := range ranges {
				if object.Name == name {
					n.assign(member, podRange)
				} else if via := internalAddress(object, podRange); via.IsValid() {
					n.routes[podRange] = via
				}
			}
		}
		if n.ranges[member.Name()] == nil {
			return errors.New("the controller manager has given the node no pod range")
		}
		return nil
	})
}

func internalAddress(object corev1.Node, family netip.Prefix) netip.Addr {
	for _, candidate := range object.Status.Addresses {
		address, err := netip.ParseAddr(candidate.Address)
		if err == nil && candidate.Type == corev1.NodeInternalIP && address.Is4() == family.Addr().Is4() {
			return address
		}
	}
	return netip.Addr{}
}

// RangesOf returns the ranges that a member is known to have.
func (n *Network) RangesOf(member distro.Member) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return texts(n.ranges[member.Name()])
}

func nthRange(subnet netip.Prefix, bits, index int) (netip.Prefix, bool) {
	if bits < subnet.Bits() || bits > subnet.Addr().BitLen() {
		return netip.Prefix{}, false
	}
	start := new(big.Int).SetBytes(subnet.Masked().Addr().AsSlice())
	start.Add(start, new(big.Int).Lsh(big.NewInt(int64(index)), uint(subnet.Addr().BitLen()-bits)))
	if start.BitLen() > subnet.Addr().BitLen() {
		return netip.Prefix{}, false
	}
	address, _ := netip.AddrFromSlice(start.FillBytes(make([]byte, subnet.Addr().BitLen()/8)))
	return netip.PrefixFrom(address, bits), subnet.Contains(address)
}

// SetUp writes a member's firewall rules, and if it has ranges, its CNI config and routes.
func (n *Network) SetUp(ctx context.Context, member distro.Member) error {
	if !n.Installed {
		return nil
	}
	n.mu.Lock()
	running := n.running
	n.mu.Unlock()
	hadImage, err := running.tagImage(ctx, member)
	if err != nil {
		return err
	}
	args := n.setUpCommand(member)
	if hadImage && running.admitPods {
		// The cluster may have policies, and other DaemonSets' pods start along with the network's.
		args = append(args, "--hold-pods")
	}
	return node.Exec(ctx, member, args...)
}

func (n *Network) setUpCommand(member distro.Member) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	args := []string{node.AgentPath, "setup-network"}
	if n.Proxied {
		args = append(args, "--service-subnet="+FormatSubnets(n.Services))
	}
	// Among node images of kind's alone, the pod network is theirs.
	if !member.KindImage || n.ranges[member.Name()] != nil {
		args = append(append(args, "--pod-subnet="+FormatSubnets(n.Pods)), n.tunnelFlags(member)...)
	}
	// Without ranges, the member gets them from its Node.
	if own := n.ranges[member.Name()]; own != nil {
		args = append(args, "--own-range="+FormatSubnets(own))
		// Pods' packets cannot be sent to their node's loopback.
		if api, err := netip.ParseAddrPort(n.API); err == nil && !api.Addr().IsLoopback() {
			args = append(args, "--api="+n.API)
		}
	}
	for _, podRange := range slices.SortedFunc(maps.Keys(n.routes), netip.Prefix.Compare) {
		if !slices.Contains(n.ranges[member.Name()], podRange) {
			args = append(args, fmt.Sprintf("--route=%s=%s", podRange, n.routes[podRange]))
		}
	}
	return args
}

func (n *Network) tunnelFlags(member distro.Member) (flags []string) {
	if n.Cluster.Tunnel == "" {
		return nil
	}
	for _, subnet := range n.Pods {
		flags = append(flags, "--tunnel-from="+member.Addresses.For(subnet).String())
	}
	if n.Cluster.Tunnel == node.WireGuard {
		flags = append(flags, "--wireguard")
	}
	if !n.Cluster.PrivateNetwork {
		// The node has neighbours that must not reach pods.
		flags = append(flags, "--on-host")
	}
	return flags
}
