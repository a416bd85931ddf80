// Package localregistry has the names by which the host and clusters know the local registry.
package localregistry

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/kindlike/kindlike/pkg/config"
)

// InnerPort is where a registry listens in its container.
const InnerPort = 5000

// Port is a registry's port on the host's loopback, which tells it from others.
type Port int32

// Name is the name of the registry's container and volume.
func (p Port) Name() string { return fmt.Sprint("kindlike-registry-", int32(p)) }

// Host is how images name the registry.
func (p Port) Host() string { return fmt.Sprint("localhost:", int32(p)) }

// InnerHost is how nodes and pods reach the registry.
func (p Port) InnerHost() string { return fmt.Sprint(p.Name(), ":", InnerPort) }

// AllRegistries returns all the registries that a cluster's nodes are told of.
func AllRegistries(cluster *config.Cluster) []config.Registry {
	p := Port(cluster.RegistryPort)
	if p == 0 {
		return cluster.Registries
	}
	mirrors := []string{"http://" + p.InnerHost()}
	return slices.Concat(cluster.Registries, []config.Registry{
		{Name: p.Host(), Mirrors: mirrors, PlainHTTP: true},
		{Name: fmt.Sprint("127.0.0.1:", int32(p)), Mirrors: mirrors, PlainHTTP: true},
		{Name: p.InnerHost(), PlainHTTP: true},
	})
}

// Advertisement is the ConfigMap of KEP-1755, in which Tilt and Skaffold look for a registry.
func (p Port) Advertisement() *corev1apply.ConfigMapApplyConfiguration {
	return corev1apply.ConfigMap("local-registry-hosting", metav1.NamespacePublic).WithData(map[string]string{
		"localRegistryHosting.v1": fmt.Sprintf("host: %q\nhostFromClusterNetwork: %q\n", p.Host(), p.InnerHost()),
	})
}
