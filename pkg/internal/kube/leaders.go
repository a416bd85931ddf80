package kube

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Elected are the components of which one control plane's works at a time.
var Elected = []string{"kube-controller-manager", "kube-scheduler"}

// Leader is the holder of a component's lease.
type Leader struct {
	Component string
	// Host is the holder's host name, or "" while nobody holds the lease.
	Host string
	// Renewed is by the holder's clock.
	Renewed time.Time

	lease *coordinationv1.Lease
}

// Stale reports whether the holder has missed several renewals.
func (l Leader) Stale() bool {
	lease := time.Duration(*cmp.Or(l.lease.Spec.LeaseDurationSeconds, new(int32))) * time.Second
	return time.Since(l.Renewed) > max(lease/5, 10*time.Second)
}

// Leaders returns the leader of each component that has a lease: of the [Elected], and of any others.
func (c *Client) Leaders(ctx context.Context, others ...string) (leaders []Leader, err error) {
	for _, component := range slices.Concat(Elected, others) {
		lease, err := c.coordination.Leases(metav1.NamespaceSystem).Get(ctx, component, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		leader := Leader{Component: component, lease: lease}
		if lease.Spec.HolderIdentity != nil && lease.Spec.RenewTime != nil {
			leader.Host, _, _ = strings.Cut(*lease.Spec.HolderIdentity, "_")
			leader.Renewed = lease.Spec.RenewTime.Time
		}
		leaders = append(leaders, leader)
	}
	return leaders, nil
}

// ReleaseLease frees the lease of a leader that is known to be dead, so that no other has to sit it out.
// It fails if the lease has changed since it was read.
func (c *Client) ReleaseLease(ctx context.Context, dead Leader) error {
	lease := dead.lease.DeepCopy()
	lease.Spec.HolderIdentity = new("")
	_, err := c.coordination.Leases(lease.Namespace).Update(ctx, lease, metav1.UpdateOptions{})
	return err
}

// Heartbeat returns when a node's kubelet last renewed its lease, by the node's clock. It is zero if it has none.
func (c *Client) Heartbeat(ctx context.Context, node string) (time.Time, error) {
	lease, err := c.coordination.Leases(corev1.NamespaceNodeLease).Get(ctx, node, metav1.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil {
		return time.Time{}, IgnoreMissing(err)
	}
	return lease.Spec.RenewTime.Time, nil
}
