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

// Network is the address plan of a cluster.
type Network struct {
	PodSubnets, ServiceSubnets []netip.Prefix
	// API is the host and port by which nodes reach it.
	API    string
	Tunnel node.Tunnel
	// OnHosts is set if nodes have neighbours that must not reach pods.
	OnHosts bool
	// Proxied is set if kube-proxy will implement Services.
	Proxied bool

	mu sync.Mutex
	// ranges has those of the new members, and routes leads to every range that is known.
	ranges map[string][]netip.Prefix
	routes map[netip.Prefix]netip.Addr
	// running is what joining members have learnt of the cluster's network pods.
	running networkPods
}

// Describe takes whether this pod network is installed. Of another, only the subnets are known.
func (n *Network) Describe(installed bool) node.Network {
	described := node.Network{PodSubnets: n.PodSubnets, ServiceSubnets: n.ServiceSubnets}
	if installed {
		described.Tunnel = n.Tunnel
	}
	return described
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
func (n *Network) Allocate(cluster distro.Cluster, rangeBits func(subnet netip.Prefix) int) error {
	n.ranges, n.routes = map[string][]netip.Prefix{}, map[netip.Prefix]netip.Addr{}
	for _, subnet := range n.PodSubnets {
		for i, member := range cluster.Members {
			podRange, ok := nthRange(subnet, rangeBits(subnet), i)
			if !ok {
				return fmt.Errorf("the pod subnet %s has room for %d ranges of /%d, and there are %d nodes; "+
					"choose a larger subnet, or patch the controller manager's node-cidr-mask-size", subnet, i, rangeBits(subnet), len(cluster.Members))
			}
			if cluster.Bootstrapping {
				n.assign(member, podRange)
			}
		}
	}
	return nil
}

func (n *Network) assign(member distro.Member, podRange netip.Prefix) {
	n.ranges[member.Name()], n.routes[podRange] = append(n.ranges[member.Name()], podRange), member.Addresses.For(podRange)
}

// Learn takes a joining member's ranges from its Node, once Kubernetes has handed them out, and its routes from the others.
func (n *Network) Learn(ctx context.Context, api *kube.Client, member distro.Member, name string) error {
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
		if address, err := netip.ParseAddr(candidate.Address); err == nil && candidate.Type == corev1.NodeInternalIP && address.Is4() == family.Addr().Is4() {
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
	n.mu.Lock()
	running := n.running
	n.mu.Unlock()
	hadImage, err := running.supplyImage(ctx, member)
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
		args = append(args, "--service-subnet="+FormatSubnets(n.ServiceSubnets))
	}
	// Among node images of kind's alone, the pod network is theirs.
	if member.Images != nil || n.ranges[member.Name()] != nil {
		args = append(append(args, "--pod-subnet="+FormatSubnets(n.PodSubnets)), n.tunnelFlags(member)...)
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
	if n.Tunnel == "" {
		return nil
	}
	for _, subnet := range n.PodSubnets {
		flags = append(flags, "--tunnel-from="+member.Addresses.For(subnet).String())
	}
	if n.Tunnel == node.WireGuard {
		flags = append(flags, "--wireguard")
	}
	if n.OnHosts {
		flags = append(flags, "--on-host")
	}
	return flags
}
