package distro

import (
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// WithKubernetes adds to a distribution's own requirements those of Kubernetes' components.
func WithKubernetes(own node.HostRequirements, settings *config.Cluster) node.HostRequirements {
	// The kubelet's two ports, and kube-proxy's.
	everywhere := []int{10248, 10250}
	if settings.Networking.KubeProxyMode != config.NoProxy {
		everywhere = append(everywhere, 10249, 10256)
	}
	// The controller manager's port, and the scheduler's.
	controllers := []int{10257, 10259}
	own.LocalPorts = map[config.Role][]int{
		config.ControlPlane: slices.Concat(everywhere, controllers, own.LocalPorts[config.ControlPlane]),
		config.Worker:       slices.Concat(everywhere, own.LocalPorts[config.Worker]),
	}
	own.EtcdPorts = slices.Concat([]int{2379, 2380}, own.EtcdPorts)
	// These are what kubeadm's preflight asks for. Every control plane here runs a kubelet too, so they hold for all.
	own.ControlPlaneCPUs = 2
	own.MemoryMB = map[config.Role]int{config.ControlPlane: 1700, config.Worker: 512}
	own.KubeletsScraped = settings.HasAddon(config.Metrics)
	own.AdminKubeconfig = AdminKubeconfig
	own.Contents = slices.Concat([]string{"/etc/kubernetes", "/var/lib/kubelet"}, own.Contents)
	return own
}
