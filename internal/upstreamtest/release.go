package upstreamtest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// PublishBinaries publishes those of Kubernetes 1.34.3. read returns a file of a bundle, such as "bin/runc".
func (u *Upstream) PublishBinaries(arch string, read func(file string) []byte) {
	bare := func(url string) string { return fmt.Sprintf("%x", sha256.Sum256(u.File(url))) }
	named := func(url string) string { return bare(url) + "  " + path.Base(url) + "\n" }

	// The sum has neither a name nor a newline.
	for _, binary := range []string{"kubeadm", "kubelet", "kubectl"} {
		url := "/dl.k8s.io/release/v1.34.3/bin/linux/" + arch + "/" + binary
		u.put(url, read("bin/"+binary))
		u.put(url+".sha256", []byte(bare(url)))
	}

	// containerd's Makefile (pack_release, static-release), v2.3.4: the archive has the directory, and a fourth binary.
	url := "/github.com/containerd/containerd/releases/download/v2.3.6/containerd-static-2.3.6-linux-" + arch + ".tar.gz"
	u.put(url, tarGz(map[string][]byte{
		"bin/": nil, "bin/containerd": read("bin/containerd"), "bin/containerd-stress": []byte("unwanted"),
		"bin/containerd-shim-runc-v2": read("bin/containerd-shim-runc-v2"), "bin/ctr": read("bin/ctr"),
	}))
	u.put(url+".sha256sum", []byte(named(url)))

	// runc's script/release_build.sh and release_sign.sh, v1.4.3: one signed list has every architecture, and the source.
	url = "/github.com/opencontainers/runc/releases/download/v1.4.3/runc." + arch
	u.put(url, read("bin/runc"))
	other := strings.Repeat("0", 64) + "  runc."
	u.put(path.Dir(url)+"/runc.sha256sum", []byte("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\n"+
		other+"armel\n"+named(url)+other+"tar.xz\n-----BEGIN PGP SIGNATURE-----\n\nAAAA\n-----END PGP SIGNATURE-----\n"))

	// containernetworking/plugins .github/workflows/release.yaml, v1.9.1: the archive is of ".".
	url = "/github.com/containernetworking/plugins/releases/download/v1.9.1/cni-plugins-linux-" + arch + "-v1.9.1.tgz"
	u.put(url, tarGz(map[string][]byte{
		"./": nil, "./LICENSE": nil, "./host-device": []byte("unwanted"), "./host-local": read("cni/host-local"),
		"./loopback": read("cni/loopback"), "./portmap": read("cni/portmap"), "./ptp": read("cni/ptp"),
	}))
	u.put(url+".sha256", []byte(named(url)))

	// cri-tools' hack/release.sh, v1.34.0: the sum has a newline and no name.
	url = "/github.com/kubernetes-sigs/cri-tools/releases/download/v1.34.0/crictl-v1.34.0-linux-" + arch + ".tar.gz"
	u.put(url, tarGz(map[string][]byte{"crictl": read("bin/crictl")}))
	u.put(url+".sha256", []byte(bare(url)+"\n"))
}

// PublishImages publishes those of Kubernetes 1.34.3, but not Debian. read returns a bundle's image, such as "etcd".
//
// They all get two more layers, of which the second deletes "/deleted" from the first and leaves "/layered". So they
// share layers, as the control plane's do, which have one base (Kubernetes' build/server-image/Dockerfile, v1.37.1).
func (u *Upstream) PublishImages(arch string, read func(role string) v1.Image) {
	lower := Layer(map[string][]byte{"deleted": nil, "layered": nil})
	upper := Layer(map[string][]byte{".wh.deleted": nil})
	for role, name := range map[string]string{
		"kube-apiserver":          "registry.k8s.io/kube-apiserver:v1.34.3",
		"kube-controller-manager": "registry.k8s.io/kube-controller-manager:v1.34.3",
		"kube-scheduler":          "registry.k8s.io/kube-scheduler:v1.34.3",
		"kube-proxy":              "registry.k8s.io/kube-proxy:v1.34.3",
		"etcd":                    "registry.k8s.io/etcd:3.6.5-0",
		"coredns":                 "registry.k8s.io/coredns/coredns:v1.12.1",
		"pause":                   "registry.k8s.io/pause:3.10.1",
		"local-path-provisioner":  "docker.io/rancher/local-path-provisioner:v0.0.37",
		"busybox":                 "docker.io/library/busybox:1.37.0",
	} {
		u.PublishIndex(name, arch, must(mutate.AppendLayers(read(role), lower, upper)))
	}
}

// Debian is the name of the image that a node's system comes from.
const Debian = "docker.io/library/debian:trixie-slim"

// Layer returns a layer of executable files.
func Layer(files map[string][]byte) v1.Layer {
	packed := tarGz(files)
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil }
	return must(tarball.LayerFromOpener(open))
}

// tarGz takes a name that ends in a slash for a directory.
func tarGz(files map[string][]byte) []byte {
	var packed bytes.Buffer
	packer := must(gzip.NewWriterLevel(&packed, gzip.BestSpeed))
	archive := tar.NewWriter(packer)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		// A header that is refused fails the write too.
		_ = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))})
		must(archive.Write(files[name]))
	}
	_ = errors.Join(archive.Close(), packer.Close()) // A buffer takes everything.
	return packed.Bytes()
}
