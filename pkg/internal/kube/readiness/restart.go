package readiness

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
)

// Restarted is a node that may have booted since the API last heard of it. Until its kubelet
// reports again, the API goes on calling it and its pods Ready.
type Restarted struct {
	Target
	API      *kube.Client
	Expected Expectation

	// gone are containers known to have ended, which saves asking the node again.
	gone []string
}

// Check fails until the API has the truth about the node's pods, and the cluster's own are ready.
func (r *Restarted) Check(ctx context.Context) error {
	crashloop.Need(ctx, r.Name())
	pods, err := r.API.Pods("").List(ctx, kube.OnNode(r.KubernetesName))
	if err != nil {
		return err
	}
	claimed := map[string]string{}
	for _, pod := range pods.Items {
		if err := podReady(&pod); err != nil && r.needs(pod) {
			return err
		}
		for _, status := range pod.Status.ContainerStatuses {
			if _, id, _ := strings.Cut(status.ContainerID, "://"); status.State.Running != nil {
				claimed[id] = pod.Name
			}
		}
	}
	if err := r.stale(claimed); err != nil {
		return err
	}
	running, err := cri.List(ctx, r, cri.Running)
	if err != nil {
		return err
	}
	for id := range claimed {
		if !slices.ContainsFunc(running, func(c cri.Container) bool { return c.ID == id }) {
			r.gone = append(r.gone, id)
		}
	}
	if err := r.stale(claimed); err != nil {
		return err
	}
	return r.API.CheckKubelet(ctx, r.KubernetesName)
}

func (r *Restarted) stale(claimed map[string]string) error {
	for _, id := range r.gone {
		if pod, found := claimed[id]; found {
			return fmt.Errorf("the kubelet has not reported on pod %s since the node started", pod)
		}
	}
	return nil
}

// needs reports whether a pod is one of the cluster's own, and can become ready.
func (r *Restarted) needs(pod corev1.Pod) bool {
	system, app := pod.Namespace == "kube-system", pod.Labels["k8s-app"]
	switch {
	case pod.DeletionTimestamp != nil || kube.PodFinished(&pod):
		return false
	case system && (pod.Labels["tier"] == "control-plane" || app == "kube-proxy" || app == "kindnet"):
		return true
	}
	return r.Expected.Caveat() == "" && ((system && app == "kube-dns") || pod.Namespace == "local-path-storage")
}
