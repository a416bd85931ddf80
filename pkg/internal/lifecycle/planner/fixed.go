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
)

// fixedSettings refuses each change to a setting of the whole cluster. None can be made in place.
func fixedSettings(recorded, desired *config.Cluster) (problems error) {
	fixed := *desired
	fixed.Kind, fixed.APIVersion = recorded.Kind, recorded.APIVersion
	fixed.Nodes, fixed.SSH = recorded.Nodes, recorded.SSH
	fixed.Images, fixed.Manifests = recorded.Images, recorded.Manifests
	// A record with no encryption is of an unencrypted cluster. A config with none takes the cluster's.
	recorded = new(*recorded)
	recorded.Networking.Encryption = cmp.Or(recorded.Networking.Encryption, config.NoEncryption)
	fixed.Networking.Encryption = cmp.Or(fixed.Networking.Encryption, recorded.Networking.Encryption)
	// Each client has its files in places of its own.
	if slices.EqualFunc(recorded.Registries, fixed.Registries, sameButForPaths) {
		fixed.Registries = recorded.Registries
	}
	if bothOrNeither(recorded.DistroBinary, fixed.DistroBinary) &&
		bothOrNeither(recorded.DistroImages, fixed.DistroImages) {
		fixed.DistroBinary, fixed.DistroImages = recorded.DistroBinary, recorded.DistroImages
	}
	for _, field := range differences("", reflect.ValueOf(*recorded), reflect.ValueOf(fixed)) {
		problems = errors.Join(problems, fmt.Errorf("%s: cannot be changed in a cluster that exists%s; "+
			"change it back, or delete the cluster and apply again", desired.Locate(field.path), field.was))
	}
	return problems
}

func sameButForPaths(a, b config.Registry) bool {
	return a.Name == b.Name && slices.Equal(a.Mirrors, b.Mirrors) && a.PlainHTTP == b.PlainHTTP &&
		bothOrNeither(a.CAFile, b.CAFile) &&
		bothOrNeither(a.CredentialsFile+a.CredentialsEnv, b.CredentialsFile+b.CredentialsEnv)
}

func bothOrNeither(a, b string) bool { return (a == "") == (b == "") }

// fixedNodeSettings refuses each change to a node but those to its labels and taints, and to how it is reached.
func fixedNodeSettings(n *observe.Node, target *config.Cluster, index int) (problems error) {
	recorded, desired := n.Recorded.Config, target.Nodes[index]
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
		problems = errors.Join(problems, fmt.Errorf("%s: cannot be changed on the node %s%s; "+
			"change it back, or run 'kindlike delete node %[2]s --name %[4]s' and apply again",
			target.Locate(field.path), n.Name(), field.was, target.Name))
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
