// Package rewind works out the writes to etcd that put a running cluster's objects back. It touches nothing.
//
// Controllers go on writing meanwhile, so there are three kinds of round. [Rewind.First] has the whole difference.
// [Rewind.Correct] follows once the removed pods are dead, and takes back what they wrote last.
// [Rewind.Sweep] removes what controllers made for things that were already gone, until there is none.
package rewind

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

// Change is one round's writes. The lists are to be written in the order of the fields.
type Change struct {
	// Delete also has those of DeletePods that must go before an object that they use.
	Delete, Put []*objects.Object
	// Pods go once their controllers are as they were, so that those make the right ones.
	// PutPods also gives claims their owners.
	DeletePods, PutPods []*objects.Object
}

// Empty reports whether there is nothing to write.
func (c Change) Empty() bool { return len(c.Delete)+len(c.Put)+len(c.DeletePods)+len(c.PutPods) == 0 }

// Rewind is one reset.
type Rewind struct {
	// Target is what the cluster is to have.
	Target objects.Set
	// KeepPods leaves users' pods running if their spec and volumes have not changed, as the cluster's own always are.
	KeepPods bool
	// ChangedVolumes names the PersistentVolumes whose data is put back.
	ChangedVolumes map[string]bool
	// Since is etcd's revision after the first round's Put. What is newer was made for the objects of the target.
	Since int64

	// kept are the pods that the first round left or wrote, and removed is all that the rounds have deleted for good.
	kept, removed map[types.UID]bool
}

// round compares the target with what is live at one moment.
type round struct {
	*Rewind
	live objects.Set
	// workloads has those that have been decoded, saved and live.
	workloads map[*objects.Object]workload
	// selecting has the keys of the target's Services that have been decoded, and is true for those with a selector.
	selecting map[string]bool
	// filled are the places where the target has dependents.
	filled map[place]bool
}

func (r *Rewind) compareWith(live objects.Set) round {
	return round{r, live, map[*objects.Object]workload{}, map[string]bool{}, map[place]bool{}}
}

// First returns all that differs.
func (r *Rewind) First(live objects.Set) (Change, error) {
	r.kept, r.removed = map[types.UID]bool{}, map[types.UID]bool{}
	round := r.compareWith(live)
	change := round.difference(func(*objects.Object) bool { return false })
	err := errors.Join(round.planPods(&change), guardClaims(&change))
	return round.finish(change), err
}

// guardClaims first writes a claim without its owners, which may be yet to be written.
// The garbage collector would delete it meanwhile, and the provisioner its data.
func guardClaims(change *Change) (err error) {
	for i, o := range change.Put {
		if o.Resource() != claims || len(o.Meta().OwnerReferences) == 0 {
			continue
		}
		if claim := objects.As[*corev1.PersistentVolumeClaim](o); claim != nil {
			claim.OwnerReferences = nil
			change.Put[i], err = objects.New(o.Key, claim)
			if err != nil {
				return err
			}
			change.PutPods = append(change.PutPods, o)
		}
	}
	return nil
}

// Correct is First, but leaves what Kubernetes' own controllers have done since for the objects of the target.
func (r *Rewind) Correct(live objects.Set) Change {
	round := r.compareWith(live)
	isReaction := func(o *objects.Object) bool {
		if r.Target[o.Key] == nil {
			return o.Created > r.Since && bySystem(o) && !round.isOrphan(o)
		}
		return o.Modified > r.Since && bySystem(o) && o.Meta().DeletionTimestamp == nil
	}
	change := round.difference(isReaction)
	change.DeletePods = round.strayPods(func(o *objects.Object) bool {
		if hasBuiltinController(o) {
			return !isUnschedulable(o)
		}
		return bySystem(o)
	})
	return round.finish(change)
}

// Sweep returns only orphans, since by now the target's own workloads may be writing.
func (r *Rewind) Sweep(live objects.Set) Change {
	round := r.compareWith(live)
	change := Change{DeletePods: round.strayPods(func(*objects.Object) bool { return true })}
	for _, o := range live {
		if o.Resource() != pods && r.Target[o.Key] == nil && !isLeftAlone(o) && round.isOrphan(o) {
			change.Delete = append(change.Delete, o)
		}
	}
	return round.finish(change)
}

// difference is of all objects but pods. It passes over the live objects that tolerate accepts.
func (r round) difference(tolerate func(*objects.Object) bool) (change Change) {
	for _, saved := range slices.Concat(r.Target.Of("replicasets"), r.Target.Of("controllerrevisions")) {
		r.filled[placeOf(saved, "")] = true
	}
	for key, o := range r.live {
		saved := r.Target[key]
		switch {
		case o.Resource() == pods || isLeftAlone(o):
		case saved == nil || r.isDerived(saved):
			if !r.isMaintained(o) && !tolerate(o) {
				change.Delete = append(change.Delete, o)
			}
		case !sameObject(saved, o):
			// Watchers must see the one go, and the other come.
			change.Delete = append(change.Delete, o)
			change.Put = append(change.Put, saved)
		case !r.sameContent(saved, o) && !tolerate(o):
			change.Put = append(change.Put, saved)
		}
	}
	for key, saved := range r.Target {
		if r.live[key] == nil && saved.Resource() != pods && !isLeftAlone(saved) && !r.isDerived(saved) {
			change.Put = append(change.Put, saved)
		}
	}
	r.protectVolumes(&change)
	return change
}

