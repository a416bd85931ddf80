package lifecycle

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/input/cabundle"
	"github.com/kindlike/kindlike/pkg/internal/node/nodefiles"
)

// trustCAs has the command's downloads trust the cluster's CAs. The first settings count: a given config
// comes before the record, which may have a CA that is being withdrawn.
func (c *Cluster) trustCAs(ctx context.Context, settings *config.Cluster) error {
	if settings == nil || c.trustChosen {
		return nil
	}
	c.trustChosen = true
	cas, err := nodefiles.TrustedCAs(settings)
	if err != nil {
		return err
	}
	return download.Trust(ctx, cas)
}

// noteUntrustedPulls only warns, since a workload that cannot start is no fault of the cluster's.
func (h health) noteUntrustedPulls(ctx context.Context) error {
	// The other probes say what is wrong with the API.
	_ = h.observer.Within(ctx, func(ctx context.Context) error {
		pending, err := h.api.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Pending"})
		if err != nil {
			return err
		}
		if pod, image := untrustedPull(pending.Items); pod != nil {
			h.Report.Notef("Warning: pod %s/%s cannot pull %s, because the server's certificate is from an unknown CA; %s",
				pod.Namespace, pod.Name, image, cabundle.Remedy)
		}
		return nil
	})
	return nil
}

func untrustedPull(pods []corev1.Pod) (_ *corev1.Pod, image string) {
	for _, pod := range pods {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if waiting := status.State.Waiting; waiting != nil && cabundle.IsUntrustedPull(waiting.Message) {
				return &pod, status.Image
			}
		}
	}
	return nil, ""
}
