package localpath

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
)

// Inventory is a cluster's volumes.
type Inventory struct {
	// Volumes are as they will be once [Finish] has run.
	Volumes []*Volume
	// Unfinished is set if an earlier command left a move or a discard for [Finish].
	Unfinished bool

	// pods are all that have not finished. They are listed only if there are volumes.
	pods []*corev1.Pod
}

// List lists the volumes. earlier, if not nil, remembers the pods that have been evicted since.
func List(ctx context.Context, api *kube.Client, earlier *Inventory) (inventory *Inventory, err error) {
	err = kube.Retry(ctx, func() error {
		inventory = &Inventory{}
		if err := inventory.listVolumes(ctx, api); err != nil || len(inventory.Volumes) == 0 {
			return err
		}
		return inventory.listPods(ctx, api, earlier)
	})
	return inventory, err
}

func (inv *Inventory) listVolumes(ctx context.Context, api *kube.Client) error {
	entries, err := readJournal(ctx, api)
	if err != nil {
		return err
	}
	list, err := api.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range list.Items {
		if volume := &list.Items[i]; !GivenUp(volume) {
			inv.Volumes = append(inv.Volumes, &Volume{PersistentVolume: volume})
		}
	}
	inv.Unfinished = len(entries) > 0
	for _, e := range entries {
		var current *corev1.PersistentVolume
		if found := inv.find(e.Volume.Name); found != nil {
			current = found.PersistentVolume
		}
		if e.Discard || e.committed(current) {
			inv.Volumes = slices.DeleteFunc(inv.Volumes, func(v *Volume) bool { return v.Name == e.Volume.Name })
		}
		if e.committed(current) {
			inv.Volumes = append(inv.Volumes, &Volume{PersistentVolume: e.Volume})
		}
	}
	return nil
}

func (inv *Inventory) find(name string) *Volume {
	if inv == nil {
		return nil
	}
	if i := slices.IndexFunc(inv.Volumes, func(v *Volume) bool { return v.Name == name }); i >= 0 {
		return inv.Volumes[i]
	}
	return nil
}

func (inv *Inventory) listPods(ctx context.Context, api *kube.Client, earlier *Inventory) error {
	list, err := api.Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range list.Items {
		if pod := &list.Items[i]; !kube.PodFinished(pod) {
			inv.pods = append(inv.pods, pod)
		}
	}
	inv.Volumes = slices.DeleteFunc(inv.Volumes, func(v *Volume) bool {
		return slices.ContainsFunc(inv.pods, func(pod *corev1.Pod) bool { return ephemeral(pod, v.Spec.ClaimRef) })
	})
	var idle []*Volume
	for _, v := range inv.Volumes {
		v.Pods = using(inv.pods, v.Spec.ClaimRef)
		if old := earlier.find(v.Name); len(v.Pods) == 0 && old != nil {
			v.Pods = unbound(old.Pods)
		}
		if len(v.Pods) == 0 && v.Spec.ClaimRef != nil {
			idle = append(idle, v)
		}
	}
	if len(idle) == 0 {
		return nil
	}
	workloads, err := api.Workloads(ctx)
	for _, v := range idle {
		for _, workload := range workloads {
			if pod := workload.PodFor(v.Spec.ClaimRef.Name); uses(pod, v.Spec.ClaimRef) {
				v.Pods = append(v.Pods, pod)
			}
		}
	}
	return err
}

func using(pods []*corev1.Pod, claim *corev1.ObjectReference) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !uses(pod, claim) })
}

// unbound returns the pods that would take the place of evicted ones.
func unbound(pods []*corev1.Pod) (successors []*corev1.Pod) {
	for _, pod := range pods {
		pod = pod.DeepCopy()
		pod.Spec.NodeName = ""
		successors = append(successors, pod)
	}
	return successors
}

// AnyOn reports whether some volume can be used on one Node alone.
func (inv *Inventory) AnyOn(name string) bool {
	labelled := func(name string) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}}}
	}
	this, other := labelled(name), labelled("")
	return slices.ContainsFunc(inv.Volumes, func(v *Volume) bool { return v.admits(this) && !v.admits(other) })
}

// Awaited returns the volumes on a Node that have pods, and none of them bound to a node.
func (inv *Inventory) Awaited(name string) []*Volume {
	return slices.DeleteFunc(inv.inUseOn(name), func(v *Volume) bool { return len(v.podsOn("")) < len(v.Pods) })
}

// inUseOn returns the movable volumes on a Node that have pods.
func (inv *Inventory) inUseOn(name string) []*Volume {
	return slices.DeleteFunc(slices.Clone(inv.Volumes), func(v *Volume) bool {
		place := placeOf(v.PersistentVolume)
		return place == nil || *place != name || len(v.Pods) == 0
	})
}
