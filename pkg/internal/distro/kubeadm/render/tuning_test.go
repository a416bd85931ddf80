package render

import (
	"path"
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
		for _, file := range d.podPatches(clusterConfiguration{}) {
			patched += strings.Count(string(file.Data), "livenessProbe")
		}
		if patched != want {
			t.Errorf("%s: %d liveness probes are patched, want %d", provider, patched, want)
		}
	}
}

func TestGOGCIsSetOnlyInContainersAndYieldsToTheUsers(t *testing.T) {
	var withOwn clusterConfiguration
	withOwn.Etcd.Local.ExtraEnvs = []arg{{Name: "GOGC", Value: "50"}}
	for name, c := range map[string]struct {
		onHost, noTuning bool
		patched          clusterConfiguration
		want             string
	}{
		"containers":     {want: "etcd kube-apiserver kube-controller-manager kube-scheduler"},
		"the user's own": {patched: withOwn, want: "kube-apiserver kube-controller-manager kube-scheduler"},
		"hosts":          {onHost: true},
		"noTuning":       {noTuning: true},
	} {
		cluster := distro.Cluster{Config: &config.Cluster{NoTuning: c.noTuning}}
		cluster.SharedKernel = !c.onHost
		var pods []string
		for _, file := range (defaults{renderer: &renderer{Cluster: cluster}}).podPatches(c.patched) {
			if strings.Contains(string(file.Data), "GOGC") {
				pod, _, _ := strings.Cut(path.Base(file.Path), "!")
				pods = append(pods, pod)
			}
		}
		if got := strings.Join(pods, " "); got != c.want {
			t.Errorf("%s: GOGC is set for %q, want %q", name, got, c.want)
		}
	}
}

var containers = node.Capabilities{
	ProvisionsMachines: true, NodeImages: true, SharedKernel: true, PrivateNetwork: true, PowersOff: true,
}
