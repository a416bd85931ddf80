package distro

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// Component is a process that a setting is for, and that restarts when the setting changes.
type Component string

// Kubernetes' components. In a distribution that has one service for all, that is the only one, under its own name.
const (
	APIServer         Component = "kube-apiserver"
	ControllerManager Component = "kube-controller-manager"
	Scheduler         Component = "kube-scheduler"
	Kubelet           Component = "kubelet"
	KubeProxy         Component = "kube-proxy"
	Containerd        Component = "containerd"
	// Fixed stands for a setting that cannot be changed, and NoRestart for one that takes effect by itself.
	Fixed     Component = ""
	NoRestart Component = "none"
)

// Settings are a node's, by names like "KubeletConfiguration.maxPods".
type Settings map[string]Setting

// Setting is one value of a config.
type Setting struct {
	Component Component
	Value     secret.Value
	// Shown is the value without its secrets.
	Shown string
}

// Add adds each value of a decoded document, under a name that begins with prefix. componentOf gets the rest of it.
func (s Settings) Add(prefix string, document patch.Object, componentOf func(name string) Component) {
	flatten("", document, func(name, key string, value any) {
		marked, _ := secret.Mark(patch.Object{key: value})
		component := componentOf(name)
		if fixedFlag.MatchString(name) {
			component = Fixed
		}
		s[prefix+name] = Setting{component, secret.New(asText(value)), asText(marked.(patch.Object)[key])}
	})
}

// fixedFlag matches the flags that say where the cluster's addresses, identity and data are.
var fixedFlag = regexp.MustCompile(`(?i)args?\.(service-cluster-ip-range|cluster-cidr|node-cidr-mask-size.*|` +
	`allocate-node-cidrs|etcd-prefix|etcd-servers|secure-port|advertise-address|hostname-override|node-ip|root-dir|` +
	`provider-id|cgroup-driver|cgroup-root|cluster-domain|node-labels|register-with-taints|proxy-mode)$`)

func asText(value any) string {
	switch value := value.(type) {
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	case []any, patch.Object:
		text, _ := json.Marshal(value) // It was decoded from JSON or TOML.
		return string(text)
	}
	return fmt.Sprint(value)
}

// flatten visits the values below an object. key is the last part of a name, which may have dots of its own.
func flatten(parent string, object patch.Object, visit func(name, key string, value any)) {
	for key, value := range object {
		if list, isList := value.([]any); isList {
			value = byName(key, list)
		}
		if nested, isObject := value.(patch.Object); isObject {
			flatten(parent+key+".", nested, visit)
		} else if value != nil {
			visit(parent+key, key, value)
		}
	}
}

// byName makes an object of a list of flags, written as kubeadm or as k3s does. Other lists stay as they are.
func byName(key string, list []any) any {
	flags := patch.Object{}
	for _, item := range list {
		var name, value string
		switch item := item.(type) {
		case patch.Object:
			if _, isFlag := item["value"]; isFlag && len(item) == 2 {
				name, value = fmt.Sprint(item["name"]), fmt.Sprint(item["value"])
			}
		case string:
			if strings.HasSuffix(key, "-arg") || key == "rawArgs" {
				name, value, _ = strings.Cut(strings.TrimLeft(item, "-"), "=")
				value = cmp.Or(value, "true")
			}
		}
		if name == "" {
			return list
		}
		if earlier, repeated := flags[name]; repeated {
			value = fmt.Sprint(earlier, " ", value)
		}
		flags[name] = value
	}
	return flags
}

// Change is a setting that differs. From and To are shown, and are empty where the setting is absent.
type Change struct {
	Name, From, To string
	Component      Component
}

// Changes compares two renderings of a node's settings, and returns the differences by name.
func Changes(before, after Settings) (changes []Change) {
	either := maps.Clone(before)
	maps.Copy(either, after)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		old, had := before[name]
		desired, has := after[name]
		if had != has || old.Value.Reveal() != desired.Value.Reveal() {
			changes = append(changes, Change{name, old.Shown, desired.Shown, either[name].Component})
		}
	}
	return changes
}

// Restarts returns the components that some changes restart, sorted.
func Restarts(changes []Change) []Component {
	components := sets.New[Component]()
	for _, change := range changes {
		components.Insert(change.Component)
	}
	return sets.List(components.Delete(NoRestart))
}

// Under reports whether a setting's name is one of some names, or is below one.
func Under(name string, parents ...string) bool {
	return slices.ContainsFunc(parents, func(parent string) bool { return strings.HasPrefix(name+".", parent+".") })
}
