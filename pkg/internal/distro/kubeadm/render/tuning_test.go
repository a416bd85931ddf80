package render

import (
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

func TestHostsKeepKubeadmsLivenessProbes(t *testing.T) {
	for provider, want := range map[config.Provider]int{config.DockerProvider: 4, config.SSHProvider: 0} {
		cluster := distro.Cluster{Config: &config.Cluster{}}
		cluster.SharedKernel = provider != config.SSHProvider
		d := defaults{renderer: &renderer{Cluster: cluster}}
		var patched int
		for _, file := range d.probePatches() {
			patched += strings.Count(string(file.Data), "livenessProbe")
		}
		if patched != want {
			t.Errorf("%s: %d liveness probes are patched, want %d", provider, patched, want)
		}
	}
}

var containers = node.Capabilities{
	ProvisionsMachines: true, NodeImages: true, SharedKernel: true, PrivateNetwork: true, PowersOff: true,
}
