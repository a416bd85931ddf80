package rewind

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

// ownPod matches the keys of the pods that come with a cluster.
var ownPod = regexp.MustCompile(
	`^pods/(kube-system/(coredns|kube-proxy|kindnet)|local-path-storage/local-path-provisioner)-`)

func isMirror(o *objects.Object) bool {
	return o.Meta().Annotations[corev1.MirrorPodAnnotationKey] != ""
}

// hasBuiltinController reports whether Kubernetes itself makes a pod again that has gone.
func hasBuiltinController(o *objects.Object) bool {
	owner := metav1.GetControllerOfNoCopy(o.Meta())
	return owner != nil && slices.Contains([]string{"v1", "apps/v1", "batch/v1"}, owner.APIVersion) &&
		slices.Contains([]string{"ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"}, owner.Kind)
}

// pod is an object, decoded.
type pod struct {
	*corev1.Pod
	object *objects.Object
}

func podsIn(set objects.Set) (all []pod) {
	for _, o := range set.Of(pods) {
		if decoded := objects.As[*corev1.Pod](o); decoded != nil && !isMirror(o) {
			all = append(all, pod{decoded, o})
		}
	}
	return all
}

var tokenVolumeName = regexp.MustCompile(`kube-api-access-\w+`)

// signature is the same for pods that can stand in for each other.
func (p pod) signature() string {
	spec := p.Spec
	spec.NodeName = ""
	identity := p.object.Key
	if hasBuiltinController(p.object) {
		identity = string(metav1.GetControllerOfNoCopy(p).UID)
	}
	text, _ := json.Marshal([]any{identity, p.Labels, spec}) // They came from the API.
	return tokenVolumeName.ReplaceAllString(string(text), "")
}

// planPods never revives a pod that ran: the kubelet would leave it in Error under its old UID.
// Its controller makes a new one, and a pod that has none is written with a new UID.
func (r round) planPods(change *Change) error {
	missing := map[string][]pod{}
	hasPods := map[podPlace]bool{}
	for _, saved := range podsIn(r.Target) {
		hasPods[placeOf(saved)] = true
		switch {
		case saved.DeletionTimestamp != nil:
		case kube.PodFinished(saved.Pod):
			r.restoreFinished(saved, change)
		default:
			missing[saved.signature()] = append(missing[saved.signature()], saved)
		}
	}
	changed := r.changedKeys(*change)
	running := podsIn(r.live)
	// The oldest first, since those are the saved ones, if any is.
	slices.SortStableFunc(running, func(a, b pod) int { return int(a.object.Created - b.object.Created) })
	for _, p := range running {
		if r.kept[p.UID] {
			continue
		}
		twins := missing[p.signature()]
		if !r.mayKeep(p, changed) || (len(twins) == 0 && (hasPods[placeOf(p)] || !r.hasUnchangedOwner(p))) {
			change.DeletePods = append(change.DeletePods, p.object)
			continue
		}
		r.kept[p.UID] = true
		missing[p.signature()] = twins[min(1, len(twins)):]
	}
	for _, saved := range slices.Concat(slices.Collect(maps.Values(missing))...) {
		if err := r.recreate(saved, change); err != nil {
			return err
		}
	}
	return nil
}

// podPlace is an owner, and for a DaemonSet, a node. The target may lack the pods of one that was new, or not there.
type podPlace struct {
	owner types.UID
	node  string
}

func placeOf(p pod) (place podPlace) {
	if owner := metav1.GetControllerOfNoCopy(p); owner != nil {
		place.owner = owner.UID
		if owner.Kind == "DaemonSet" {
			place.node = p.Spec.NodeName
		}
	}
	return place
}

func (r round) hasUnchangedOwner(p pod) bool {
	if !hasBuiltinController(p.object) {
		return false
	}
	owner := metav1.GetControllerOfNoCopy(p)
	current := r.current[owner.UID]
	return r.isUnchanged(owner) || (current != nil && r.isMaintained(current))
}

func (r round) restoreFinished(saved pod, change *Change) {
	r.kept[saved.UID] = true
	if live := r.live[saved.object.Key]; live == nil || !bytes.Equal(live.Value, saved.object.Value) {
		change.PutPods = append(change.PutPods, saved.object)
	}
}