// protectVolumes takes a volume away before its claim, and puts it back afterwards. It would be reclaimed in between.
func (r round) protectVolumes(change *Change) {
	deleted, put := keysOf(change.Delete), keysOf(change.Put)
	for _, o := range r.live.Of(volumes) {
		saved := r.Target[o.Key]
		if saved == nil || deleted[o.Key] || !deleted[claimOf(o)] {
			continue
		}
		change.Delete = append(change.Delete, o)
		if !put[o.Key] {
			change.Put = append(change.Put, saved)
		}
	}
}

// claimOf returns the key of a PersistentVolume's claim, or "".
func claimOf(o *objects.Object) string {
	volume := objects.As[*corev1.PersistentVolume](o)
	if volume == nil || volume.Spec.ClaimRef == nil {
		return ""
	}
	return claims + "/" + volume.Spec.ClaimRef.Namespace + "/" + volume.Spec.ClaimRef.Name
}

func keysOf(all []*objects.Object) map[string]bool {
	keys := map[string]bool{}
	for _, o := range all {
		keys[o.Key] = true
	}
	return keys
}

// sameObject tells an object from one that was made again under its name.
func sameObject(saved, live *objects.Object) bool {
	switch {
	case bytes.Equal(saved.Value, live.Value):
		return true
	case saved.Encrypted() || live.Encrypted():
		return saved.Created == live.Created
	}
	return saved.Meta().UID == live.Meta().UID
}

// sameContent passes over a workload's status, which follows its pods.
func (r round) sameContent(saved, live *objects.Object) bool {
	if bytes.Equal(saved.Value, live.Value) {
		return true
	}
	if !slices.Contains(statusFollowsPods, saved.Resource()) {
		return false
	}
	a, b := *saved.Meta(), *live.Meta()
	a.ManagedFields, b.ManagedFields = nil, nil
	return equality.Semantic.DeepEqual(a, b) && r.sameSpec(saved, live)
}

// isOrphan reports whether an object's namespace, definition or owner is gone.
func (r round) isOrphan(o *objects.Object) bool {
	exists := func(key string) bool { return r.live[key] != nil }
	if namespace := o.Namespace(); namespace != "" && !exists("namespaces/"+namespace) {
		return true
	}
	if definition := definitionOf(o); definition != "" && !exists(definition) {
		return true
	}
	for _, owner := range o.Meta().OwnerReferences {
		if r.removed[owner.UID] {
			return true
		}
	}
	return false
}

// finish notes what goes for good, and puts the writes in an order that no controller takes amiss.
func (r round) finish(change Change) Change {
	for _, o := range slices.Concat(change.Delete, change.DeletePods) {
		saved := r.Target[o.Key]
		if uid := o.Meta().UID; uid != "" && (saved == nil || saved.Meta().UID != uid) {
			r.removed[uid] = true
		}
	}
	change.Delete = ranked(change.Delete)
	change.Put = ranked(change.Put)
	change.DeletePods = ranked(change.DeletePods)
	change.PutPods = ranked(change.PutPods)
	slices.Reverse(change.Delete)
	return change
}

// putOrder has what others need first. "" stands for all other resources.
var putOrder = []string{
	"ranges", "namespaces", objects.CRDs, "serviceaccounts", "secrets", "configmaps",
	// A volume whose claim is missing would be reclaimed.
	claims, volumes,
	"", "controllerrevisions", "replicasets", "jobs", "deployments", "statefulsets", "daemonsets", "cronjobs",
	"validatingadmissionpolicybindings", "validatingwebhookconfigurations", "mutatingwebhookconfigurations",
}

// ranked returns objects by putOrder, and then by their keys.
func ranked(all []*objects.Object) []*objects.Object {
	ranks := make([][]*objects.Object, len(putOrder))
	others := slices.Index(putOrder, "")
	for _, o := range all {
		rank := slices.Index(putOrder, o.Resource())
		if rank < 0 {
			rank = others
		}
		ranks[rank] = append(ranks[rank], o)
	}
	for _, rank := range ranks {
		slices.SortFunc(rank, func(a, b *objects.Object) int { return cmp.Compare(a.Key, b.Key) })
	}
	return slices.Concat(ranks...)
}

// DeletionsInFlight reports whether a controller is at work deleting something that the target has.
// It may go on for a moment after that is put back.
func (r *Rewind) DeletionsInFlight(live objects.Set) bool {
	for _, resource := range []string{"namespaces", objects.CRDs, claims, volumes} {
		for _, o := range live.Of(resource) {
			if r.Target[o.Key] != nil && isBeingDeleted(o) && !isBeingDeleted(r.Target[o.Key]) {
				return true
			}
		}
	}
	return false
}
