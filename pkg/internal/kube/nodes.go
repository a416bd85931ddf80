package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// EditNode changes a Node, if it is there.
func (c *Client) EditNode(ctx context.Context, name string, edit func(*corev1.Node)) error {
	return Retry(ctx, func() error {
		object, err := c.Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			edit(object)
			_, err = c.Nodes().Update(ctx, object, metav1.UpdateOptions{FieldManager: ApplyOptions.FieldManager})
		}
		return IgnoreMissing(err)
	})
}

// Drain says how to drain a node.
type Drain struct {
	Node string
	// KubeletRuns has the drain wait until the pods are gone.
	KubeletRuns bool
	// KeepBarePods leaves those that no controller would make again.
	KeepBarePods bool
	// Unblock, if set, is called between the tries while a budget blocks an eviction.
	Unblock func(context.Context) error
}

func (d Drain) leaves(pod corev1.Pod) bool {
	return staysWithNode(pod) || (d.KeepBarePods && metav1.GetControllerOf(&pod) == nil)
}

// Drain evicts a node's pods within their disruption budgets.
func (c *Client) Drain(ctx context.Context, d Drain) error {
	return Retry(ctx, func() error {
		object, err := c.Nodes().Get(ctx, d.Node, metav1.GetOptions{})
		if err != nil {
			return IgnoreMissing(err)
		}
		pods, err := c.Pods("").List(ctx, OnNode(d.Node))
		if err != nil {
			return err
		}
		var waiting error
		for _, pod := range slices.DeleteFunc(pods.Items, d.leaves) {
			if err := c.Evict(ctx, &pod, false); err != nil {
				waiting = err
			} else if waiting == nil && d.KubeletRuns && !unreachable(object) {
				waiting = fmt.Errorf("pod %s/%s has not ended", pod.Namespace, pod.Name)
			}
		}
		if errors.Is(waiting, ErrDisruptionBudget) && d.Unblock != nil {
			if err := d.Unblock(ctx); err != nil && ctx.Err() == nil {
				return retry.Permanent(err)
			}
		}
		return waiting
	})
}

// ErrDisruptionBudget is wrapped by the error for an eviction that a budget forbids for now.
var ErrDisruptionBudget = errors.New("cannot be evicted")

// Evict asks once for a pod to be evicted, unless it is ending already.
func (c *Client) Evict(ctx context.Context, pod *corev1.Pod, dryRun bool) error {
	if pod.DeletionTimestamp != nil {
		return nil
	}
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	if dryRun {
		eviction.DeleteOptions = &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
	}
	err := IgnoreMissing(c.Pods(pod.Namespace).EvictV1(ctx, eviction))
	if budget, blocked := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); blocked {
		return fmt.Errorf("pod %s/%s %w: %s", pod.Namespace, pod.Name, ErrDisruptionBudget, budget.Message)
	}
	if err != nil {
		return fmt.Errorf("evicting pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return nil
}

// BarePods names those on a node that no controller would make again.
func (c *Client) BarePods(ctx context.Context, name string) (names []string, err error) {
	err = Retry(ctx, func() error {
		pods, err := c.Pods("").List(ctx, OnNode(name))
		for i := 0; err == nil && i < len(pods.Items); i++ {
			if pod := pods.Items[i]; metav1.GetControllerOf(&pod) == nil && !staysWithNode(pod) {
				names = append(names, pod.Namespace+"/"+pod.Name)
			}
		}
		return err
	})
	return names, err
}

// unreachable reports whether the controller manager has given up on hearing from a Node's kubelet.
func unreachable(object *corev1.Node) bool {
	return !slices.ContainsFunc(object.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionUnknown
	})
}

// staysWithNode is true of pods that would only come back, and of those that have nothing left to stop.
func staysWithNode(pod corev1.Pod) bool {
	owner := metav1.GetControllerOf(&pod)
	return (owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node")) || PodFinished(&pod)
}

// PodFinished reports whether all of a pod's containers have ended for good.
func PodFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// DeleteNode deletes a Node and its pods. Kubernetes would take a minute to notice them,
// and a new node of the same name would inherit them.
func (c *Client) DeleteNode(ctx context.Context, name string) error {
	return Retry(ctx, func() error {
		if err := IgnoreMissing(c.Nodes().Delete(ctx, name, metav1.DeleteOptions{})); err != nil {
			return err
		}
		pods, err := c.Pods("").List(ctx, OnNode(name))
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			err = errors.Join(err, IgnoreMissing(c.Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))))
		}
		return err
	})
}

// CheckReady returns why a Node is not Ready, or nil.
func CheckReady(object *corev1.Node) error {
	for _, condition := range object.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			return nil
		} else if condition.Type == corev1.NodeReady {
			return fmt.Errorf("the node is not Ready: %s", condition.Message)
		}
	}
	return errors.New("the node's kubelet has not reported")
}

// CheckKubelet asks a node's kubelet itself. Its Node stays Ready for most of a minute after it dies.
func (c *Client) CheckKubelet(ctx context.Context, name string) error {
	healthz := c.RESTClient().Get().Resource("nodes").Name(name).SubResource("proxy").Suffix("healthz")
	if err := healthz.MaxRetries(0).Do(ctx).Error(); err != nil {
		return fmt.Errorf("the kubelet does not answer: %w", err)
	}
	return nil
}
