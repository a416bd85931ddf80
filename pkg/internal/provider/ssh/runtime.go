package ssh

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
)

const (
	cniConfigDir  = "/etc/cni/net.d"
	cniConfigPath = cniConfigDir + "/10-kindnet.conflist"
	oldestShared  = "v1.6"
)

// runtime is the containerd that a host will use.
type runtime struct {
	// shared is set if it is the host's own, which is left as it is.
	shared bool
	containerdconfig.Settings
}

func dataDir(wanted *config.Cluster) string {
	return path.Join(cmp.Or(wanted.DataRoot, "/var/lib"), "containerd")
}

// ownRuntime is the containerd that we install.
func ownRuntime(f facts, wanted *config.Cluster) runtime {
	own := runtime{Settings: containerdconfig.Settings{
		Root: dataDir(wanted), Snapshotter: "overlayfs", SystemdCgroups: true, RestrictOOMScores: !f.mayLowerOOMScores(),
		CNIBinDir: "/opt/cni/bin", RegistryDir: nodefiles.RegistryDir,
	}}
	// These cannot hold the writable layer of an overlay mount, or only in some versions.
	if slices.Contains([]string{"zfs", "fuse", "fuseblk", "overlayfs", "nfs", "ecryptfs"}, f.one("filesystem")) {
		own.Snapshotter = "native"
	}
	return own
}

// chooseRuntime refuses a containerd that cannot be used as it is, and each setting that would need to change it.
func (v *verdict) chooseRuntime(f facts, wanted *config.Cluster, n config.Node) runtime {
	if !f.has("program", "containerd") || f.has("own-program", "containerd") {
		if f.has("file", containerdconfig.Path) {
			v.refuse("it has %s, and no containerd; remove the file, so that kindlike can install its own", containerdconfig.Path)
		}
		return ownRuntime(f, wanted)
	}
	const remedy = "kindlike leaves a containerd that it did not install as it is"
	settings, err := containerdconfig.Read([]byte(strings.Join(f.values["containerd-config"], "\n")))
	version := "v" + strings.TrimPrefix(strings.Join(strings.SplitN(f.one("containerd-version")+"..", ".", 3)[:2], "."), "v")
	switch {
	case err != nil:
		v.refuse("the config of its containerd cannot be read: %v", err)
	case semver.Compare(version, oldestShared) < 0:
		v.refuse("its containerd is %s, and Kubernetes needs %s or later; upgrade or remove it", f.one("containerd-version"), oldestShared)
	case f.one("containerd-active") == "":
		v.refuse("its containerd is not running at %s; start it, or remove it", containerdSocket)
	case settings.CRIDisabled:
		v.refuse("its containerd has the CRI turned off, as Docker's has; take \"cri\" out of disabled_plugins in %s, and restart it", containerdconfig.Path)
	case !settings.RestrictOOMScores && !f.mayLowerOOMScores():
		v.refuse("it may not lower OOM scores, so no pod would start; set restrict_oom_score_adj = true in its containerd's config")
	case settings.CNIConfigDir != cniConfigDir && !wanted.Networking.DisableDefaultCNI:
		v.refuse("its containerd reads CNI configs from %s; set conf_dir to %s", settings.CNIConfigDir, cniConfigDir)
	}
	if len(wanted.ContainerdConfigPatches)+len(wanted.ContainerdConfigPatchesJSON6902) > 0 {
		v.refuse("containerdConfigPatches cannot be applied: %s; make the change there, and remove the patches", remedy)
	}
	if wanted.DataRoot != "" && settings.Root != dataDir(wanted) {
		v.refuse("dataRoot cannot be applied: %s, and that keeps its data in %s", remedy, settings.Root)
	}
	if len(wanted.Registries) > 0 && settings.RegistryDir == "" {
		v.refuse("registries cannot be applied: %s; set its registry.config_path to %s", remedy, nodefiles.RegistryDir)
	}
	if len(n.Env) > 0 {
		v.warn("env reaches only its kubelet: %s", remedy)
	}
	return runtime{shared: true, Settings: settings}
}
