package release

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

func TestTheDefaultDownloadsForARM(t *testing.T) {
	t.Setenv(FileMirrorVariable, "")
	s, err := New(kubeversion.Version{}, "arm64", cache.Cache{})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, a := range assets(s.version, s.arch) {
		got = append(got, FileURL(a.sumsURL))
	}
	if diff := cmp.Diff([]string{
		"https://dl.k8s.io/release/v1.37.1/bin/linux/arm64/kubeadm.sha256",
		"https://dl.k8s.io/release/v1.37.1/bin/linux/arm64/kubelet.sha256",
		"https://dl.k8s.io/release/v1.37.1/bin/linux/arm64/kubectl.sha256",
		"https://github.com/opencontainers/runc/releases/download/v1.4.3/runc.sha256sum",
		"https://github.com/kubernetes-sigs/cri-tools/releases/download/v1.37.0/crictl-v1.37.0-linux-arm64.tar.gz.sha256",
		"https://github.com/containerd/containerd/releases/download/v2.3.6/" +
			"containerd-static-2.3.6-linux-arm64.tar.gz.sha256sum",
		"https://github.com/containernetworking/plugins/releases/download/v1.9.1/cni-plugins-linux-arm64-v1.9.1.tgz.sha256",
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestEveryMinorFromTheOldestOnHasCompanions(t *testing.T) {
	for minor := kubeversion.OldestMinor; minor <= defaultMinor+2; minor++ {
		s, err := New(kubeversion.Version{Minor: minor, Patch: "0"}, "amd64", cache.Cache{})
		if err != nil || s.images()[bundle.Etcd] == "registry.k8s.io/etcd:" {
			t.Errorf("1.%d: %v", minor, err)
		}
	}
	if _, err := New(kubeversion.Version{Minor: defaultMinor + 1}, "amd64", cache.Cache{}); err == nil {
		t.Error("guessed the patch release of an unknown minor")
	}
}
