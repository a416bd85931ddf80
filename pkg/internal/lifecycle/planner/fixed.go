package planner

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/record"
)

// withChangeable returns a config with another's value for each setting that a cluster can change while it runs.
// The distribution may still refuse some of what is in them.
func withChangeable(c config.Cluster, from *config.Cluster) *config.Cluster {
	c.FeatureGates, c.RuntimeConfig, c.DistroConfig = from.FeatureGates, from.RuntimeConfig, from.DistroConfig
	c.KubeadmConfigPatches = from.KubeadmConfigPatches
	c.KubeadmConfigPatchesJSON6902 = from.KubeadmConfigPatchesJSON6902
	c.ContainerdConfigPatches = from.ContainerdConfigPatches
	c.ContainerdConfigPatchesJSON6902 = from.ContainerdConfigPatchesJSON6902
	c.Registries, c.RegistryPort, c.LoadBalancer = from.Registries, from.RegistryPort, from.LoadBalancer
	c.TrustedCAs, c.ImageCache, c.ImageCacheSize = from.TrustedCAs, from.ImageCache, from.ImageCacheSize
	return &c
}

func withPatches(n, from config.Node) config.Node {
	n.KubeadmConfigPatches, n.KubeadmConfigPatchesJSON6902 = from.KubeadmConfigPatches, from.KubeadmConfigPatchesJSON6902
	return n
}

// WithSettingsOf returns a record with those of a config's settings that can change. The config has its nodes' names.
func WithSettingsOf(r record.Record, desired *config.Cluster) record.Record {
	if !settingsDiffer(r, desired) {
		return r
	}
	// What cannot change is the same in both, and errors can then point into the user's file.
	settings := *desired
	settings.Kind, settings.APIVersion, settings.Nodes = r.Config.Kind, r.Config.APIVersion, nil
	settings.KubernetesVersion, settings.Manifests, settings.Networking = "", nil, r.Config.Networking
	settings.SSH, settings.Images, settings.Addons = r.Config.SSH, r.Config.Images, r.Config.Addons
	settings.DistroBinary, settings.DistroImages = r.Config.DistroBinary, r.Config.DistroImages
	r.Config = &settings
	for _, n := range desired.Nodes {
		if listed := r.Find(n.Name); listed != nil && listed.Phase == record.Member {
			entry := *listed
			entry.Config = withPatches(entry.Config, n)
			r = r.With(entry)
			if n.Name == r.InitNode.Name {
				r.InitNode = withPatches(r.InitNode, n)
			}
		}
	}
	return r
}

func settingsDiffer(r record.Record, desired *config.Cluster) bool {
	differs := func(a, b any) bool { return len(differences("", reflect.ValueOf(a), reflect.ValueOf(b))) > 0 }
	hasOtherPatches := func(n config.Node) bool {
		listed := r.Find(n.Name)
		return listed != nil && differs(listed.Config, withPatches(listed.Config, n))
	}
	return differs(*r.Config, *withChangeable(*r.Config, desired)) || slices.ContainsFunc(desired.Nodes, hasOtherPatches)
}

// fixedSettings refuses each change to a setting of the whole cluster that cannot be made in place.
func fixedSettings(recorded, desired *config.Cluster) (problems error) {
	fixed := withChangeable(*desired, recorded)
	fixed.KubernetesVersion = recorded.KubernetesVersion
	fixed.Kind, fixed.APIVersion = recorded.Kind, recorded.APIVersion
	fixed.Nodes, fixed.SSH = recorded.Nodes, recorded.SSH
	fixed.Images, fixed.Manifests = recorded.Images, recorded.Manifests
	fixed.Addons = recorded.Addons
	// A record with no encryption is of an unencrypted cluster. A config with none takes the cluster's.
	recorded = new(*recorded)
	recorded.Networking.Encryption = cmp.Or(recorded.Networking.Encryption, config.NoEncryption)
	fixed.Networking.Encryption = cmp.Or(fixed.Networking.Encryption, recorded.Networking.Encryption)
	// Each client has its files in places of its own.
	if bothOrNeither(recorded.DistroBinary, fixed.DistroBinary) &&
		bothOrNeither(recorded.DistroImages, fixed.DistroImages) {
		fixed.DistroBinary, fixed.DistroImages = recorded.DistroBinary, recorded.DistroImages
	}
	for _, field := range differences("", reflect.ValueOf(*recorded), reflect.ValueOf(*fixed)) {
		problems = errors.Join(problems, FixedSetting(desired.Locate(field.path), field.was))
	}
	return problems
}

// FixedSetting is the error for a change to one. was is empty, or a remark on its present value.
func FixedSetting(name, was string) error {
	return fmt.Errorf("%s: cannot be changed in a cluster that exists%s; "+
		"change it back, or delete the cluster and apply again", name, was)
}

func bothOrNeither(a, b string) bool { return (a == "") == (b == "") }

// fixedNodeSettings refuses each change to a node, except to its labels, taints and patches, and how it is reached.
func fixedNodeSettings(n *observe.Node, target *config.Cluster, index int) (problems error) {
	recorded := n.Recorded.Config
	desired := withPatches(target.Nodes[index], recorded)
	desired.Labels, desired.Taints = recorded.Labels, recorded.Taints
	desired.Schedulable, desired.SSH = recorded.Schedulable, recorded.SSH
	sameEnv := n.Recorded.HasEnv(desired.Env)
	desired.Env = recorded.Env
	if recorded.Image == "" || desired.Image == n.Image {
		recorded.Image = n.Image
	}
	if desired.Image == "" {
		desired.Image = recorded.Image
	}
	parent := fmt.Sprintf("nodes[%d].", index)
	changed := differences(parent, reflect.ValueOf(recorded), reflect.ValueOf(desired))
	if !sameEnv {
		changed = append(changed, difference{path: parent + "env"})
	}
	for _, field := range changed {
		var upgrade string
		if field.path == parent+"image" {
			upgrade = ". For another version of Kubernetes, keep the image, and use the command 'upgrade cluster'"
		}
		problems = errors.Join(problems, fmt.Errorf("%s: cannot be changed on the node %s%s; "+
			"change it back, or run 'kindlike delete node %[2]s --name %[4]s' and apply again%[5]s",
			target.Locate(field.path), n.Name(), field.was, target.Name, upgrade))
	}
	return problems
}

type difference struct {
	path string
	// was gives the old value, where that is short.
	was string
}

// differences compares two structs field by field, so that a field which is added later is fixed by default.
func differences(parent string, old, desired reflect.Value) (found []difference) {
	for i := range old.NumField() {
		name, options, _ := strings.Cut(old.Type().Field(i).Tag.Get("json"), ",")
		a, b := old.Field(i), desired.Field(i)
		switch kind := a.Kind(); {
		case name == "" || reflect.DeepEqual(a.Interface(), b.Interface()):
		case kind == reflect.Struct:
			found = append(found, differences(parent+name+".", a, b)...)
		case a.Type() == reflect.TypeFor[config.Document]():
			found = append(found, difference{path: parent + name})
		case kind != reflect.Slice && kind != reflect.Map:
			found = append(found, difference{parent + name, fmt.Sprintf(" (it is %q)", fmt.Sprint(a.Interface()))})
		// A record cannot tell empty from unset, except where that matters.
		case a.Len()+b.Len() > 0 || options == "omitzero":
			found = append(found, difference{path: parent + name})
		}
	}
	return found
}
