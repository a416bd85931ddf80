package rewind

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/snapshot"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

// MapNodes gives each saved node one of the current ones: that of its name, or else an unclaimed one of its role.
// Those that are left over share the workers, or with none, the control planes.
func MapNodes(saved, current []snapshot.Node) map[string]string {
	mapped := map[string]string{}
	free := slices.Clone(current)
	claim := func(n snapshot.Node, fits func(snapshot.Node) bool) {
		if i := slices.IndexFunc(free, fits); i >= 0 && mapped[n.Name] == "" {
			mapped[n.Name] = free[i].Name
			free = slices.Delete(free, i, i+1)
		}
	}
	for _, n := range saved {
		claim(n, func(other snapshot.Node) bool { return other.Name == n.Name })
	}
	for _, n := range saved {
		claim(n, func(other snapshot.Node) bool { return other.Role == n.Role })
	}
	shared := slices.DeleteFunc(slices.Clone(current), func(n snapshot.Node) bool { return n.Role != config.Worker })
	if len(shared) == 0 {
		shared = current
	}
	for i, n := range saved {
		if mapped[n.Name] == "" && len(shared) > 0 {
			mapped[n.Name] = shared[i%len(shared)].Name
		}
	}
	return mapped
}

// RenameNodes returns objects in which volumes' affinities and pod specs name other nodes.
func RenameNodes(set objects.Set, names map[string]string) (objects.Set, error) {
	changed := maps.Clone(names)
	maps.DeleteFunc(changed, func(from, to string) bool { return from == to })
	old := slices.Collect(maps.Keys(changed))
	renamed := maps.Clone(set)
	for key, o := range set {
		mentions := func(name string) bool { return bytes.Contains(o.Value, []byte(name)) }
		if isLeftAlone(o) || !slices.ContainsFunc(old, mentions) {
			continue
		}
		edited, err := editFields(o, func(fields map[string]any) bool { return renameIn(fields, changed) })
		if err != nil {
			return nil, fmt.Errorf("renaming the nodes in %s: %w", o, err)
		}
		renamed[key] = edited
	}
	return renamed, nil
}

// editFields returns the object itself if it is encrypted, or if edit reports no change.
func editFields(o *objects.Object, edit func(fields map[string]any) bool) (*objects.Object, error) {
	var fields map[string]any
	decoded := o.Decode()
	if decoded == nil {
		// This is a custom resource, unless it is unreadable.
		_ = json.Unmarshal(o.Value, &fields)
	} else {
		fields, _ = runtime.DefaultUnstructuredConverter.ToUnstructured(decoded) // It is one of Kubernetes' own kinds.
	}
	if !edit(fields) {
		return o, nil
	}
	text, err := json.Marshal(fields)
	edited := &objects.Object{Key: o.Key, Value: text}
	if err == nil && decoded != nil {
		edited, err = fromJSON(o.Key, text)
	}
	if err != nil {
		return nil, err
	}
	edited.Created, edited.Modified = o.Created, o.Modified
	return edited, nil
}

// nodeFields are the fields, labels and annotations whose value is a node's name.
var nodeFields = []string{
	"nodeName", corev1.LabelHostname, "volume.kubernetes.io/selected-node", "local.path.provisioner/selected-node",
}

// renameIn works on an object of any kind, since pod specs are in many.
func renameIn(value any, names map[string]string) (changed bool) {
	rename := func(name any) any {
		text, _ := name.(string)
		if names[text] == "" {
			return name
		}
		changed = true
		return names[text]
	}
	eachMap(value, func(fields map[string]any) {
		// This is a requirement of a node selector.
		if key := fields["key"]; key == corev1.LabelHostname || key == metav1.ObjectNameField {
			values, _ := fields["values"].([]any)
			for i := range values {
				values[i] = rename(values[i])
			}
		}
		for _, field := range nodeFields {
			if name, has := fields[field]; has {
				fields[field] = rename(name)
			}
		}
	})
	return changed
}

// eachMap visits the maps in decoded JSON, at any depth.
func eachMap(value any, visit func(map[string]any)) {
	switch typed := value.(type) {
	case []any:
		for _, item := range typed {
			eachMap(item, visit)
		}
	case map[string]any:
		visit(typed)
		for _, child := range typed {
			eachMap(child, visit)
		}
	}
}

// isMachineLabel is true of the labels that a kubelet takes from its machine.
func isMachineLabel(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	domains := []string{"kubernetes.io", "beta.kubernetes.io", "node.k0sproject.io"}
	return slices.Contains(domains, domain) || key == corev1.LabelInstanceTypeStable
}

// isConditionTaint is true of the taints that follow from a node's health.
func isConditionTaint(taint corev1.Taint) bool {
	byUsers := taint.Key == corev1.TaintNodeUnschedulable || taint.Key == corev1.TaintNodeOutOfService
	return strings.HasPrefix(taint.Key, "node.kubernetes.io/") && !byUsers
}

// RestoreNode gives a Node the labels, taints and cordon that were saved of it, or of the node that it stands for.
func RestoreNode(live, saved *corev1.Node) {
	labels := map[string]string{}
	maps.Copy(labels, saved.Labels)
	if live.UID != saved.UID {
		maps.DeleteFunc(labels, func(key, _ string) bool { return isMachineLabel(key) })
		for key, value := range live.Labels {
			if isMachineLabel(key) {
				labels[key] = value
			}
		}
	}
	live.Labels = labels
	live.Spec.Unschedulable = saved.Spec.Unschedulable
	live.Spec.Taints = slices.Concat(
		slices.DeleteFunc(live.Spec.Taints, func(taint corev1.Taint) bool { return !isConditionTaint(taint) }),
		slices.DeleteFunc(slices.Clone(saved.Spec.Taints), isConditionTaint))
}

// AsJoined stands in for the saved Node of one that has joined since. It has the labels and taints that a saved
// sibling has too, which the cluster's patches may have given both.
func AsJoined(live *corev1.Node, siblings []*corev1.Node) *corev1.Node {
	joined := live.DeepCopy()
	joined.Spec.Unschedulable = false
	maps.DeleteFunc(joined.Labels, func(key, value string) bool {
		shares := func(sibling *corev1.Node) bool {
			own, has := sibling.Labels[key]
			return has && own == value
		}
		isRole := key == "node-role.kubernetes.io/control-plane" || key == "node-role.kubernetes.io/worker"
		return !isMachineLabel(key) && !isRole && !slices.ContainsFunc(siblings, shares)
	})
	joined.Spec.Taints = slices.DeleteFunc(joined.Spec.Taints, func(taint corev1.Taint) bool {
		isSame := func(other corev1.Taint) bool { return other.ToString() == taint.ToString() }
		shares := func(sibling *corev1.Node) bool { return slices.ContainsFunc(sibling.Spec.Taints, isSame) }
		return !slices.ContainsFunc(siblings, shares)
	})
	return joined
}

// MadeUpNodes returns the Nodes that were made since, and that no kubelet is behind.
func MadeUpNodes(target, live objects.Set) (madeUp []*objects.Object) {
	for _, o := range live.Of(objects.Nodes) {
		if target[o.Key] == nil && live["leases/kube-node-lease/"+o.Name()] == nil {
			madeUp = append(madeUp, o)
		}
	}
	return madeUp
}
