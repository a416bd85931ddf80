package planner

import (
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
)

func TestANewNodeGetsTheSizeOfItsSiblings(t *testing.T) {
	large, small := config.Resources{CPU: "4", Memory: "8Gi"}, config.Resources{CPU: "1", Memory: "1Gi"}
	controlPlane := config.Node{Role: config.ControlPlane, Resources: large}
	for name, test := range map[string]struct {
		siblings    []config.Node
		asked, want config.Resources
	}{
		"the first worker":  {siblings: []config.Node{controlPlane}, want: large},
		"another worker":    {siblings: []config.Node{controlPlane, {Role: config.Worker, Resources: small}}, want: small},
		"unlimited workers": {siblings: []config.Node{controlPlane, {Role: config.Worker}}},
		"its own memory": {
			[]config.Node{controlPlane}, config.Resources{Memory: "2Gi"}, config.Resources{CPU: "4", Memory: "2Gi"},
		},
	} {
		added := likeItsSiblings(config.Node{Role: config.Worker, Resources: test.asked}, test.siblings)
		if added.Resources != test.want {
			t.Errorf("%s: got %v, want %v", name, added.Resources, test.want)
		}
	}
}
