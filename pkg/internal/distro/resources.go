package distro

import (
	"fmt"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/config"
)

// configDirMinor is the first Kubernetes 1.x whose kubelet takes --config-dir without a switch.
const configDirMinor = 30

// KubeletConfigDir is the --config-dir of a member that has a size, or else "". The node's boot writes there
// what the kubelet must reserve, so that no rendered config depends on the machine.
func (m Member) KubeletConfigDir() string {
	if m.Desired.Resources == (config.Resources{}) {
		return ""
	}
	return protocol.KubeletConfigDir
}

// CheckResources refuses a size that a member's kubelet cannot be told of.
func (c Cluster) CheckResources() error {
	for _, member := range c.Members {
		if member.KubeletConfigDir() != "" && member.Version.Minor < configDirMinor {
			return fmt.Errorf("%s: needs Kubernetes 1.%d, and the node has %s; remove it, or choose a later version",
				c.Config.Locate(fmt.Sprintf("nodes[%d].resources", member.Index)), configDirMinor, member.Version.Bare())
		}
	}
	return nil
}
