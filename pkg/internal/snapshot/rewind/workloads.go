package rewind

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kindlike/kindlike/pkg/internal/snapshot/objects"
)

var statusFollowsPods = []string{"deployments", "replicasets", "daemonsets", "statefulsets"}

// ownerResources are those of the kinds for which Kubernetes itself makes dependents.
var ownerResources = map[string]string{
	"Deployment": "deployments", "ReplicaSet": "replicasets", "DaemonSet": "daemonsets", "StatefulSet": "statefulsets",
	"ReplicationController": "controllers", "Job": "jobs", "Service": objects.Services, "Endpoints": objects.Endpoints,
}

// ownerIn returns an object's controller, if the set has it and it is of one of those kinds.
func ownerIn(set objects.Set, o *objects.Object) *objects.Object {
	reference := metav1.GetControllerOfNoCopy(o.Meta())
	if reference == nil {
		return nil
	}
	owner := set[ownerResources[reference.Kind]+"/"+o.Namespace()+"/"+reference.Name]
	if owner == nil || owner.Meta().UID != reference.UID {
		return nil
	}
	return owner
}

// workload is what the kinds that run pods have in common. Its spec is nil for any other object.
type workload struct {
	spec any
	// behind is set if the controller has yet to see the spec, and idle if the spec asks for no pods.
	behind, idle bool
}

func decodeWorkload(o *objects.Object) workload {
	isZero := func(replicas *int32) bool { return replicas != nil && *replicas == 0 }
	switch w := o.Decode().(type) {
	case *appsv1.Deployment:
		return workload{spec: w.Spec, behind: w.Status.ObservedGeneration < w.Generation}
	case *appsv1.DaemonSet:
		return workload{spec: w.Spec, behind: w.Status.ObservedGeneration < w.Generation}
	case *appsv1.ReplicaSet:
		return workload{w.Spec, w.Status.ObservedGeneration < w.Generation, isZero(w.Spec.Replicas)}
	case *appsv1.StatefulSet:
		return workload{w.Spec, w.Status.ObservedGeneration < w.Generation, isZero(w.Spec.Replicas)}
	case *corev1.ReplicationController:
		return workload{w.Spec, w.Status.ObservedGeneration < w.Generation, isZero(w.Spec.Replicas)}
	case *batchv1.Job:
		return workload{spec: w.Spec, idle: w.Spec.Suspend != nil && *w.Spec.Suspend}
	}
	return workload{}
}

func (r round) workload(o *objects.Object) workload {
	if _, known := r.workloads[o]; !known {
		r.workloads[o] = decodeWorkload(o)
	}
	return r.workloads[o]
}

// sameSpec cannot rely on generations: a reset lowers them, so that one number may stand for several specs.
func (r round) sameSpec(saved, live *objects.Object) bool {
	spec := r.workload(saved).spec
	return spec != nil && saved.Meta().Generation == live.Meta().Generation &&
		equality.Semantic.DeepEqual(spec, r.workload(live).spec)
}

// place is where an owner has dependents of one resource. A DaemonSet has one for its pods on each node.
type place struct {
	owner          types.UID
	resource, node string
}

func placeOf(o *objects.Object, node string) place {
	owner := metav1.GetControllerOfNoCopy(o.Meta())
	if owner == nil {
		return place{}
	}
	if owner.Kind != "DaemonSet" {
		node = ""
	}
	return place{owner.UID, o.Resource(), node}
}

// isAwaited is true of a live dependent that the target lacks only because its controller had not made it yet.
func (r round) isAwaited(o *objects.Object, node string) bool {
	saved, live := ownerIn(r.Target, o), ownerIn(r.live, o)
	if saved == nil || live == nil {
		return false
	}
	owner := r.workload(saved)
	isWanted := !owner.idle || o.Resource() != pods
	return isWanted && (owner.behind || !r.filled[placeOf(o, node)]) && r.sameSpec(saved, live)
}
