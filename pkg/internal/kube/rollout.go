package kube

import (
	"context"
	"crypto/rand"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// RestartDaemonSet replaces a DaemonSet's pods one at a time, and returns when all run. Its pods must have the
// label k8s-app with its name. A pod that keeps exiting ends the wait, and the other nodes keep their old pods.
func (c *Client) RestartDaemonSet(ctx context.Context, namespace, name string) error {
	// Without a readiness probe, a pod that exits at once would count as available.
	const template = `{"spec":{"minReadySeconds":3,"template":{"metadata":{"annotations":{%q:%q}}}}}`
	stamp := rand.Text()
	change := fmt.Appendf(nil, template, cri.SettingsAnnotation, stamp)
	if err := c.patchDaemonSet(ctx, namespace, name, change); err != nil {
		return err
	}
	return Retry(ctx, func() error {
		pods, err := c.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: "k8s-app=" + name})
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if pod.Annotations[cri.SettingsAnnotation] == stamp && restartsOf(pod) >= 2 {
				return retry.Permanent(c.crashOf(ctx, pod))
			}
		}
		return c.CheckRolledOut(ctx, DaemonSets, namespace, name)
	})
}

func restartsOf(pod corev1.Pod) (restarts int) {
	for _, status := range pod.Status.ContainerStatuses {
		restarts += int(status.RestartCount)
	}
	return restarts
}

func (c *Client) crashOf(ctx context.Context, pod corev1.Pod) *crashloop.Crash {
	options := &corev1.PodLogOptions{TailLines: new(int64(10))}
	output, _ := c.Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx) // The crash is news without it too.
	return &crashloop.Crash{
		Node: pod.Spec.NodeName, Component: pod.Labels["k8s-app"], Exits: restartsOf(pod), Looping: true,
		Output: string(output),
	}
}

// The resources that CheckRolledOut takes.
const (
	DaemonSets  = "daemonsets"
	Deployments = "deployments"
)

// rolling has the fields by which a Deployment or a DaemonSet tells of its rollout.
type rolling struct {
	Metadata metav1.ObjectMeta
	Spec     struct{ Replicas int32 }
	Status   struct {
		ObservedGeneration int64

		Replicas, UpdatedReplicas, AvailableReplicas                    int32
		DesiredNumberScheduled, UpdatedNumberScheduled, NumberAvailable int32
	}
}

// CheckRolledOut passes if a workload has only pods of its current template, or is not there.
// A DaemonSet's must be available too. Of a Deployment's one is enough, since the others may have no room.
func (c *Client) CheckRolledOut(ctx context.Context, resource, namespace, name string) error {
	w, err := getJSON[rolling](ctx, c, path.Join("/apis/apps/v1/namespaces", namespace, resource, name))
	s := w.Status
	deployed := s.Replicas == s.UpdatedReplicas && s.AvailableReplicas >= min(w.Spec.Replicas, 1)
	scheduled := min(s.UpdatedNumberScheduled, s.NumberAvailable) >= s.DesiredNumberScheduled
	if err == nil && (s.ObservedGeneration < w.Metadata.Generation || !deployed || !scheduled) {
		return fmt.Errorf("the pods of %s/%s are being replaced", namespace, name)
	}
	return err
}
