package rewind

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

// ownPod matches the keys of the pods that come with a cluster.
var ownPod = regexp.MustCompile(
	`^pods/(kube-system/(coredns|kube-proxy|kindnet)|local-path-storage/local-path-provisioner)-`)

// isOfAddon is true of the objects of the config's add-ons, and of what controllers make for those.
func isOfAddon(o *objects.Object) bool { return addonOf(o) != "" }

func addonOf(o *objects.Object) string { return o.Meta().Labels[kube.AddonLabel] }

func isMirror(o *objects.Object) bool {
	return o.Meta().Annotations[corev1.MirrorPodAnnotationKey] != ""
}

// hasBuiltinController reports whether Kubernetes itself makes a pod again that has gone.
func hasBuiltinController(o *objects.Object) bool {
	owner := metav1.GetControllerOfNoCopy(o.Meta())
	return owner != nil && slices.Contains([]string{"v1", "apps/v1", "batch/v1"}, owner.APIVersion) &&
		slices.Contains([]string{"ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"}, owner.Kind)
}

// isUnschedulable finds pods to replace. One that a removed pod kept out may wait five minutes for the scheduler's next
// try (kubernetes#134393).
func isUnschedulable(o *objects.Object) bool {
	decoded := objects.As[*corev1.Pod](o)
	return decoded != nil && slices.ContainsFunc(decoded.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
}

// pod is an object, decoded.
type pod struct {
	*corev1.Pod
	object *objects.Object
}

func podsIn(set objects.Set) (all []pod) {
	for _, o := range set.Of(pods) {
		decoded := objects.As[*corev1.Pod](o)
		if decoded != nil && decoded.Annotations[corev1.MirrorPodAnnotationKey] == "" {
			all = append(all, pod{decoded, o})
		}
	}
	return all
}

var tokenVolumeName = regexp.MustCompile(`kube-api-access-\w+`)

// sandboxAnnotations are those in which network plugins note what each pod has got.
var sandboxAnnotations = []string{
	"cni.projectcalico.org/containerID", "cni.projectcalico.org/podIP", "cni.projectcalico.org/podIPs",
	"k8s.v1.cni.cncf.io/network-status",
}

// signature is the same for pods that can stand in for each other.
func (p pod) signature() string {
	spec := p.Spec
	spec.NodeName = ""
	meta := metav1.ObjectMeta{
		Labels: p.Labels, Annotations: maps.Clone(p.Annotations),
		Finalizers: p.Finalizers, OwnerReferences: p.OwnerReferences,
	}
	for _, key := range sandboxAnnotations {
		delete(meta.Annotations, key)
	}
	if !hasBuiltinController(p.object) {
		meta.Namespace, meta.Name = p.Namespace, p.Name
	}
	text, _ := json.Marshal(corev1.Pod{ObjectMeta: meta, Spec: spec}) // They came from the API.
	return tokenVolumeName.ReplaceAllString(string(text), "")
}

// isEdited is true of a pod to which a client has written, other than to its status.
func (p pod) isEdited() bool {
	return slices.ContainsFunc(p.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource != "status" && !slices.Contains(systemManagers, entry.Manager)
	})
}

// planPods never revives a pod that was running: the kubelet would leave it in Error under its old UID.
// Its controller makes a new one, and a pod that has none is written with a new UID.
func (r round) planPods(change *Change) error {
	var wanted []pod
	for _, saved := range podsIn(r.Target) {
		r.filled[placeOf(saved.object, saved.Spec.NodeName)] = true
		switch {
		case saved.DeletionTimestamp != nil:
		case kube.PodFinished(saved.Pod):
			r.restoreFinished(saved, change)
		default:
			wanted = append(wanted, saved)
		}
	}
	for _, saved := range r.matchPods(wanted, change) {
		if err := r.recreate(saved, change); err != nil {
			return err
		}
	}
	return nil
}

