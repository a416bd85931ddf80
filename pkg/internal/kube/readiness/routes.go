package readiness

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// PlanRoutes adds a wait, after all that is in the plan, until the running nodes have routes to each other's pods.
// The pod network of kind's images lists the Nodes only every ten seconds, and keeps no route over a reboot.
func PlanRoutes(plan *steps.Plan, api *kube.Client, running []Target) {
	plan.Then(steps.Step{Title: podNetworkTitle, NoDiagnosis: true, Do: func(ctx context.Context) error {
		return kube.Retry(ctx, func() error { return checkRoutes(ctx, api, running) })
	}})
}

func checkRoutes(ctx context.Context, api *kube.Client, running []Target) error {
	pods, err := api.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "app=kindnet"})
	if err != nil {
		return err
	}
	nodes, err := api.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, from := range running {
		// The user may have put another pod network in its place.
		if !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return isKindnetdOn(pod, from) }) {
			continue
		}
		routes, err := node.Script(ctx, from, "ip -4 route; ip -6 route")
		if err != nil {
			return err
		}
		for _, to := range nodes.Items {
			isRunning := slices.ContainsFunc(running, func(t Target) bool { return t.KubernetesName == to.Name })
			if isRunning && to.Name != from.KubernetesName && !leadTo(routes, to) {
				return fmt.Errorf("kindnetd has given %s no route to the pods of %s", from.Name(), to.Name)
			}
		}
	}
	return nil
}

func isKindnetdOn(pod corev1.Pod, on Target) bool {
	return pod.Spec.NodeName == on.KubernetesName && strings.Contains(pod.Spec.Containers[0].Image, "kindest/kindnetd")
}

// leadTo takes what "ip route" prints. A range may still lead to a deleted node that had it before.
func leadTo(routes string, to corev1.Node) bool {
	for _, podRange := range to.Spec.PodCIDRs {
		routed := slices.ContainsFunc(to.Status.Addresses, func(via corev1.NodeAddress) bool {
			return strings.Contains("\n"+routes, "\n"+podRange+" via "+via.Address+" ")
		})
		if !routed {
			return false
		}
	}
	return true
}
