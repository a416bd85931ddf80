package localpath

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

type persistentClaim = corev1.PersistentVolumeClaim

// Discard deletes a lost volume's object, and recreates its claim, unbound, so that its pods get a new volume.
// A volume that other nodes can use keeps both.
func (l Loss) Discard(ctx context.Context, api *kube.Client) error {
	if !l.Pinned {
		return nil
	}
	e := entry{Volume: l.Volume.PersistentVolume, From: l.Node.Object.Name, Discard: true}
	err := kube.Retry(ctx, func() (err error) {
		e.Claim, err = unboundClaim(ctx, api, l.Volume.Spec.ClaimRef)
		return err
	})
	if err == nil {
		err = e.write(ctx, api)
	}
	if err == nil {
		err = kube.Retry(ctx, func() error { return e.discard(ctx, api) })
	}
	if err != nil {
		return fmt.Errorf("discarding the volume %s: %w", l.Volume, err)
	}
	return nil
}

// unboundClaim returns a claim as it was before it was bound, or nil if it is gone or going.
func unboundClaim(ctx context.Context, api *kube.Client, ref *corev1.ObjectReference) (*persistentClaim, error) {
	if ref == nil {
		return nil, nil
	}
	old, err := api.PersistentVolumeClaims(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil || old.UID != ref.UID || old.DeletionTimestamp != nil {
		return nil, kube.IgnoreMissing(err)
	}
	maps.DeleteFunc(old.Annotations, func(key, _ string) bool {
		group, _, _ := strings.Cut(key, "/")
		return slices.Contains([]string{"pv.kubernetes.io", "volume.kubernetes.io"}, group)
	})
	old.Spec.VolumeName = ""
	return &persistentClaim{Spec: old.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: old.Namespace, Name: old.Name,
		Labels: old.Labels, Annotations: old.Annotations, OwnerReferences: old.OwnerReferences,
	}}, nil
}

// discard may be repeated. The volume goes first, or the provisioner would try to clean up on its node.
func (e entry) discard(ctx context.Context, api *kube.Client) error {
	if err := deleteVolume(ctx, api, e.Volume.Name); err != nil {
		return err
	}
	if err := deletePods(ctx, api, e.Volume.Spec.ClaimRef, e.From); err != nil {
		return err
	}
	if e.Claim != nil {
		if err := replaceClaim(ctx, api, e.Volume.Spec.ClaimRef.UID, e.Claim); err != nil {
			return err
		}
	}
	return e.erase(ctx, api)
}

func replaceClaim(ctx context.Context, api *kube.Client, old types.UID, claim *persistentClaim) error {
	claims := api.PersistentVolumeClaims(claim.Namespace)
	current, err := claims.Get(ctx, claim.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		_, err = claims.Create(ctx, claim, metav1.CreateOptions{})
		if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota") {
			// A quota counts the old claim until its controller has noticed the deletion.
			return retry.Transient(err)
		}
		return kube.IgnoreMissing(err)
	// A StatefulSet may have been quicker.
	case err != nil || current.UID != old:
		return err
	case current.DeletionTimestamp == nil:
		err = claims.Delete(ctx, claim.Name, *metav1.NewPreconditionDeleteOptions(string(old)))
	default:
		_, err = claims.Patch(ctx, claim.Name, types.MergePatchType, dropFinalizers, metav1.PatchOptions{})
	}
	return errors.Join(err, errors.New("the volume's claim is being recreated"))
}
