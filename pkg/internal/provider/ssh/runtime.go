package ssh

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
	"github.com/kindlike/kindlike/pkg/internal/provider"
)

const (
	cniConfigDir  = "/etc/cni/net.d"
	cniConfigPath = nodefiles.CNIConfigPath
	oldestShared  = "v1.6"
)

// runtime is the containerd that a host will use.
type runtime struct {
	// shared is set if it is the host's own, which is left as it is.
	shared bool
	containerdconfig.Settings
}

func dataDir(desired *config.Cluster) string {
	return path.Join(cmp.Or(desired.DataRoot, "/var/lib"), "containerd")
}

// ownRuntime is the containerd that we install.
func ownRuntime(f facts, desired *config.Cluster) runtime {
	own := runtime{Settings: containerdconfig.Settings{
		Root: dataDir(desired), Snapshotter: "overlayfs", SystemdCgroups: true,
		RestrictOOMScores: !f.mayLowerOOMScores(), CNIBinDir: "/opt/cni/bin", RegistryDir: nodefiles.RegistryDir,
	}}
	// These cannot hold the writable layer of an overlay mount, or only in some versions.
	if slices.Contains([]string{"zfs", "fuse", "fuseblk", "overlayfs", "nfs", "ecryptfs"}, f.one("filesystem")) {
		own.Snapshotter = "native"
	}
	return own
}

// render sets the image's cgroup driver, and the config of a containerd that we install.
func (r runtime) render(image *provider.ResolvedImage, desired *config.Cluster) (warnings []string, err error) {
	image.CgroupFS = !r.SystemdCgroups
	if r.shared {
		return nil, nil
	}
	r.SandboxImage = image.Images[bundle.Pause]
	base, err := containerdconfig.ForHost(r.Settings)
	if err == nil {
		image.ContainerdConfig, warnings, err = containerdconfig.Patch(base, desired)
	}
	return warnings, err
}

// chooseRuntime refuses a containerd that cannot be used as it is, and each setting that would need to change it.
func (v *findings) chooseRuntime(f facts, desired *config.Cluster, n config.Node) runtime {
	if !f.hasForeign("containerd") {
		if f.has("file", containerdconfig.Path) {
			v.refuse("it has %s, and no containerd; remove the file, so that kindlike can install its own",
				containerdconfig.Path)
		}
		return ownRuntime(f, desired)
	}
	const remedy = "kindlike leaves a containerd that it did not install as it is"
	settings, err := containerdconfig.Read([]byte(strings.Join(f.values["containerd-config"], "\n")))
	version := f.one("containerd-version")
	minor := "v" + strings.TrimPrefix(strings.Join(strings.SplitN(version+"..", ".", 3)[:2], "."), "v")
	switch {
	case err != nil:
		v.refuse("the config of its containerd cannot be read: %v", err)
	case semver.Compare(minor, oldestShared) < 0:
		v.refuse("its containerd is %s, and Kubernetes needs %s or later; upgrade or remove it", version, oldestShared)
	case f.one("containerd-active") == "":
		v.refuse("its containerd is not running at %s; start it, or remove it", containerdSocket)
	case settings.CRIDisabled:
		v.refuse("its containerd has the CRI turned off, as Docker's has; "+
			"take \"cri\" out of disabled_plugins in %s, and restart it", containerdconfig.Path)
	case !settings.RestrictOOMScores && !f.mayLowerOOMScores():
		v.refuse("it may not lower OOM scores, so no pod would start; " +
			"set restrict_oom_score_adj = true in its containerd's config")
	case settings.CNIConfigDir != cniConfigDir && !desired.Networking.DisableDefaultCNI:
		v.refuse("its containerd reads CNI configs from %s; set conf_dir to %s", settings.CNIConfigDir, cniConfigDir)
	}
	if len(desired.ContainerdConfigPatches)+len(desired.ContainerdConfigPatchesJSON6902) > 0 {
		v.refuse("containerdConfigPatches cannot be applied: %s; make the change there, and remove the patches", remedy)
	}
	if desired.DataRoot != "" && settings.Root != dataDir(desired) {
		v.refuse("dataRoot cannot be applied: %s, and that keeps its data in %s", remedy, settings.Root)
	}
	if len(desired.Registries) > 0 && settings.RegistryDir == "" {
		v.refuse("registries cannot be applied: %s; set its registry.config_path to %s", remedy, nodefiles.RegistryDir)
	}
	if len(desired.TrustedCAs) > 0 {
		v.warn("its containerd trusts trustedCAs only after 'systemctl restart containerd': %s", remedy)
	}
	if len(n.Env) > 0 {
		v.warn("env reaches only its kubelet: %s", remedy)
	}
	return runtime{shared: true, Settings: settings}
}
