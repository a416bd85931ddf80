package containerdconfig

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
)

// Version 3 of the config splits the CRI plugin's settings between two plugins.
const imagesPlugin, runtimePlugin = "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime"

// Settings are those that the rest of a node must agree with.
type Settings struct {
	Root, Snapshotter, SandboxImage                string
	CNIBinDir, CNIConfigDir, RegistryDir           string
	SystemdCgroups, RestrictOOMScores, CRIDisabled bool
}

// Read takes a config of any version.
func Read(text []byte) (Settings, error) {
	document, err := patch.ParseTOML(string(text))
	get := func(plugin, path string) string { return setting(document, plugin, path) }
	// The place of version 3 counts first.
	const images, runtime = imagesPlugin, runtimePlugin
	either := func(plugin, path string) string { return cmp.Or(get(plugin, path), get(criPlugin, path)) }
	defaultRuntime := cmp.Or(either(runtime, "containerd default_runtime_name"), "runc")
	s := Settings{
		Snapshotter:       cmp.Or(get(images, "snapshotter"), get(criPlugin, "containerd snapshotter"), "overlayfs"),
		SandboxImage:      cmp.Or(get(images, "pinned_images sandbox"), get(criPlugin, "sandbox_image")),
		CNIBinDir:         cmp.Or(either(runtime, "cni bin_dir"), either(runtime, "cni bin_dirs"), "/opt/cni/bin"),
		CNIConfigDir:      either(runtime, "cni conf_dir"),
		RestrictOOMScores: either(runtime, "restrict_oom_score_adj") == "true",
		SystemdCgroups:    either(runtime, "containerd runtimes "+defaultRuntime+" options SystemdCgroup") == "true",
	}
	s.Root, _ = document["root"].(string)
	s.RegistryDir, _, _ = strings.Cut(either(images, "registry config_path"), ":")
	disabled, _ := document["disabled_plugins"].([]any)
	s.CRIDisabled = slices.ContainsFunc(disabled, func(name any) bool { return name == "cri" || name == criPlugin })
	return s, err
}

// setting returns a plugin's value, or the first of a list. The keys in path are separated by spaces.
func setting(document patch.Object, plugin, path string) string {
	value := patch.Get(document, append([]string{"plugins", plugin}, strings.Fields(path)...)...)
	list, isList := value.([]any)
	switch {
	case len(list) > 0:
		return fmt.Sprint(list[0])
	case isList || value == nil:
		return ""
	}
	return fmt.Sprint(value)
}

// ForHost returns the config of a containerd that we install on a host.
func ForHost(s Settings) ([]byte, error) {
	document, err := patch.ParseTOML(string(embedded.Read("node" + Path)))
	if err != nil {
		return nil, err
	}
	change := patch.Object{"root": s.Root, "plugins": patch.Object{criPlugin: patch.Object{
		"sandbox_image":          s.SandboxImage,
		"restrict_oom_score_adj": s.RestrictOOMScores,
		"containerd":             patch.Object{"snapshotter": s.Snapshotter},
	}}}
	return patch.FormatTOML(patch.Merge(document, change, nil))
}

// ForContainer returns a node image's config with the two settings that a node's boot adapts to its host.
func ForContainer(base []byte, running Settings) ([]byte, error) {
	document, err := patch.ParseTOML(string(base))
	if err != nil {
		return nil, err
	}
	plugins := patch.Object{
		imagesPlugin:  patch.Object{"snapshotter": running.Snapshotter},
		runtimePlugin: patch.Object{"restrict_oom_score_adj": running.RestrictOOMScores},
	}
	if fmt.Sprint(document["version"]) == "2" {
		plugins = patch.Object{criPlugin: patch.Object{
			"restrict_oom_score_adj": running.RestrictOOMScores,
			"containerd":             patch.Object{"snapshotter": running.Snapshotter},
		}}
	}
	return patch.FormatTOML(patch.Merge(document, patch.Object{"plugins": plugins}, nil))
}
