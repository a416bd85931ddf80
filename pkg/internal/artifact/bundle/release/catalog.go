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

// catalogMinor gives a Kubernetes newer than this program the newest companions that it knows.
func catalogMinor(v kubeversion.Version) int { return min(v.Minor, defaultMinor) }

// asset is a published file, and what the bundle takes from it.
type asset struct {
	// url and sumsURL lack their scheme, so that a mirror can be put in front.
	url, sumsURL string
	// A bare program is stored as file. Of a gzipped archive, the entries are.
	file    string
	entries map[string]string
}

func assets(v kubeversion.Version, arch string) []asset {
	containerd := fmt.Sprintf("github.com/containerd/containerd/releases/download/v%s/containerd-static-%[1]s-linux-%s.tar.gz", containerdVersion, arch)
	runc := fmt.Sprintf("github.com/opencontainers/runc/releases/download/v%s/runc.", runcVersion)
	cni := fmt.Sprintf("github.com/containernetworking/plugins/releases/download/v%s/cni-plugins-linux-%s-v%[1]s.tgz", cniVersion, arch)
	crictl := fmt.Sprintf("github.com/kubernetes-sigs/cri-tools/releases/download/v1.%d.0/crictl-v1.%[1]d.0-linux-%s.tar.gz", catalogMinor(v), arch)
	return []asset{
		kubernetesProgram(v, arch, "kubeadm"),
		kubernetesProgram(v, arch, "kubelet"),
		kubernetesProgram(v, arch, "kubectl"),
		{url: runc + arch, sumsURL: runc + "sha256sum", file: "bin/runc"},
		{url: crictl, sumsURL: crictl + ".sha256", entries: map[string]string{"crictl": "bin/crictl"}},
		{url: containerd, sumsURL: containerd + ".sha256sum", entries: map[string]string{
			"bin/containerd": "bin/containerd", "bin/containerd-shim-runc-v2": "bin/containerd-shim-runc-v2", "bin/ctr": "bin/ctr",
		}},
		{url: cni, sumsURL: cni + ".sha256", entries: map[string]string{
			"host-local": "cni/host-local", "loopback": "cni/loopback", "portmap": "cni/portmap", "ptp": "cni/ptp",
		}},
	}
}

func kubernetesProgram(v kubeversion.Version, arch, name string) asset {
	url := fmt.Sprintf("dl.k8s.io/release/%s/bin/linux/%s/%s", v, arch, name)
	return asset{url: url, sumsURL: url + ".sha256", file: "bin/" + name}
}
