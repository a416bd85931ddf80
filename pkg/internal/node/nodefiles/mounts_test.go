package nodefiles

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

func TestMountsThatWouldBeWrittenToAreRefused(t *testing.T) {
	empty, withCA := t.TempDir(), t.TempDir()
	if err := os.WriteFile(filepath.Join(withCA, "ca.crt"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	files := []tarstream.File{{Path: RegistryDir + "/corp.example/hosts.toml"}}
	at := func(target string) config.Mount { return config.Mount{HostPath: empty, ContainerPath: target} }
	ownCNI := config.Cluster{Networking: config.Networking{DisableDefaultCNI: true}}
	for _, test := range []struct {
		cluster config.Cluster
		mount   config.Mount
		// refusal is empty for a mount that is fine.
		refusal string
	}{
		{mount: at(RegistryDir + "/corp.example"), refusal: "corp.example/hosts.toml"},
		{mount: at(RegistryDir + "/corp.example/hosts.toml"), refusal: "remove the setting"},
		{mount: at(RegistryDir + "/corp.example/client.key")},
		{mount: at(RegistryDir + "/corp")},
		{mount: at("/usr/local/bin/"), refusal: "kindlike-agent"},
		{mount: at("/usr/local/bin/runsc")},
		{mount: at("/etc/kindlike"), refusal: "cluster.json"},
		{mount: at("/kind"), refusal: "/kind/"},
		{mount: at("/kind/manifests/default-cni.yaml")},
		{mount: at("/etc/cni"), refusal: "disableDefaultCNI"},
		{mount: at("/etc/cni"), cluster: ownCNI},
		{mount: at("/etc/containerd/config.toml")},
		{mount: at("/etc/resolv.conf")},
		{mount: at("/var/lib/kubelet")},
		{mount: at("/etc/kubernetes/pki")},
		{mount: at("/etc/kubernetes/pki/ca.key"), refusal: "its own CAs"},
		{mount: config.Mount{HostPath: withCA, ContainerPath: "/etc/kubernetes/pki"}, refusal: "pki/ca.crt"},
		{mount: config.Mount{HostPath: empty, ContainerPath: "/etc/kubernetes", ReadOnly: true}, refusal: "pki/ca.crt"},
		{mount: at("/etc/rancher"), cluster: config.Cluster{Distro: config.K3s}, refusal: "k3s/config.yaml"},
		{mount: at("/etc/rancher/k3s/registries.yaml"), cluster: config.Cluster{Distro: config.K3s}},
		{mount: at("/etc/k0s"), cluster: config.Cluster{Distro: config.K0s}, refusal: "k0s.yaml"},
		{mount: at("/etc/k0s")},
	} {
		test.cluster.Nodes = []config.Node{{ExtraMounts: []config.Mount{at("/data"), test.mount}}}
		err := CheckMounts(test.cluster.WithDefaults(), 0, files)
		switch {
		case test.refusal == "" && err != nil:
			t.Errorf("%s is refused: %v", test.mount.ContainerPath, err)
		case test.refusal == "":
		case err == nil || !strings.Contains(err.Error(), test.refusal) || !strings.Contains(err.Error(), "extraMounts[1]"):
			t.Errorf("%s: got %v, want a refusal with %q", test.mount.ContainerPath, err, test.refusal)
		}
	}
}
