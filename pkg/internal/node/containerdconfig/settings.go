package containerdconfig

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
)

// Settings are those that the rest of a node must agree with.
type Settings struct {
	Root, Snapshotter, SandboxImage                string
	CNIProgramDir, CNIConfigDir, RegistryDir       string
	SystemdCgroups, RestrictOOMScores, CRIDisabled bool
}

// Read takes a config of any version.
func Read(text []byte) (Settings, error) {
	document, err := patch.ParseTOML(string(text))
	const images, runtime = "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime"
	// get prefers the place that a setting has from version 3 on, which is given as plugin and path.
	get := func(plugin, path, oldPath string) string {
		for _, keys := range [][]string{append([]string{"plugins", plugin}, strings.Fields(path)...), append([]string{"plugins", criPlugin}, strings.Fields(cmp.Or(oldPath, path))...)} {
			value := patch.Get(document, keys...)
			if list, ok := value.([]any); ok && len(list) > 0 {
				value = list[0]
			} else if ok {
				continue
			}
			if value != nil && value != "" {
				return fmt.Sprint(value)
			}
		}
		return ""
	}
	s := Settings{
		Snapshotter:       cmp.Or(get(images, "snapshotter", "containerd snapshotter"), "overlayfs"),
		SandboxImage:      get(images, "pinned_images sandbox", "sandbox_image"),
		CNIProgramDir:     cmp.Or(get(runtime, "cni bin_dir", ""), get(runtime, "cni bin_dirs", ""), "/opt/cni/bin"),
		CNIConfigDir:      get(runtime, "cni conf_dir", ""),
		RestrictOOMScores: get(runtime, "restrict_oom_score_adj", "") == "true",
	}
	s.Root, _ = document["root"].(string)
	s.RegistryDir, _, _ = strings.Cut(get(images, "registry config_path", ""), ":")
	s.SystemdCgroups = get(runtime, "containerd runtimes "+cmp.Or(get(runtime, "containerd default_runtime_name", ""), "runc")+" options SystemdCgroup", "") == "true"
	disabled, _ := document["disabled_plugins"].([]any)
	s.CRIDisabled = slices.ContainsFunc(disabled, func(name any) bool { return name == "cri" || name == criPlugin })
	return s, err
}

// ForHost returns the config of a containerd that we install on a host.
func ForHost(s Settings) ([]byte, error) {
	document, err := patch.ParseTOML(string(embedded.Read("node" + Path)))
	if err != nil {
		return nil, err
	}
	cri := patch.Object{"sandbox_image": s.SandboxImage, "restrict_oom_score_adj": s.RestrictOOMScores, "containerd": patch.Object{"snapshotter": s.Snapshotter}}
	return patch.FormatTOML(patch.Merge(document, patch.Object{"root": s.Root, "plugins": patch.Object{criPlugin: cri}}, nil))
}
