package kubeadm

import (
	"context"
	"io"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// failsOnce says something and fails, the first time that it runs a command.
type failsOnce struct {
	node.Absent
	says string
	runs int
}

func (n *failsOnce) Run(_ context.Context, command node.Command) error {
	n.runs++
	if n.runs > 1 {
		return nil
	}
	_, _ = io.WriteString(command.Stderr, n.says)
	return node.ExitStatus(1)
}

func TestOnlyASlowAPIIsTriedAgain(t *testing.T) {
	const list = `Get "https://192.0.2.1:6443/apis/apps/v1/namespaces/kube-system/deployments"`
	for says, again := range map[string]bool{
		"couldn't retrieve DNS addon deployments: " + list + ": net/http: request canceled": true,
		"unable to create ConfigMap: etcdserver: request timed out":                         true,
		`unknown field "imageRepositry"`:                                                    false,
		`Get "https://registry.example/v2/": no such host`:                                  false,
	} {
		n := &failsOnce{says: says}
		err := runPhase(t.Context(), distro.Member{Node: n}, []string{"kubeadm"})
		if (err == nil) != again || (n.runs == 2) != again {
			t.Errorf("%s: %d runs, %v", says, n.runs, err)
		}
	}
}
