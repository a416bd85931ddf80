package rewind

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

// distributionManagers are the field managers that write a cluster's own objects from its version and settings.
var distributionManagers = regexp.MustCompile(
	`^(kubeadm|kube-apiserver|api-priority-and-fairness-config-producer-v1|k0s|k3s|k3s-supervisor@.*|deploy@.*)$`)

// generated matches the keys that only ever have what a cluster's version and settings say.
var generated = regexp.MustCompile(`^configmaps/kube-system/(kubeadm-config|kubelet-config|worker-config-.*)$`)

// notSettings matches the keys that a distribution's components write for other reasons.
var notSettings = regexp.MustCompile(`^(secrets|certificatesigningrequests|leases|ranges|namespaces|pods)/|` +
	`^(persistentvolumes|persistentvolumeclaims|volumeattachments|services/endpoints|endpointslices)/|` +
	`^configmaps/kube-public/cluster-info$|^helm\.`)

const registryKey = "configmaps/kube-public/local-registry-hosting"

// Follow returns a saved state with the cluster's own objects as an upgrade, or a change of settings, has left them
// in a newer state. What a user had changed in the saved state stays, but for the images of the cluster's own pods.
func Follow(saved, newer objects.Set) (objects.Set, error) {
	target := maps.Clone(saved)
	for key, o := range newer {
		hasPlace := o.Namespace() == "" || saved["namespaces/"+o.Namespace()] != nil
		if !hasPlace || !isDistributions(o) || (saved[key] != nil && sameSettings(saved[key], o)) {
			continue
		}
		if saved[key] == nil || isDistributions(saved[key]) || generated.MatchString(key) {
			takeWithDependents(target, newer, o)
			continue
		}
		var err error
		target[key], err = withImagesOf(saved[key], o)
		if err != nil {
			return nil, fmt.Errorf("updating %s: %w", o, err)
		}
	}
	for key, o := range saved {
		// Discovery would fail for an API version that is no longer served.
		if newer[key] == nil && isDistributions(o) && (isBuiltinAPI(o) || key == registryKey) {
			delete(target, key)
		}
	}
	return target, nil
}

func isBuiltinAPI(o *objects.Object) bool {
	return o.Meta().Labels["kube-aggregator.kubernetes.io/automanaged"] == "onstart"
}

// isDistributions reports whether an object is as the distribution has written it.
func isDistributions(o *objects.Object) bool {
	switch meta := o.Meta(); {
	case isLeftAlone(o) || notSettings.MatchString(o.Key) || len(meta.OwnerReferences) > 0:
		return false
	case o.Key == registryKey:
		return lastAuthor(o, "kube-controller-manager") == kube.ApplyOptions.FieldManager
	case strings.HasPrefix(o.Key, "apiregistration.k8s.io/") && meta.Labels["k0s.k0sproject.io/stack"] == "":
		// The others are for users' custom resources.
		return isBuiltinAPI(o)
	case o.Resource() == "ipaddresses":
		// The API server makes those of users' Services too, and repairs any that a Service lacks.
		return false
	}
	ignored := []string{"kube-controller-manager", kube.ApplyOptions.FieldManager}
	author := lastAuthor(o, ignored...)
	// k3s's own controller manager and scheduler write to users' objects under this name too.
	if author == "k3s" {
		return !slices.ContainsFunc(o.Meta().ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
			return !distributionManagers.MatchString(entry.Manager) && entry.Manager != "kube-controller-manager"
		})
	}
	return distributionManagers.MatchString(author)
}

// lastAuthor returns the manager that last wrote more than an object's status or scale, passing over some.
func lastAuthor(o *objects.Object, ignored ...string) string {
	var last metav1.ManagedFieldsEntry
	for _, entry := range o.Meta().ManagedFields {
		if entry.Subresource != "" || slices.Contains(ignored, entry.Manager) {
			continue
		}
		// Times have whole seconds. Of two that wrote within one, the user is the more careful guess.
		newer := last.Time == nil || last.Time.Before(entry.Time)
		if newer || (last.Time.Equal(entry.Time) && !distributionManagers.MatchString(entry.Manager)) {
			last = entry
		}
	}
	return last.Manager
}

// sameSettings passes over an object's status, and over a Deployment's replicas, which kubeadm keeps.
func sameSettings(a, b *objects.Object) bool {
	first, second := a.Decode(), b.Decode()
	if first == nil || second == nil {
		return a.Meta().Generation == b.Meta().Generation && a.Meta().UID == b.Meta().UID
	}
	for _, each := range []runtime.Object{first, second} {
		if deployment, ok := each.(*appsv1.Deployment); ok {
			deployment.Spec.Replicas = nil
		}
	}
	return reflect.DeepEqual(settingsOf(first), settingsOf(second))
}

// takeWithDependents also takes an object's ReplicaSets, revisions and pods, so that its controller has no work.
func takeWithDependents(target, newer objects.Set, o *objects.Object) {
	if old := target[o.Key]; old != nil {
		for _, dependent := range dependentsOf(target, old) {
			delete(target, dependent.Key)
		}
	}
	target[o.Key] = o
	for _, dependent := range dependentsOf(newer, o) {
		target[dependent.Key] = dependent
	}
}

func dependentsOf(set objects.Set, owner *objects.Object) (all []*objects.Object) {
	if !slices.Contains(statusFollowsPods, owner.Resource()) {
		return nil
	}
	for _, resource := range []string{"replicasets", "controllerrevisions", pods} {
		for _, o := range set.Of(resource + "/" + owner.Namespace()) {
			if ownerIn(set, o) == owner {
				all = append(append(all, o), dependentsOf(set, o)...)
			}
		}
	}
	return all
}

// withImagesOf returns a workload with the images of another. Any other object stays as it is.
func withImagesOf(saved, newer *objects.Object) (*objects.Object, error) {
	decoded := saved.Decode()
	own, theirs := containersOf(decoded), containersOf(newer.Decode())
	var changed bool
	for i := range own {
		j := slices.IndexFunc(theirs, func(c corev1.Container) bool { return c.Name == own[i].Name })
		if j >= 0 && own[i].Image != theirs[j].Image {
			own[i].Image, changed = theirs[j].Image, true
		}
	}
	if !changed {
		return saved, nil
	}
	meta := decoded.(metav1.Object)
	meta.SetGeneration(meta.GetGeneration() + 1)
	return objects.New(saved.Key, decoded)
}

func containersOf(workload runtime.Object) []corev1.Container {
	switch w := workload.(type) {
	case *appsv1.Deployment:
		return w.Spec.Template.Spec.Containers
	case *appsv1.DaemonSet:
		return w.Spec.Template.Spec.Containers
	}
	return nil
}

// Unreset returns what a reset leaves alone, and an etcd that has started empty needs from the target:
// the Nodes with their pod ranges, and the other objects that nothing would make again.
func Unreset(target, live objects.Set) (needed []*objects.Object) {
	for _, o := range target.Sorted() {
		isLease := strings.Contains(o.Resource(), "leases")
		if o.Resource() == objects.Nodes || (isLeftAlone(o) && !isLease && live[o.Key] == nil) {
			needed = append(needed, o)
		}
	}
	return needed
}
