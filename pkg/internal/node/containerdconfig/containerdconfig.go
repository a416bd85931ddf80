// Package containerdconfig reads a node's containerd config, and applies users' patches to it.
package containerdconfig

import (
	"errors"
	"fmt"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/node/localregistry"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
)

// Path is where a node has the config.
const Path = "/etc/containerd/config.toml"

const criPlugin = "io.containerd.grpc.v1.cri"

// HasPatches reports whether the config of a cluster changes containerd's.
func HasPatches(cluster *config.Cluster) bool {
	return len(cluster.ContainerdConfigPatches) > 0 || len(cluster.ContainerdConfigPatchesJSON6902) > 0 ||
		usesRegistryDir(cluster)
}

func usesRegistryDir(cluster *config.Cluster) bool {
	return len(localregistry.AllRegistries(cluster)) > 0 || cluster.ImageCache
}

// Patch returns base with the cluster's patches applied, and a warning for each that has no effect.
func Patch(base []byte, cluster *config.Cluster) (patched []byte, warnings []string, err error) {
	if !HasPatches(cluster) {
		return base, nil, nil
	}
	document, err := patch.ParseTOML(string(base))
	if err != nil {
		return nil, nil, fmt.Errorf("the node image's %s: %w", Path, err)
	}
	if usesRegistryDir(cluster) {
		// containerd 1 looks nowhere by default.
		document = withRegistryDir(document, nodefiles.RegistryDir)
	}
	for i, text := range cluster.ContainerdConfigPatches {
		place := cluster.Locate(fmt.Sprintf("containerdConfigPatches[%d]", i))
		change, err := patch.ParseTOML(text)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", place, err)
		}
		if version, given := change["version"]; given && fmt.Sprint(version) != fmt.Sprint(document["version"]) {
			const ignored = "%s: has no effect: it is for version %v of containerd's config, and the node has version %v"
			warnings = append(warnings, fmt.Sprintf(ignored, place, version, document["version"]))
			continue
		}
		document = patch.Merge(document, change, nil)
	}
	for i, text := range cluster.ContainerdConfigPatchesJSON6902 {
		operations, err := patch.ParseOperations(text)
		if err == nil {
			document, err = operations.Apply(document)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", cluster.Locate(fmt.Sprintf("containerdConfigPatchesJSON6902[%d]", i)), err)
		}
	}
	document, err = allowMirrors(document)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", cluster.Locate("containerdConfigPatches"), err)
	}
	patched, err = patch.FormatTOML(document)
	return patched, warnings, err
}

// allowMirrors turns off the default directory of registry settings where old-style
// mirrors are set, because containerd refuses to have both.
func allowMirrors(document patch.Object) (patch.Object, error) {
	registry, _ := patch.Get(document, "plugins", criPlugin, "registry").(patch.Object)
	if mirrors, _ := registry["mirrors"].(patch.Object); len(mirrors) == 0 {
		return document, nil
	}
	if path, _ := registry["config_path"].(string); path != "" {
		return nil, errors.New("containerd does not start with both registry.mirrors and registry.config_path, " +
			"which registries, the local registry and the image cache set too; keep one")
	}
	return withRegistryDir(document, ""), nil
}

func withRegistryDir(document patch.Object, dir string) patch.Object {
	return patch.Merge(document, patch.At(dir, "plugins", criPlugin, "registry", "config_path"), nil)
}
