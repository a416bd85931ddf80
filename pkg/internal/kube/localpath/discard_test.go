package localpath

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// refusingClaims has no claim, and forbids new ones.
type refusingClaims struct {
	corev1client.PersistentVolumeClaimInterface
	reason string
}

func (refusingClaims) Get(_ context.Context, name string, _ metav1.GetOptions) (*persistentClaim, error) {
	return nil, apierrors.NewNotFound(corev1.Resource("persistentvolumeclaims"), name)
}

func (r refusingClaims) Create(context.Context, *persistentClaim, metav1.CreateOptions) (*persistentClaim, error) {
	return nil, apierrors.NewForbidden(corev1.Resource("persistentvolumeclaims"), "data", errors.New(r.reason))
}

type coreWithClaims struct {
	corev1client.CoreV1Interface
	claims refusingClaims
}

func (c coreWithClaims) PersistentVolumeClaims(string) corev1client.PersistentVolumeClaimInterface {
	return c.claims
}

// The first reason is worded as in k8s.io/apiserver v0.34.3, pkg/admission/plugin/resourcequota/controller.go.
func TestAClaimIsMadeAgainOnceItsQuotaHasForgottenTheOldOne(t *testing.T) {
	for reason, permanent := range map[string]bool{
		"exceeded quota: q, requested: persistentvolumeclaims=1, used: persistentvolumeclaims=1": false,
		"denied by a policy": true,
	} {
		api := &kube.Client{CoreV1Interface: coreWithClaims{claims: refusingClaims{reason: reason}}}
		err := replaceClaim(t.Context(), api, "old", &corev1.PersistentVolumeClaim{})
		if err == nil || retry.IsPermanent(err) != permanent {
			t.Errorf("%s: got %v", reason, err)
		}
	}
}
