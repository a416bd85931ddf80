package localpath

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kindlike/kindlike/pkg/internal/kube"
)

// Do copies a volume that no container uses, and points its object at the copy. The original stays.
// After a failure, [Finish] completes the move or rolls it back.
func (m Move) Do(ctx context.Context, api *kube.Client) error {
	if err := m.do(ctx, api); err != nil {
		return fmt.Errorf("moving the volume %s to %s: %w", m.Volume, m.To.Name, err)
	}
	return nil
}

func (m Move) do(ctx context.Context, api *kube.Client) (err error) {
	e := entry{Volume: placedOn(m.Volume.PersistentVolume, m.To.Object.Name), From: m.From.Object.Name}
	dir := directoryOf(e.Volume)
	e.Shared, err = shared(ctx, dir, m.From, m.To)
	if err != nil {
		return err
	}
	if !e.Shared {
		if err := m.copy(ctx, api, e, dir); err != nil {
			return err
		}
	}
	e.Copied = true
	if err := e.write(ctx, api); err != nil {
		return err
	}
	if err := kube.Retry(ctx, func() error { return e.complete(ctx, api) }); err != nil {
		return fmt.Errorf("%w: %w", ErrCommitted, err)
	}
	return nil
}

// placedOn returns the object for a volume on a node.
func placedOn(old *corev1.PersistentVolume, node string) *corev1.PersistentVolume {
	volume := old.DeepCopy()
	volume.ObjectMeta = metav1.ObjectMeta{Name: volume.Name, Labels: volume.Labels, Annotations: volume.Annotations}
	volume.Status = corev1.PersistentVolumeStatus{}
	volume.Annotations[nodeAnnotation] = node
	*placeOf(volume) = node
	return volume
}

// ErrCommitted is wrapped by the error for a move that [Finish] may have to complete, and not roll back.
var ErrCommitted = errors.New("the data is copied, but the PersistentVolume is not replaced")

func (m Move) copy(ctx context.Context, api *kube.Client, e entry, dir string) error {
	if err := e.write(ctx, api); err != nil {
		return err
	}
	target, err := m.To.Open(ctx, dir)
	if err != nil {
		return err
	}
	if _, err := removeScript.Run(ctx, target, dir); err != nil {
		return err
	}
	source, err := m.From.Open(ctx, dir)
	if err == nil {
		err = copyTree(ctx, source, dir, target, dir)
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w\nFix that and try again, or give the volume up by deleting its pod and its claim", err)
	}
	return err
}

// RemoveOriginal frees the space on a node that stays. What the user has mounted there is left alone.
func (m Move) RemoveOriginal(ctx context.Context) error {
	dir := directoryOf(m.Volume.PersistentVolume)
	if m.From.hostPath(dir) != "" {
		return nil
	}
	same, err := shared(ctx, dir, m.From, m.To)
	if err == nil && !same {
		_, err = runOn(ctx, m.From, dir, removeScript, dir)
	}
	return err
}

// Finish completes or rolls back each move and discard that has begun, also those of a command that was killed.
func Finish(ctx context.Context, api *kube.Client, nodes []*Node) error {
	return kube.Retry(ctx, func() error {
		entries, err := readJournal(ctx, api)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if err := e.finish(ctx, api, nodes); err != nil {
				return fmt.Errorf("finishing with the volume %s: %w", describe(e.Volume), err)
			}
		}
		return nil
	})
}

func (e entry) finish(ctx context.Context, api *kube.Client, nodes []*Node) error {
	if e.Discard {
		return e.discard(ctx, api)
	}
	current, err := api.PersistentVolumes().Get(ctx, e.Volume.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		current = nil
	} else if err != nil {
		return err
	}
	if e.committed(current) {
		return e.complete(ctx, api)
	}
	removable := !e.Shared && e.From != "" && (current == nil || *cmp.Or(placeOf(current), new("")) != *placeOf(e.Volume))
	if to := named(nodes, *placeOf(e.Volume)); to != nil && removable {
		dir := directoryOf(e.Volume)
		if _, err := runOn(ctx, to, dir, removeScript, dir); err != nil && !errors.Is(err, ErrGone) {
			// The entry stays until the node is back.
			if to.Down {
				return nil
			}
			return err
		}
	}
	if !e.Copied || current.DeletionTimestamp == nil {
		return e.erase(ctx, api)
	}
	// A deletion cannot be rolled back, so the object is recreated where it was.
	back := entry{Volume: placedOn(e.Volume, e.From), Copied: true}
	if err := back.write(ctx, api); err != nil {
		return err
	}
	return back.complete(ctx, api)
}