func (r round) recreate(saved pod, change *Change) error {
	if hasBuiltinController(saved.object) {
		return nil
	}
	saved.UID = uuid.NewUUID()
	saved.CreationTimestamp = metav1.Now()
	saved.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: saved.Status.QOSClass}
	o, err := objects.New(saved.object.Key, saved.Pod)
	r.kept[saved.UID] = true
	change.PutPods = append(change.PutPods, o)
	return err
}

// changedKeys are those of the objects that a change writes, and of the claims whose data is put back.
func (r round) changedKeys(change Change) map[string]bool {
	changed := map[string]bool{}
	for _, o := range slices.Concat(change.Delete, change.Put) {
		changed[o.Key] = true
	}
	for name := range r.ChangedVolumes {
		volume := objects.As[*corev1.PersistentVolume](r.Target["persistentvolumes/"+name])
		if volume != nil && volume.Spec.ClaimRef != nil {
			changed["persistentvolumeclaims/"+volume.Spec.ClaimRef.Namespace+"/"+volume.Spec.ClaimRef.Name] = true
		}
	}
	return changed
}

func (r round) mayKeep(p pod, changed map[string]bool) bool {
	if p.DeletionTimestamp != nil || kube.PodFinished(p.Pod) || (!r.KeepPods && !ownPod.MatchString(p.object.Key)) {
		return false
	}
	return !slices.ContainsFunc(p.references(), func(reference string) bool {
		resource, name, _ := strings.Cut(reference, "/")
		return changed[resource+"/"+p.Namespace+"/"+name]
	})
}

// references returns, as "resource/name", what a pod mounts or has in its environment.
func (p pod) references() []string {
	all := []string{"serviceaccounts/" + p.Spec.ServiceAccountName}
	for _, v := range p.Spec.Volumes {
		all = append(all, volumeReferences(v)...)
	}
	for _, c := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		all = append(all, environmentReferences(c)...)
	}
	return all
}

func volumeReferences(v corev1.Volume) (all []string) {
	switch {
	case v.PersistentVolumeClaim != nil:
		return []string{"persistentvolumeclaims/" + v.PersistentVolumeClaim.ClaimName}
	case v.ConfigMap != nil:
		return []string{"configmaps/" + v.ConfigMap.Name}
	case v.Secret != nil:
		return []string{"secrets/" + v.Secret.SecretName}
	case v.Projected == nil:
		return nil
	}
	for _, source := range v.Projected.Sources {
		if source.ConfigMap != nil {
			all = append(all, "configmaps/"+source.ConfigMap.Name)
		}
		if source.Secret != nil {
			all = append(all, "secrets/"+source.Secret.Name)
		}
	}
	return all
}

func environmentReferences(c corev1.Container) (all []string) {
	for _, from := range c.EnvFrom {
		if from.ConfigMapRef != nil {
			all = append(all, "configmaps/"+from.ConfigMapRef.Name)
		}
		if from.SecretRef != nil {
			all = append(all, "secrets/"+from.SecretRef.Name)
		}
	}
	for _, variable := range c.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
		case from.ConfigMapKeyRef != nil:
			all = append(all, "configmaps/"+from.ConfigMapKeyRef.Name)
		case from.SecretKeyRef != nil:
			all = append(all, "secrets/"+from.SecretKeyRef.Name)
		}
	}
	return all
}

// strayPods are those that the first round did not see, unless they were made since, and allowed accepts them.
func (r round) strayPods(allowed func(*objects.Object) bool) (stray []*objects.Object) {
	for _, o := range r.live.Of(pods) {
		if !isMirror(o) && !r.kept[o.Meta().UID] && (o.Created <= r.Since || r.isOrphan(o) || !allowed(o)) {
			stray = append(stray, o)
		}
	}
	return stray
}

// Replaces reports whether another pod will take the place of one that the first round deletes.
func (r *Rewind) Replaces(o *objects.Object) bool {
	owner := metav1.GetControllerOfNoCopy(o.Meta())
	return r.Target[o.Key] != nil || (owner != nil && !r.removed[owner.UID])
}
