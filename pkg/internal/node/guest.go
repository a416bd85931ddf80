package node

import "github.com/kindlike/kindlike/pkg/config"

// HostRequirements is what a provider must know of the distribution on its machines, to check them, to stop
// and start it, and to take it away again.
type HostRequirements struct {
	// APIPort is where control planes serve the API, and Ports are the others by which they reach each other.
	APIPort int
	Ports   []int
	// TunnelsToKubelets is set if control planes reach kubelets through connections that those make to the API's port.
	TunnelsToKubelets bool
	// LocalPorts are further ones that must be free, for each role.
	LocalPorts map[config.Role][]int
	// Leases are those that its control planes compete for, besides Kubernetes' own.
	Leases []string
	// Services names the unit that the distribution writes for each role. With none, it needs a plain kubelet.
	Services map[config.Role]string
	// UpdateServices, if set, is a command that mends the units that an earlier kindlike wrote. It runs just before a stop.
	UpdateServices []string
	// Scripts are those that it puts on hosts.
	Scripts Scripts
	// OwnContainerd is set if it starts a containerd in place of the machine's.
	OwnContainerd bool

	// Paths are the files and directories that it makes. Contents are directories that it fills, and that may exist.
	Paths, Contents []string
	// Mounts are the beginnings of the paths at which it mounts things.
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
