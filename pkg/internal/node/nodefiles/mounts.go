package nodefiles

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// written is a path that kindlike writes in a node container, and what a user who has mounted it can do.
type written struct{ path, remedy string }

const mountElsewhere = "mount your files one by one, or elsewhere"

// alwaysWritten leaves out what the agent covers with a copy, and the data that Kubernetes keeps under /var.
var alwaysWritten = []string{
	node.AgentPath, "/etc/alternatives/iptables", "/etc/alternatives/ip6tables",
	"/etc/kindlike/cluster.json", "/etc/kindlike/network.json",
	"/kind/private", "/kind/product_name", "/kind/product_uuid",
}

var writtenForDistro = map[config.Distro][]string{
	config.Kubeadm: {"/kind/kubeadm.conf", "/etc/kindlike/patches", "/etc/kindlike/serving"},
	config.K0s: {
		"/etc/k0s/k0s.yaml", "/etc/k0s/k0stoken", "/opt/kindlike/bin", "/etc/kubernetes/admin.conf",
		"/etc/systemd/system/multi-user.target.wants",
	},
	config.K3s: {
		"/etc/rancher/k3s/config.yaml", "/opt/kindlike/bin", "/etc/kubernetes/admin.conf",
		"/etc/systemd/system/multi-user.target.wants",
	},
}

func forSettings(files []tarstream.File) (all []written) {
	for _, file := range files {
		all = append(all, written{file.Path, mountElsewhere + ", or remove the setting that this file is for"})
	}
	return all
}

func writtenPaths(cluster *config.Cluster, files []tarstream.File) []written {
	all := forSettings(files)
	paths := slices.Concat(alwaysWritten, writtenForDistro[cluster.Distro])
	if cluster.DistroContainerd == config.EmbeddedContainerd && cluster.Distro == config.K0s {
		paths = append(paths, "/etc/k0s/containerd.toml")
	}
	for _, each := range paths {
		all = append(all, written{each, mountElsewhere})
	}
	hasRegistries := len(cluster.Registries) > 0 || cluster.RegistryPort != 0
	if cluster.DistroContainerd == config.EmbeddedContainerd && cluster.Distro == config.K3s && hasRegistries {
		all = append(all, written{"/etc/rancher/k3s/registries.yaml", "keep either the mount or the registries"})
	}
	if !cluster.Networking.DisableDefaultCNI {
		remedy := mountElsewhere + ", or set networking.disableDefaultCNI"
		all = append(all, written{CNIConfigPath, remedy})
	}
	return all
}

// keysInTheWay lets a writable directory that has no keys yet be filled with the cluster's.
func keysInTheWay(mount config.Mount) (keys []written) {
	for _, name := range []string{"ca.crt", "ca.key", "sa.key", "front-proxy-ca.crt", "etcd/ca.crt"} {
		key := "/etc/kubernetes/pki/" + name
		below, covered := strings.CutPrefix(key, path.Clean(mount.ContainerPath))
		if !covered {
			continue
		}
		if _, err := os.Stat(filepath.Join(mount.HostPath, below)); err == nil || mount.ReadOnly || below == "" {
			keys = append(keys, written{key, "mount it elsewhere: kindlike makes its own CAs and keys"})
		}
	}
	return keys
}

// CheckMounts refuses each mount of a node in which kindlike would write: one of these files, or one of its own.
// The config must have its defaults.
func CheckMounts(cluster *config.Cluster, index int, files []tarstream.File) error {
	return checkMounts(cluster, index, func(mount config.Mount) []written {
		if cluster.Distro == config.Kubeadm {
			return append(writtenPaths(cluster, files), keysInTheWay(mount)...)
		}
		return writtenPaths(cluster, files)
	})
}

// CheckMountsOver is CheckMounts for a node that exists, and gets only these files.
func CheckMountsOver(cluster *config.Cluster, index int, files []tarstream.File) error {
	return checkMounts(cluster, index, func(config.Mount) []written { return forSettings(files) })
}

func checkMounts(cluster *config.Cluster, index int, writtenIn func(config.Mount) []written) (problems error) {
	for i, mount := range cluster.Nodes[index].ExtraMounts {
		all, target := writtenIn(mount), path.Clean(mount.ContainerPath)
		covered := slices.IndexFunc(all, func(w written) bool { return strings.HasPrefix(w.path+"/", target+"/") })
		if covered >= 0 {
			field := cluster.Locate(fmt.Sprintf("nodes[%d].extraMounts[%d].containerPath", index, i))
			problem := fmt.Errorf("%s: covers %s, which kindlike writes; %s", field, all[covered].path, all[covered].remedy)
			problems = errors.Join(problems, problem)
		}
	}
	return problems
}
