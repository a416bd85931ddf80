package cluster

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
)

// CreateOptions say how to create a cluster. Every field may be empty.
type CreateOptions struct {
	// KubernetesVersion and Source choose the node image, as in [BuildOptions]. It is built on first use.
	KubernetesVersion string
	Source            string
	// Image names a node image instead, for every node: one of kindlike's, or one of kind's.
	Image string

	// Kubeconfig is the file to add the cluster to. The default follows kubectl's rules.
	// With [os.DevNull], no file is changed.
	Kubeconfig string
	// Timeout bounds the whole call, but for getting the node image and other software. The default is [DefaultTimeout].
	Timeout time.Duration
	// NoWait returns once the nodes have joined, before the cluster is usable.
	NoWait bool
	// Retain keeps the nodes of a cluster that failed, to look into.
	Retain bool
	// Force wipes a k0s that kindlike did not install, and its data, off new hosts. It is only for k0s on hosts.
	Force bool
	// InstallPackages has new hosts install the packages that they lack, with apt-get or dnf. Those stay after a delete.
	InstallPackages bool
	// FromSnapshot is a snapshot's name, or the path of an exported one. The new cluster gets its objects, volumes and
	// images, and keys of its own. The snapshot's config fills in what the given one leaves empty.
	// To turn one of its settings off, give false in a config from [config.Load] or [config.Parse].
	FromSnapshot string
	// Ready, if set, is called once the cluster is usable, with the addresses of what it serves.
	Ready func([]Address)
}

// AddressKind says what is at an [Address]. Later versions may add kinds.
type AddressKind string

// The kinds of address.
const (
	// APIAddress is the URL of the Kubernetes API.
	APIAddress AddressKind = "api"
	// RegistryAddress starts the names of the local registry's images.
	RegistryAddress AddressKind = "registry"
	// LoadBalancerAddresses is a range from which Services of type LoadBalancer get their addresses.
	LoadBalancerAddresses AddressKind = "load-balancer"
	// IngressAddress is a URL of the add-on ingress. There is one for HTTP and one for HTTPS.
	IngressAddress AddressKind = "ingress"
	// PortAddress is a host and a port that lead to a node's port.
	PortAddress AddressKind = "port"
)

// Address is a way into a cluster.
type Address struct {
	Kind    AddressKind
	Address string
	// Target is set for a port, and is like "kind-worker:80/tcp".
	Target string
}

func addressesOf(desired *config.Cluster, access lifecycle.Access, ingressURLs ...string) []Address {
	addresses := []Address{{Kind: APIAddress, Address: access.Server}}
	if port := localregistry.Port(desired.RegistryPort); port != 0 {
		addresses = append(addresses, Address{Kind: RegistryAddress, Address: port.Host()})
	}
	for _, pool := range access.Infrastructure.ServiceAddresses {
		addresses = append(addresses, Address{Kind: LoadBalancerAddresses, Address: pool})
	}
	for _, url := range ingressURLs {
		addresses = append(addresses, Address{Kind: IngressAddress, Address: url})
	}
	for _, machine := range access.Infrastructure.Machines {
		for _, port := range machine.Ports {
			// Each control plane publishes its API server too, for tools that were written for kind.
			if !isMapped(desired, machine.Name(), port) {
				continue
			}
			addresses = append(addresses, Address{
				Kind:    PortAddress,
				Address: net.JoinHostPort(port.ListenAddress, fmt.Sprint(port.HostPort)),
				Target:  fmt.Sprintf("%s:%d/%s", machine.Name(), port.ContainerPort, strings.ToLower(string(port.Protocol))),
			})
		}
	}
	return addresses
}

func isMapped(desired *config.Cluster, node string, port config.PortMapping) bool {
	i := slices.Index(desired.NodeNames(), node)
	return i >= 0 && slices.ContainsFunc(desired.Nodes[i].ExtraPortMappings, func(m config.PortMapping) bool {
		return m.ContainerPort == port.ContainerPort && m.Protocol == port.Protocol
	})
}

// Create creates a cluster, adds it to the kubeconfig, and makes it the current context.
// A nil config is a one-node cluster.
//
// Success means usable: every node is Ready, the default ServiceAccount is there, and cluster
// DNS answers. Of a cluster that cannot get so far by itself, such as one with no CNI plugin,
// Create waits for what it can. The config's images and manifests come after that.
// On failure, or when ctx ends, Create removes what it made before it returns.
func (m *Manager) Create(ctx context.Context, desired *config.Cluster, options CreateOptions) error {
	_, err := m.apply(ctx, desired, ApplyOptions{CreateOptions: options}, true)
	return err
}
