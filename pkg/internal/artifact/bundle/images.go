package bundle

import "github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"

// Role is what an image is for.
type Role string

// The images of a bundle.
const (
	APIServer         Role = "kube-apiserver"
	ControllerManager Role = "kube-controller-manager"
	Scheduler         Role = "kube-scheduler"
	Proxy             Role = "kube-proxy"
	Etcd              Role = "etcd"
	CoreDNS           Role = "coredns"
	Pause             Role = "pause"
	Provisioner       Role = "local-path-provisioner"
	// Busybox makes and removes the provisioner's directories.
	Busybox Role = "busybox"
)

// Roles lists every image that a bundle has.
var Roles = []Role{APIServer, ControllerManager, Scheduler, Proxy, Etcd, CoreDNS, Pause, Provisioner, Busybox}

// File is where a bundle has the image, in the format of "docker save".
func (r Role) File() string { return "images/" + string(r) + ".tar" }

// Images maps roles to full image names.
type Images map[Role]string

// UpstreamImages returns the names under which the images are published.
func UpstreamImages(kubernetes kubeversion.Version, etcdTag, coreDNSTag, pauseTag string) Images {
	const registry = "registry.k8s.io/"
	images := Images{
		Etcd:        registry + "etcd:" + etcdTag,
		CoreDNS:     registry + "coredns/coredns:" + coreDNSTag,
		Pause:       registry + "pause:" + pauseTag,
		Provisioner: "docker.io/rancher/local-path-provisioner:v0.0.37",
		Busybox:     "docker.io/library/busybox:1.37.0",
	}
	for _, role := range []Role{APIServer, ControllerManager, Scheduler, Proxy} {
		images[role] = registry + string(role) + ":" + kubernetes.String()
	}
	return images
}
