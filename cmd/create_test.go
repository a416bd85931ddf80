package cmd

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kindlike/kindlike/cmd/internal/display"
	"github.com/kindlike/kindlike/pkg/cluster"
)

func TestACreateEndsWithAddressesAndCommandsToTry(t *testing.T) {
	addresses := []cluster.Address{
		{Kind: cluster.APIAddress, Address: "https://127.0.0.1:6443"},
		{Kind: cluster.RegistryAddress, Address: "localhost:5001"},
		{Kind: cluster.LoadBalancerAddresses, Address: "172.18.255.0/28"},
		{Kind: cluster.PortAddress, Address: "127.0.0.1:8080", Target: "dev-control-plane:80/tcp"},
	}
	const summary = `Created the cluster in 12.0s.
  API server:       https://127.0.0.1:6443
  Local registry:   localhost:5001
  LoadBalancer IPs: 172.18.255.0/28
  Published port:   127.0.0.1:8080 -> dev-control-plane:80/tcp
Try:
  `
	const setContext = "Set kubectl context to \"kind-dev\"\n"
	const push = "\n  docker tag app:dev localhost:5001/app:dev && docker push localhost:5001/app:dev\n"
	for kubeconfig, want := range map[string]string{
		"":         setContext + summary + "kubectl get nodes --context kind-dev" + push,
		"my file":  setContext + summary + "kubectl get nodes --context kind-dev --kubeconfig 'my file'" + push,
		os.DevNull: summary + "kindlike get kubeconfig --name dev" + push,
	} {
		var stderr strings.Builder
		(&app{display: display.New(&stderr)}).noteCreated("dev", kubeconfig, addresses, 12*time.Second)
		if diff := cmp.Diff(want, stderr.String()); diff != "" {
			t.Errorf("with the kubeconfig %q: %s", kubeconfig, diff)
		}
	}
}
