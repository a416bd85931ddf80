package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/secret"
)

func TestAPlanHoldsNoSecret(t *testing.T) {
	for name, text := range map[string]string{
		"containerd": `containerdConfigPatches:
- |
  [plugins."io.containerd.grpc.v1.cri".registry.configs."r.example".auth]
    password = "MARKER"
    auth = "MARKER"
    identitytoken = "MARKER"
  [plugins."io.containerd.grpc.v1.cri".registry.headers]
    Authorization = ["Bearer MARKER"]`,
		"kubeadm": `kubeadmConfigPatches:
- "kind: InitConfiguration\nbootstrapTokens: [{token: MARKER}]\ncertificateKey: MARKER"
- "kind: ClusterConfiguration\napiServer: {extraEnvs: [{name: HTTPS_PROXY, value: 'me:MARKER@proxy'}]}"
nodes: [{env: {A: MARKER}}]`,
		"k3s": "distro: k3s\ndistroConfig: {etcd-s3-secret-key: MARKER, etcd-s3-proxy: 'http://me:MARKER@proxy'}",
		"k0s": "distro: k0s\ndistroConfig: {spec: {extensions: {helm: {repositories: [{name: r, password: MARKER}]}}}}",
	} {
		desired, err := config.Parse(strings.NewReader("kind: Cluster\napiVersion: kindlike/v1alpha1\n"+text), "c.yaml")
		if err != nil {
			t.Fatal(name, err)
		}
		plan, err := new(Manager).PlanCreate(desired, CreateOptions{})
		if err != nil {
			t.Fatal(name, err)
		}
		shown := plan.Nodes[0].DistroConfig
		if name == "containerd" {
			shown = plan.Nodes[0].ContainerdConfig
		}
		if strings.Contains(fmt.Sprint(*plan), "MARKER") || !strings.Contains(shown, secret.Placeholder) {
			t.Errorf("%s: got %v", name, *plan)
		}
	}
}
