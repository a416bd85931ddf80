package config

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
)

// Distro is a distribution of Kubernetes.
type Distro string

// The distributions. k3s is experimental.
const (
	Kubeadm Distro = "kubeadm"
	K0s     Distro = "k0s"
	K3s     Distro = "k3s"
)

// Containerd says which containerd k0s or k3s uses.
type Containerd string

// The choices of containerd.
const (
	// SeparateContainerd is the node's, as with kubeadm.
	SeparateContainerd Containerd = "separate"
	// EmbeddedContainerd is the one that k0s or k3s starts itself.
	EmbeddedContainerd Containerd = "embedded"
)

// Document is a YAML mapping as text. In a config file it may also be written as the mapping itself.
type Document string

// Distros returns the distributions. The first is the default.
func Distros() []Distro { return []Distro{Kubeadm, K0s, K3s} }

var containerds = []Containerd{SeparateContainerd, EmbeddedContainerd}

// validateDistro refuses each field that the distribution cannot honour.
func (c *Cluster) validateDistro(p *problems) {
	if !checkChoice(p, "distro", c.Distro, Distros()) {
		return
	}
	only := func(field string, set bool, honouring ...Distro) {
		if set && !slices.Contains(honouring, c.Distro) {
			names := strings.ReplaceAll(strings.Trim(fmt.Sprint(honouring), "[]"), " ", " or ")
			p.add(field, "is only for the distro %s, and this cluster's is %s; remove it, or change the distro", names, c.Distro)
		}
	}
	only("distroBinary", c.DistroBinary != "", K0s, K3s)
	only("distroImages", c.DistroImages != "", K0s, K3s)
	only("distroConfig", c.DistroConfig != "", K0s, K3s)
	only("distroDataDir", c.DistroDataDir != "", K0s, K3s)
	only("distroContainerd", c.DistroContainerd != "", K0s, K3s)
	only("dynamicConfig", c.DynamicConfig, K0s)
	only("kubeadmConfigPatches", len(c.KubeadmConfigPatches) > 0, Kubeadm)
	only("kubeadmConfigPatchesJSON6902", len(c.KubeadmConfigPatchesJSON6902) > 0, Kubeadm)
	for i, node := range c.Nodes {
		only(nodeField(i)+"kubeadmConfigPatches", len(node.KubeadmConfigPatches) > 0, Kubeadm)
		only(nodeField(i)+"kubeadmConfigPatchesJSON6902", len(node.KubeadmConfigPatchesJSON6902) > 0, Kubeadm)
	}
	if c.Distro != Kubeadm {
		c.validateSingleBinaryDistro(p)
	}
}

func (c *Cluster) validateSingleBinaryDistro(p *problems) {
	needsBothFamilies := func(field, subnets string) {
		if c.Distro == K0s && c.Networking.IPFamily == DualStack && !strings.Contains(subnets, ",") {
			p.add(field, "%q is of one family, and k0s needs both for ipFamily dual; give one IPv4 subnet and one IPv6", subnets)
		}
	}
	needsBothFamilies("networking.podSubnet", c.Networking.PodSubnet)
	needsBothFamilies("networking.serviceSubnet", c.Networking.ServiceSubnet)
	if c.Distro == K3s && strings.Contains(c.ImageRepository, "/") {
		p.add("imageRepository", "has a path, and k3s takes only a registry; write it like registry.example:5000")
	}
	dir := c.DistroDataDir
	belowTopLevel := path.IsAbs(dir) && strings.Count(path.Clean(dir), "/") >= 2
	if dir != "" && (!belowTopLevel || strings.ContainsFunc(dir, unicode.IsControl)) {
		p.add("distroDataDir", "%q is not a directory for %s alone; write an absolute path like /data/%[2]s", dir, c.Distro)
	}
	if checkChoice(p, "distroContainerd", c.DistroContainerd, containerds) && c.DistroContainerd == EmbeddedContainerd {
		c.validateEmbeddedContainerd(p)
	}
}

func (c *Cluster) validateEmbeddedContainerd(p *problems) {
	refuse := func(field string, set bool, remedy string) {
		if set {
			p.add(field, "cannot be applied to the containerd that is embedded in %s; %s, or set 'distroContainerd: %s'",
				c.Distro, remedy, SeparateContainerd)
		}
	}
	refuse("dataRoot", c.DataRoot != "", "use distroDataDir")
	refuse("imageCache", c.Distro == K3s && c.ImageCache, "turn it off")
	refuse("containerdConfigPatches", c.Distro == K3s && len(c.ContainerdConfigPatches) > 0, "remove them")
	refuse("containerdConfigPatchesJSON6902", c.Distro == K3s && len(c.ContainerdConfigPatchesJSON6902) > 0, "remove them")
	// Only a container's volume can hold the writable layers of its pods.
	outsideVolume := c.DistroDataDir != "" && !strings.HasPrefix(path.Clean(c.DistroDataDir), "/var/")
	refuse("distroDataDir", c.Provider != SSHProvider && outsideVolume, "choose a place below /var")
}