// complete goes further each time that it is called, and returns nil when the claim is bound to the new object.
func (e entry) complete(ctx context.Context, api *kube.Client) error {
	// A kubelet that came back would start these on the original.
	if err := deletePods(ctx, api, e.Volume.Spec.ClaimRef, e.From); err != nil {
		return err
	}
	current, err := api.PersistentVolumes().Get(ctx, e.Volume.Name, metav1.GetOptions{})
	if err == nil && !e.arrived(current) {
		if err := deleteVolume(ctx, api, current.Name); err != nil {
			return err
		}
		current, err = api.PersistentVolumes().Get(ctx, e.Volume.Name, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) {
		current, err = api.PersistentVolumes().Create(ctx, e.Volume, metav1.CreateOptions{})
	}
	if err != nil {
		return err
	}
	if !e.arrived(current) {
		return errors.New("the old PersistentVolume still exists")
	}
	if err := rebind(ctx, api, current); err != nil {
		return err
	}
	// A DaemonSet has made its pod again meanwhile.
	if err := deletePods(ctx, api, e.Volume.Spec.ClaimRef, e.From); err != nil {
		return err
	}
	return e.erase(ctx, api)
}

var dropFinalizers = []byte(`{"metadata":{"finalizers":null}}`)

func deleteVolume(ctx context.Context, api *kube.Client, name string) error {
	err := api.PersistentVolumes().Delete(ctx, name, metav1.DeleteOptions{})
	if err == nil {
		_, err = api.PersistentVolumes().Patch(ctx, name, types.MergePatchType, dropFinalizers, metav1.PatchOptions{})
	}
	return kube.IgnoreMissing(err)
}

// podsUsing lists the pods on a node that use a claim, and have not finished.
func podsUsing(ctx context.Context, api *kube.Client, claim *corev1.ObjectReference, on string) ([]*corev1.Pod, error) {
	if claim == nil || on == "" {
		return nil, nil
	}
	list, err := api.Pods(claim.Namespace).List(ctx, kube.OnNode(on))
	if err != nil {
		return nil, err
	}
	var pods []*corev1.Pod
	for i := range list.Items {
		if pod := &list.Items[i]; uses(pod, claim) && !kube.PodFinished(pod) {
			pods = append(pods, pod)
		}
	}
	return pods, nil
}

// deletePods does not wait for a kubelet.
func deletePods(ctx context.Context, api *kube.Client, claim *corev1.ObjectReference, node string) error {
	pods, err := podsUsing(ctx, api, claim, node)
	for _, pod := range pods {
		err = errors.Join(err, kube.IgnoreMissing(api.Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))))
	}
	return err
}

func rebind(ctx context.Context, api *kube.Client, volume *corev1.PersistentVolume) error {
	reference := volume.Spec.ClaimRef
	if reference == nil {
		return nil
	}
	claims := api.PersistentVolumeClaims(reference.Namespace)
	claim, err := claims.Get(ctx, reference.Name, metav1.GetOptions{})
	switch {
	case err != nil || claim.UID != reference.UID:
		return kube.IgnoreMissing(err)
	case volume.Status.Phase != corev1.VolumeBound:
		return errors.New("the controller manager has not bound the volume")
	case claim.Status.Phase == corev1.ClaimBound && claim.Annotations[selectedNodeAnnotation] == *placeOf(volume):
		return nil
	}
	// The claim counts as lost until the controller looks at it again, which a change makes it do at once.
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, selectedNodeAnnotation, *placeOf(volume))
	_, err = claims.Update(ctx, claim, metav1.UpdateOptions{})
	return errors.Join(err, errors.New("the volume's claim is not bound again yet"))
}

// Users lists the pods that use a volume on its old node now.
func (m Move) Users(ctx context.Context, api *kube.Client) (pods []*corev1.Pod, err error) {
	err = kube.Retry(ctx, func() error {
		pods, err = podsUsing(ctx, api, m.Volume.Spec.ClaimRef, m.From.Object.Name)
		return err
	})
	return pods, err
}
