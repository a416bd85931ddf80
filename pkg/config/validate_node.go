package config

import (
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/util/validation"
)

func (n Node) validate(p *problems, field string) {
	if n.Name != "" && (!namePattern.MatchString(n.Name) || len(n.Name) < 2 || len(n.Name) > maxNodeName) {
		p.add(field+"name", "%q is not a valid node name; use 2 to %d lower-case letters, digits, '-' and '.', "+
			"with a letter or digit at each end", n.Name, maxNodeName)
	}
	checkChoice(p, field+"role", n.Role, roles)
	if len(n.Image) > maxImageName {
		p.add(field+"image", "%v", errLongImageName)
	} else if _, err := reference.ParseAnyReference(n.Image); n.Image != "" && err != nil {
		p.add(field+"image", "%q is not an image name: %v", n.Image, err)
	}
	if n.Role == Worker && n.Schedulable != nil && !*n.Schedulable {
		p.add(field+"schedulable", "is for control planes; to keep pods off a worker, give it taints")
	}
	n.validateLabelsAndTaints(p, field)
	n.Resources.validate(p, field+"resources.", n.Role)
	n.validateMounts(p, field)
	n.validateHost(p, field)
	checkPatchKinds(p, field, n.KubeadmConfigPatchesJSON6902)
}

// CheckLabelsAndTaints refuses the labels and taints that Kubernetes does not allow on a node.
func CheckLabelsAndTaints(labels map[string]string, taints []Taint) error {
	var p problems
	Node{Labels: labels, Taints: taints}.validateLabelsAndTaints(&p, "")
	return p.err()
}

func (n Node) validateLabelsAndTaints(p *problems, field string) {
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		checkLabel(p, field+"labels."+key, key, n.Labels[key])
	}
	for i, taint := range n.Taints {
		at := fmt.Sprintf("%staints[%d]", field, i)
		checkLabel(p, at, taint.Key, taint.Value)
		checkChoice(p, at+".effect", taint.Effect, taintEffects)
	}
}

func (n Node) validateHost(p *problems, field string) {
	n.SSH.validate(p, field+"ssh.")
	for text := range strings.SplitSeq(n.Address, ",") {
		if address, err := netip.ParseAddr(text); n.Address != "" && (err != nil || !address.IsGlobalUnicast()) {
			p.add(field+"address", "%q is not an IP address that other hosts can reach; "+
				"write one, or for dual-stack two with a comma between", text)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(n.Env)) {
		if !variablePattern.MatchString(name) || strings.ContainsRune(n.Env[name], 0) {
			p.add(field+"env."+name,
				"is not an environment variable; use letters, digits and '_' in its name, and no NUL in its value")
		}
	}
}

func (n Node) validateMounts(p *problems, field string) {
	targets := map[string]bool{}
	for i, mount := range n.ExtraMounts {
		at := fmt.Sprintf("%sextraMounts[%d].", field, i)
		target := path.Clean(mount.ContainerPath)
		checkChoice(p, at+"propagation", mount.Propagation, propagations)
		if mount.HostPath == "" {
			p.add(at+"hostPath", "is missing; name the host's file or directory")
		}
		if !path.IsAbs(target) || target == "/" {
			p.add(at+"containerPath", "%q is not a place in the node; write an absolute path below /", mount.ContainerPath)
		} else if targets[target] {
			p.add(at+"containerPath", "%s is mounted twice in this node; keep one", target)
		}
		targets[target] = true
		if mount.SELinuxRelabel && strings.Contains(mount.ContainerPath, ":") {
			p.add(at+"selinuxRelabel", "Docker cannot relabel a mount whose path has a colon; rename the path")
		}
	}
}

func checkLabel(p *problems, field, key, value string) {
	if len(validation.IsQualifiedName(key)) > 0 {
		p.add(field, "Kubernetes does not allow the key %q; "+
			"use an optional domain and '/', then up to 63 letters, digits, '-', '_' and '.'", key)
	}
	if len(validation.IsValidLabelValue(value)) > 0 {
		p.add(field, "Kubernetes does not allow the value %q; "+
			"use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end", value)
	}
}

func checkPatchKinds(p *problems, parent string, operations []PatchJSON6902) {
	for i, each := range operations {
		field := fmt.Sprintf("%skubeadmConfigPatchesJSON6902[%d].", parent, i)
		if each.Kind == "" {
			p.add(field+"kind", "is missing; name the document to patch, such as ClusterConfiguration")
		}
	}
}

// validateMountTargets refuses mounts over the files that kindlike must write.
func (c *Cluster) validateMountTargets(p *problems) {
	patched := len(c.ContainerdConfigPatches)+len(c.ContainerdConfigPatchesJSON6902) > 0
	for i, node := range c.Nodes {
		for j, mount := range node.ExtraMounts {
			field := fmt.Sprintf("nodes[%d].extraMounts[%d].containerPath", i, j)
			coversConfig := mount.covers("/etc/containerd/config.toml")
			coversContainerd := coversConfig || mount.covers("/etc/containerd/certs.d")
			switch {
			case patched && coversConfig:
				p.add(field, "covers containerd's config, so the patches would overwrite your file; "+
					"make their changes in your file, and remove the patches")
			case len(c.Registries) > 0 && (coversContainerd || mount.covers("/var/lib/kubelet/config.json")):
				p.add(field, "covers a file that registries is written to; keep one of the two")
			case c.RegistryPort != 0 && coversContainerd:
				p.add(field, "covers a file that tells containerd of the local registry; keep one of the two")
			case c.ImageCache && coversContainerd:
				p.add(field, "covers a file that tells containerd of the image cache; keep one of the two")
			}
		}
	}
}

func (m Mount) covers(file string) bool {
	return strings.HasPrefix(file+"/", path.Clean(m.ContainerPath)+"/")
}
