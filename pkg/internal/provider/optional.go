package provider

import (
	"context"
	"io"
	"net/netip"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/unused"
	"github.com/kindlike/kindlike/pkg/internal/engine"
	"github.com/kindlike/kindlike/pkg/internal/engine/doctor"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
)

// A provider or a backend need not have these interfaces. What needs one is refused, or left out, without it.

// NetworkChecker is a [Provider] whose machines may have firewalls.
type NetworkChecker interface {
	// CheckNetwork looks for what keeps the cluster's traffic from flowing between its machines, and through them.
	CheckNetwork(context.Context, node.HostRequirements, node.Network) (certain, suspected error)
}

// EngineProvider is a [Provider] whose machines run on a container engine, from which images are loaded too.
type EngineProvider interface {
	Engine() *engine.Engine
	WriteEngineInfo(context.Context, io.Writer) error
	// Diagnose checks whether the engine's machine could hold a cluster beside those that run.
	Diagnose(context.Context, *config.Cluster) ([]doctor.Finding, error)
}

// RegistryProvider is a [Provider] that can give a cluster a local registry.
type RegistryProvider interface {
	// EnsureRegistry returns when the registry answers on the cluster's network.
	EnsureRegistry(context.Context, *config.Cluster) error
	// StartRegistry does nothing for a cluster that has none.
	StartRegistry(context.Context) error
}

// ImageCacheProvider is a [Provider] that can have a cluster pull through a cache.
type ImageCacheProvider interface {
	// EnsureImageCache returns when the cache answers on the cluster's network.
	EnsureImageCache(context.Context, *config.Cluster) error
	// StartImageCache does nothing for a cluster that does not use it.
	StartImageCache(context.Context) error
}

// ServiceProxyProvider is a [Provider] that can pass traffic from outside to a cluster's Services.
type ServiceProxyProvider interface {
	EnsureServiceLoadBalancer(context.Context, ServiceAccountToken) error
	// RemoveServiceLoadBalancer calls release with its ranges once it has stopped. Without one, it does nothing.
	RemoveServiceLoadBalancer(ctx context.Context, release func([]netip.Prefix) error) error
	// Forwards are in the order of their host ports.
	Forwards(context.Context) ([]Forwarder, error)
	// AddForward returns the forward, with a free host port if it asked for none, once it serves.
	AddForward(context.Context, Forward, ServiceAccountToken) (Forward, error)
}

// ServiceAccountToken is how a proxy follows the cluster's Nodes and Services.
type ServiceAccountToken struct{ CA, Token []byte }

// Forward is a port of the host's loopback that leads into the cluster.
type Forward struct {
	HostPort int32
	Protocol config.Protocol
	// Service is "namespace/name". With neither that nor a Workload, Port is one of the nodes'.
	Service  string
	Workload Workload
	Port     int32
}

// Workload is a single pod, or an object that has pods.
type Workload struct {
	Namespace string `json:"namespace"`
	// Kind is in lower case, as in "deployment" or "pod".
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Selector is the label selector of the pods. It is empty for a single pod.
	Selector string `json:"selector,omitempty"`
}

// Forwarder is a forward that exists, and the machine that serves it.
type Forwarder struct {
	Forward
	Machine
}

// RegistryBackend is a [Backend] that keeps local registries.
type RegistryBackend interface {
	Registries(context.Context) ([]Registry, error)
	// DeleteRegistry removes one that Registries has listed, and its content.
	DeleteRegistry(context.Context, Registry) error
}

// Registry is a local registry, or the image cache. It belongs to no cluster.
type Registry struct {
	// Cache is set for the image cache, which has no Port. It is empty if the cache cannot say.
	Cache    *protocol.ImageCacheUsage
	Port     localregistry.Port
	Provider config.Provider
	// State is the engine's word, or "missing" if only the content is left.
	State    string
	Clusters []string
}

// PruneBackend is a [Backend] on which things pile up.
type PruneBackend interface {
	// Prunable returns what no cluster uses, and a function to call once the items are not needed.
	// With all, that includes what a new cluster would use.
	Prunable(ctx context.Context, store cache.Cache, all bool) (items []unused.Item, release func(), err error)
}
