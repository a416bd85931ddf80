package release

import (
	"fmt"

	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
)

const (
	containerdVersion = "2.3.6"
	runcVersion       = "1.4.3"
	cniVersion        = "1.9.1"
	debianImage       = "docker.io/library/debian:trixie-slim"

	defaultMinor = 37
)

// series is what goes with one minor version of Kubernetes: the patch release that "1.x"
// means, and the image tags that its kubeadm asks for.
type series struct {
	patch, etcd, coreDNS, pause string
}

// catalog is built in because the client may be unable to run a Linux kubeadm to ask it.
var catalog = map[int]series{
	30: {"14", "3.5.15-0", "v1.11.3", "3.9"},
	31: {"14", "3.5.24-0", "v1.11.3", "3.10"},
	32: {"13", "3.5.24-0", "v1.11.3", "3.10"},
	33: {"13", "3.5.24-0", "v1.12.0", "3.10"},
	34: {"11", "3.6.5-0", "v1.12.1", "3.10.1"},
	35: {"8", "3.6.6-0", "v1.13.1", "3.10.1"},
	36: {"5", "3.6.8-0", "v1.14.2", "3.10.2"},
	37: {"1", "3.7.0-0", "v1.14.6", "3.10.2"},
}

// catalogMinor maps a Kubernetes that is newer than the catalog to the catalog's newest series.
func catalogMinor(v kubeversion.Version) int { return min(v.Minor, defaultMinor) }

// asset is a published file, and what the bundle takes from it.
type asset struct {
	// url and sumsURL lack their scheme, so that a mirror's URL can be prefixed.
	url, sumsURL string
	// A bare binary is stored as file. Of a gzipped archive, the entries are.
	file    string
	entries map[string]string
}

func assets(v kubeversion.Version, arch string) []asset {
	containerd := onGitHub("containerd/containerd", containerdVersion, "containerd-static-%s-linux-%s.tar.gz", arch)
	runc := "github.com/opencontainers/runc/releases/download/v" + runcVersion + "/runc."
	cni := onGitHub("containernetworking/plugins", cniVersion, "cni-plugins-linux-%[2]s-v%[1]s.tgz", arch)
	crictlVersion := fmt.Sprintf("1.%d.0", catalogMinor(v))
	crictl := onGitHub("kubernetes-sigs/cri-tools", crictlVersion, "crictl-v%s-linux-%s.tar.gz", arch)
	return []asset{
		kubernetesBinary(v, arch, "kubeadm"),
		kubernetesBinary(v, arch, "kubelet"),
		kubernetesBinary(v, arch, "kubectl"),
		{url: runc + arch, sumsURL: runc + "sha256sum", file: "bin/runc"},
		{url: crictl, sumsURL: crictl + ".sha256", entries: map[string]string{"crictl": "bin/crictl"}},
		{url: containerd, sumsURL: containerd + ".sha256sum", entries: map[string]string{
			"bin/containerd": "bin/containerd", "bin/ctr": "bin/ctr",
			"bin/containerd-shim-runc-v2": "bin/containerd-shim-runc-v2",
		}},
		{url: cni, sumsURL: cni + ".sha256", entries: map[string]string{
			"host-local": "cni/host-local", "loopback": "cni/loopback", "portmap": "cni/portmap", "ptp": "cni/ptp",
		}},
	}
}

// onGitHub returns the URL of a release's file. The pattern of its name takes the version and the architecture.
func onGitHub(repository, version, pattern, arch string) string {
	return "github.com/" + repository + "/releases/download/v" + version + "/" + fmt.Sprintf(pattern, version, arch)
}

func kubernetesBinary(v kubeversion.Version, arch, name string) asset {
	url := fmt.Sprintf("dl.k8s.io/release/%s/bin/linux/%s/%s", v, arch, name)
	return asset{url: url, sumsURL: url + ".sha256", file: "bin/" + name}
}
