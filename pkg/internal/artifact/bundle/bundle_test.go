package bundle

import (
	"os"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

func sealed(t *testing.T) *Bundle {
	version := kubeversion.Version{Minor: 34, Patch: "3"}
	b, err := Begin(t.TempDir(), version, "arm64", UpstreamImages(version, "1", "2", "3"))
	if err != nil {
		t.Fatal(err)
	}
	if b.Seal() == nil {
		t.Fatal("sealed a bundle with nothing in it")
	}
	for _, file := range b.files() {
		if err := b.Put(file, strings.NewReader(file)); err != nil {
			t.Fatal(err)
		}
	}
	if err := b.Seal(); err != nil {
		t.Fatal(err)
	}
	return b
}

func TestASealedBundleOpens(t *testing.T) {
	b, err := Open(sealed(t).Dir)
	if err != nil || b.Arch != "arm64" || b.Images[Proxy] != "registry.k8s.io/kube-proxy:v1.34.3" {
		t.Errorf("got %+v, %v", b, err)
	}
}

func TestOpenRefuses(t *testing.T) {
	for _, test := range []struct{ file, content, want string }{
		{"bin/kubelet", "changed", "does not match bin/kubelet"},
		{sumsFile, "", "does not match bin/containerd"},
		{manifestFile, `{"images": [], "formatVersion": 2}`, "format version 2"},
		{manifestFile, `{"formatVersion": 1, "distribution": "kubeadm"}`, "names no kube-apiserver image"},
	} {
		b := sealed(t)
		if err := os.WriteFile(b.Path(test.file), []byte(test.content), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := Open(b.Dir); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("want %q, got %v", test.want, err)
		}
	}
}