// matchPods keeps or deletes each live pod, and returns the wanted ones for which no live pod stands in.
func (r round) matchPods(wanted []pod, change *Change) (missing []pod) {
	unmatched := map[string][]pod{}
	for _, saved := range wanted {
		signature := "" // It matches no pod.
		if r.isKeepable(saved) {
			signature = saved.signature()
		}
		unmatched[signature] = append(unmatched[signature], saved)
	}
	changed := r.changedKeys(*change)
	running := podsIn(r.live)
	// The oldest first, since those are the saved ones, if any is.
	slices.SortStableFunc(running, func(a, b pod) int { return cmp.Compare(a.object.Created, b.object.Created) })
	for _, p := range running {
		if r.kept[p.UID] || (r.mayKeep(p, changed) && r.standsIn(p, unmatched)) {
			r.kept[p.UID] = true
			continue
		}
		change.DeletePods = append(change.DeletePods, p.object)
		if r.mustGoFirst(p, changed) {
			change.Delete = append(change.Delete, p.object)
		}
	}
	return slices.Concat(slices.Collect(maps.Values(unmatched))...)
}

// standsIn reports whether the target has room for a live pod. It takes the saved pod's place out of unmatched.
func (r round) standsIn(p pod, unmatched map[string][]pod) bool {
	signature := p.signature()
	if twins := unmatched[signature]; len(twins) > 0 {
		unmatched[signature] = twins[1:]
		return true
	}
	owner := ownerIn(r.live, p.object)
	return owner != nil && !p.isEdited() && (r.isAwaited(p.object, p.Spec.NodeName) || r.isMaintained(owner))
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
	changed := keysOf(slices.Concat(change.Delete, change.Put))
	for name := range r.ChangedVolumes {
		changed[claimOf(r.Target[volumes+"/"+name])] = true
	}
	return changed
}

func (r round) isKeepable(p pod) bool {
	return r.KeepPods || ownPod.MatchString(p.object.Key) || isOfAddon(p.object)
}

func (r round) mayKeep(p pod, changed map[string]bool) bool {
	if p.DeletionTimestamp != nil || kube.PodFinished(p.Pod) || !r.isKeepable(p) || isUnschedulable(p.object) {
		return false
	}
	return !slices.ContainsFunc(p.referenceKeys(), func(key string) bool { return changed[key] || r.wasRewritten(key, p) })
}

// mustGoFirst is true of a pod that uses an object which goes for good, such as an optional ConfigMap.
// That leaves no trace, so after a reset that was cut off in between, the next would keep the pod.
func (r round) mustGoFirst(p pod, changed map[string]bool) bool {
	hasPlace := r.Target[p.object.Key] != nil || ownerIn(r.Target, p.object) != nil
	goes := func(key string) bool { return changed[key] && r.Target[key] == nil }
	return hasPlace && r.isKeepable(p) && slices.ContainsFunc(p.referenceKeys(), goes)
}

// wasRewritten finds an object that was put back under a running pod, as by a reset that was cut off.
func (r round) wasRewritten(key string, p pod) bool {
	saved, live := r.Target[key], r.live[key]
	return saved != nil && live != nil && live.Modified > max(saved.Modified, p.object.Created)
}

// referenceKeys are those of what a pod mounts or has in its environment.
func (p pod) referenceKeys() []string {
	all := []string{"serviceaccounts/" + p.Spec.ServiceAccountName}
	for _, v := range p.Spec.Volumes {
		all = append(all, volumeReferences(v)...)
		if v.Ephemeral != nil {
			all = append(all, claims+"/"+p.Name+"-"+v.Name)
		}
	}
	for _, c := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		all = append(all, environmentReferences(c)...)
	}
	for i, reference := range all {
		all[i] = strings.Replace(reference, "/", "/"+p.Namespace+"/", 1)
	}
	return all
}

func volumeReferences(v corev1.Volume) (all []string) {
	switch {
	case v.PersistentVolumeClaim != nil:
		return []string{claims + "/" + v.PersistentVolumeClaim.ClaimName}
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
