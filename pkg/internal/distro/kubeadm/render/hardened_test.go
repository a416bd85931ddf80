package render

import (
	"path"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/distro"
)

func TestOnlyAStricterAPIServerChangesProbesAndPulls(t *testing.T) {
	probes, pulls := path.Base(TCPProbesPatch), path.Base(ImagesEnv)
	d := defaults{
		renderer: &renderer{Cluster: distro.Cluster{Config: &config.Cluster{}, Capabilities: containers}},
		member:   distro.Member{Images: bundle.Images{bundle.CoreDNS: "example/dns:1"}},
	}
	for flags, want := range map[string]struct{ controlPlane, worker string }{
		"":                         {},
		"anonymous-auth true":      {},
		"anonymous-auth False":     {controlPlane: probes},
		"authentication-config /a": {controlPlane: probes},
		"disable-admission-plugins AlwaysPullImages":                {},
		"enable-admission-plugins NodeRestriction,AlwaysPullImages": {pulls, pulls},
	} {
		for role, want := range map[config.Role]string{config.ControlPlane: want.controlPlane, config.Worker: want.worker} {
			var got string
			for _, file := range d.hardenedFiles(d.args(strings.Fields(flags)), role == config.ControlPlane) {
				got += path.Base(file.Path)
			}
			if got != want {
				t.Errorf("%q, %s: got %q", flags, role, got)
			}
		}
	}
}
