package container

import (
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

func TestAForwardIsReadBackFromItsLabel(t *testing.T) {
	web := provider.Workload{Namespace: "shop", Kind: "deployment", Name: "web", Selector: "app=web,tier in (a,b)"}
	for label, forwards := range map[string][]provider.Forward{
		// The first release can read these.
		forwardLabel: {
			{HostPort: 1, Protocol: config.TCP, Port: 30080},
			{HostPort: 2, Protocol: config.UDP, Service: "kube-system/kube-dns", Port: 53},
		},
		workloadForwardLabel: {{HostPort: 3, Protocol: config.TCP, Workload: web, Port: 80}},
	} {
		for _, f := range forwards {
			var d definition
			d.Labels = map[string]string{}
			d.forward(f)
			if got, known := forwardIn(d.Labels); !known || got != f || d.Labels[label] == "" {
				t.Errorf("%+v is stored as %v, and read as %+v", f, d.Labels, got)
			}
		}
	}
	if f, known := forwardIn(map[string]string{"kindlike.forward.v3": "{}"}); known {
		t.Errorf("a later format is read as %+v", f)
	}
}
