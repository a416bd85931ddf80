package builtin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// Check tries add-ons as their users would. Each of its methods tries once.
type Check struct {
	// Servers are all the API servers that work. The first is asked for objects.
	Servers []*kube.Client
	// Nodes are those on which the add-ons must work, and Down names the Nodes that are not running.
	Nodes []readiness.Target
	Down  []string
}

func (c Check) pods(ctx context.Context, addon config.Addon) (pods []*corev1.Pod, err error) {
	selector := metav1.ListOptions{LabelSelector: kube.AddonLabel + "=" + string(addon)}
	list, err := c.Servers[0].Pods(metav1.NamespaceSystem).List(ctx, selector)
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		pods = append(pods, &list.Items[i])
	}
	return pods, nil
}

// Excuse says why an add-on cannot work as the user has left the cluster, or is "".
func (c Check) Excuse(ctx context.Context, addon config.Addon) (string, error) {
	replicas, err := c.Servers[0].Replicas(ctx, metav1.NamespaceSystem, programs[addon])
	if err != nil || replicas == 0 {
		return "its Deployment is missing, or is scaled to 0", err
	}
	pods, err := c.pods(ctx, addon)
	mayRun := func(pod *corev1.Pod) bool { return !slices.Contains(c.Down, pod.Spec.NodeName) }
	if len(pods) > 0 && !slices.ContainsFunc(pods, mayRun) {
		return "its pod is on a node that is not running, or has a fault", nil
	}
	return "", err
}

// Works fails while an add-on does not.
func (c Check) Works(ctx context.Context, addon config.Addon) error {
	pods, err := c.pods(ctx, addon)
	if err == nil {
		err = readiness.AnyReady(pods)
	}
	switch {
	case err != nil:
	case addon == config.Metrics:
		err = parallel.UntilError(ctx, c.Servers, c.metricsAnswer)
	default:
		err = errors.Join(c.gatewayClassAccepted(ctx), c.ingressAnswers(ctx))
	}
	if err != nil {
		// A metrics-server that has just started may refuse anyone.
		const advice = "see 'kubectl logs --namespace kube-system deployment/%s'"
		return retry.Transient(fmt.Errorf("%w; "+advice, err, programs[addon]))
	}
	return nil
}

var metricsAPI = schema.GroupVersion{Group: "metrics.k8s.io", Version: "v1beta1"}

// metricsAnswer passes once 'kubectl top' works through one API server.
func (c Check) metricsAnswer(ctx context.Context, api *kube.Client) error {
	root := "/apis/" + metricsAPI.String()
	measured, err := api.ListNames(ctx, root+"/nodes")
	if err != nil {
		return fmt.Errorf("the metrics API does not answer: %w", err)
	}
	for _, n := range c.Nodes {
		if !slices.Contains(measured, n.KubernetesName) {
			return fmt.Errorf("there are no metrics yet from port 10250 of the node %s", n.KubernetesName)
		}
	}
	pods, err := api.ListNames(ctx, root+"/namespaces/kube-system/pods")
	if err != nil || len(pods) == 0 {
		return errors.Join(errors.New("there are no metrics of pods yet"), err)
	}
	return api.CheckDiscovery(ctx, metricsAPI)
}

// gatewayClassAccepted shows that Traefik has found the Gateway API's kinds, and may read them.
func (c Check) gatewayClassAccepted(ctx context.Context) error {
	like := &unstructured.Unstructured{}
	like.SetAPIVersion("gateway.networking.k8s.io/v1")
	like.SetKind("GatewayClass")
	like.SetName(programs[config.Ingress])
	live, err := c.Servers[0].Lookup(ctx, like)
	// A user who has no use for it may have deleted it.
	if live == nil {
		return err
	}
	var class struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &class); err != nil {
		return err
	}
	if !meta.IsStatusConditionTrue(class.Status.Conditions, "Accepted") {
		return errors.New("the GatewayClass traefik has not been accepted")
	}
	return nil
}

// ingressAnswers only connects, since a request would reach a user's application.
func (c Check) ingressAnswers(ctx context.Context) error {
	service, err := c.Servers[0].Services(metav1.NamespaceSystem).Get(ctx, programs[config.Ingress], metav1.GetOptions{})
	if err != nil {
		return err
	}
	address := net.JoinHostPort(service.Spec.ClusterIP, fmt.Sprint(IngressPorts[0].Port))
	return parallel.UntilError(ctx, c.Nodes, func(ctx context.Context, n readiness.Target) error {
		conn, err := n.Dial(ctx, "tcp", address)
		if err != nil {
			return fmt.Errorf("the Service traefik does not answer on the node %s: %w", n.Name(), err)
		}
		_ = conn.Close()
		return nil
	})
}
