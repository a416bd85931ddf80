// Package readiness waits until a cluster is usable: every node Ready, the default
// ServiceAccount there, and cluster DNS answering from every node.
// On hosts, that and more is tried from a pod's network namespace.
package readiness

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

// Expectation says how far a cluster can get by itself.
type Expectation struct {
	DNSDomain string
	// NoNetwork and NoDNS, where set, say why nodes cannot become Ready, or why DNS cannot answer.
	NoNetwork, NoDNS string
	// Probed is set if the pod network can be tried from a pod's network namespace.
	Probed bool
}

func (e Expectation) apiName() string { return "kubernetes.default.svc." + e.DNSDomain + "." }

// Caveat says what is not waited for, or is "" for a cluster that will be usable.
func (e Expectation) Caveat() string {
	switch {
	case e.NoNetwork != "":
		return "Not waiting for nodes to be Ready, or for DNS: " + e.NoNetwork
	case e.NoDNS != "":
		return "Not waiting for DNS: " + e.NoDNS
	}
	return ""
}

// Target is a node to wait for.
type Target struct {
	node.Node
	KubernetesName string
}

const podNetworkTitle = "Waiting for the pod network"

// Plan adds the waiting to a plan, after the steps in installed. prober may be nil.
// It returns the steps after which the cluster's own objects exist, and only checks from the nodes are left.
func Plan(
	plan *steps.Plan, installed []*steps.Step, api *kube.Client, members []Target, expected Expectation, prober *Prober,
) (settled []*steps.Step) {
	const dnsTitle = "Waiting for cluster DNS"
	nodesTitle, nodeCheck := "Waiting for nodes to be Ready", nodeTakesPods
	if expected.NoNetwork != "" {
		nodesTitle, nodeCheck = "Waiting for nodes to report", nodeReports
	}
	var nodesReady []*steps.Step
	for _, member := range members {
		do := func(ctx context.Context) error {
			return await(ctx, api.Nodes(), kube.Named(member.KubernetesName), nodeCheck)
		}
		ready := plan.Add(steps.Step{Title: nodesTitle, Node: member.Name(), After: installed, Do: do})
		nodesReady = append(nodesReady, ready)
	}
	awaitAccount := func(ctx context.Context) error {
		return await(ctx, api.ServiceAccounts(metav1.NamespaceDefault), kube.Named("default"), accountExists)
	}
	account := plan.Add(steps.Step{Title: "Waiting for the default ServiceAccount", After: installed, Do: awaitAccount})
	for _, member := range members {
		if prober != nil {
			do := func(ctx context.Context) error {
				crashloop.Need(ctx, "")
				return prober.Await(ctx, member)
			}
			// The probe does not wait for the DNS pods, which a firewall may keep from ever being ready.
			plan.Add(steps.Step{Title: podNetworkTitle, NoDiagnosis: true, Node: member.Name(), After: nodesReady, Do: do})
		}
	}
	if expected.Caveat() != "" {
		return append(nodesReady, account)
	}
	dnsPods := plan.Add(steps.Step{Title: dnsTitle, After: nodesReady, Do: func(ctx context.Context) error {
		if err := await(ctx, api.Pods(metav1.NamespaceSystem), dnsPodSelector, anyPodReady); err != nil {
			return err
		}
		return kube.Retry(ctx, func() error { return dnsEndpointsCurrent(ctx, api) })
	}})
	settled = []*steps.Step{account, dnsPods}
	if prober != nil {
		return settled
	}
	for _, member := range members {
		do := func(ctx context.Context) error {
			return kube.Retry(ctx, func() error { return CheckDNS(ctx, api, member, expected) })
		}
		plan.Add(steps.Step{Title: dnsTitle, Node: member.Name(), After: []*steps.Step{dnsPods}, Do: do})
	}
	return settled
}

// await is for what only a working control plane brings about.
func await[T metav1.Object](
	ctx context.Context, source kube.Watchable, selected metav1.ListOptions, check func([]T) error,
) error {
	crashloop.Need(ctx, "")
	return kube.Await(ctx, source, selected, check)
}

func nodeReports(nodes []*corev1.Node) error {
	if len(nodes) == 0 || nodes[0].Status.NodeInfo.KubeletVersion == "" {
		return errors.New("the node's kubelet has not reported")
	}
	return nil
}

func nodeTakesPods(nodes []*corev1.Node) error {
	if len(nodes) == 0 {
		return errors.New("the node has not registered")
	}
	if err := kube.CheckReady(nodes[0]); err != nil {
		return err
	}
	for _, taint := range nodes[0].Spec.Taints {
		lifecycleTaint := taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable
		if lifecycleTaint && taint.Effect == corev1.TaintEffectNoSchedule {
			return fmt.Errorf("the node is Ready, but the controller manager has not removed the taint %s", taint.Key)
		}
	}
	return nil
}

func accountExists(accounts []*corev1.ServiceAccount) error {
	if len(accounts) == 0 {
		return errors.New("the controller manager has not created the ServiceAccount")
	}
	return nil
}

func anyPodReady(pods []*corev1.Pod) error {
	if len(pods) == 0 {
		return errors.New("there are no DNS pods")
	}
	return AnyReady(pods)
}

// AnyReady passes if one of some pods is ready, and otherwise says what keeps the last from that.
func AnyReady(pods []*corev1.Pod) error {
	problem := errors.New("there are no pods")
	for _, pod := range pods {
		problem = podReady(pod)
		if problem == nil {
			break
		}
	}
	return problem
}

func podReady(pod *corev1.Pod) error {
	if pod.DeletionTimestamp != nil {
		return fmt.Errorf("pod %s is terminating", pod.Name)
	}
	problem := fmt.Errorf("pod %s is %s", pod.Name, pod.Status.Phase)
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
			return nil
		}
		if condition.Status != corev1.ConditionTrue && condition.Message != "" {
			problem = fmt.Errorf("pod %s: %s", pod.Name, condition.Message)
		}
	}
	for _, status := range pod.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil {
			problem = fmt.Errorf("pod %s on node %s: %s %s", pod.Name, pod.Spec.NodeName, waiting.Reason, waiting.Message)
		}
	}
	return problem
}
