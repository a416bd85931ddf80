package node

import "github.com/kindlike/kindlike/pkg/config"

// HostRequirements are what a provider must know of a distribution to check machines for it,
// to stop and start it, and to remove it again.
type HostRequirements struct {
	// ControlPlaneCPUs and MemoryMB are the least that a machine must have.
	ControlPlaneCPUs int
	MemoryMB         map[config.Role]int
	// ForwardsIPv6 is set if the distribution turns that on in an IPv4 cluster too.
	ForwardsIPv6 bool

	// APIPort is where control planes serve the API, and Ports are the others by which they reach each other.
	APIPort int
	Ports   []int
	// TunnelsToKubelets is set if control planes reach kubelets through connections that those make to the API's port.
	TunnelsToKubelets bool
	// KubeletsScraped is set if a pod on any node must reach every kubelet.
	KubeletsScraped bool
	// LocalPorts must be free too, and on a control plane with its own etcd, so must EtcdPorts.
	LocalPorts map[config.Role][]int
	EtcdPorts  []int

	// AdminKubeconfig is where a control plane has that.
	AdminKubeconfig string
	// Leases are those that the control planes compete for, besides Kubernetes' own.
	Leases []string
	// Services names the unit that the distribution writes for each role. With none, it needs a plain kubelet.
	Services map[config.Role]string
	// KubeletUnit is the plain kubelet's unit file, for machines whose image has none.
	KubeletUnit []byte
	// UpdateServices, if set, is a command that mends the units that an earlier kindlike wrote. It runs before a stop.
	UpdateServices []string
	// Scripts are those that the distribution puts on hosts.
	Scripts Scripts
	// OwnContainerd is set if the distribution starts a containerd in place of the machine's.
	OwnContainerd bool
	// ListImages, if set, is a shell command that prints the images which the distribution pulls unless they are there.
	ListImages string

	// Paths are the files and directories that the distribution makes. Contents are directories that it fills.
	Paths, Contents []string
	// Mounts are the beginnings of the paths at which the distribution mounts things.
	Mounts []string
	// InstallMarkers show an install that is not ours. Wipe, if set, is the command that removes one.
	InstallMarkers, Wipe []string
}

// Scripts are paths. Both are empty for a plain kubelet.
type Scripts struct {
	// KillAll stops the service and all pods. It takes the seconds that they have to end.
	KillAll string `json:"killAll,omitempty"`
	// Uninstall does that, and then runs the agent's reset-host with its arguments.
	Uninstall string `json:"uninstall,omitempty"`
}
