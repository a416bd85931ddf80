package readiness

import (
	"context"
	"fmt"
	"net"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

var dnsPodSelector = metav1.ListOptions{LabelSelector: "k8s-app=kube-dns"}

// CheckDNS asks the DNS Service from a node. An answer proves that node's Service rules and pod routes too.
func CheckDNS(ctx context.Context, api *kube.Client, from node.Node, expected Expectation) error {
	service, err := api.Services(metav1.NamespaceSystem).Get(ctx, "kube-dns", metav1.GetOptions{})
	if err != nil {
		return err
	}
	server, name := net.JoinHostPort(service.Spec.ClusterIP, "53"), expected.apiName()
	// Connecting first keeps the resolver's short time-out away from a slow engine.
	conn, err := from.Dial(ctx, "tcp", server)
	if err != nil {
		return err
	}
	defer conn.Close()
	family := "ip6"
	if net.ParseIP(service.Spec.ClusterIP).To4() != nil {
		family = "ip4"
	}
	dial := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	resolver := net.Resolver{PreferGo: true, Dial: dial}
	if _, err := resolver.LookupNetIP(ctx, family, name); err != nil {
		return fmt.Errorf("%s gives no address for %s", server, name)
	}
	return nil
}

// Revise returns what can be expected of a cluster that has been in use. Its user may have
// installed what the config left out, or taken DNS away. down names the Nodes that are not running.
func (e Expectation) Revise(ctx context.Context, api *kube.Client, down []string) (revised Expectation, err error) {
	err = kube.Retry(ctx, func() error {
		revised = e
		pods, err := api.Pods(metav1.NamespaceSystem).List(ctx, dnsPodSelector)
		if err != nil {
			return err
		}
		hasRun := func(pod corev1.Pod) bool {
			return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].ContainerID != ""
		}
		onRunningNode := func(pod corev1.Pod) bool { return !slices.Contains(down, pod.Spec.NodeName) }
		if slices.ContainsFunc(pods.Items, hasRun) {
			revised.NoNetwork = ""
		}
		replicas, err := api.Replicas(ctx, metav1.NamespaceSystem, "coredns")
		if replicas == 0 {
			revised.NoDNS = "CoreDNS is not installed, or is scaled to 0"
		} else if len(pods.Items) > 0 && !slices.ContainsFunc(pods.Items, onRunningNode) {
			revised.NoDNS = "its pods are on nodes that are not running"
		}
		return err
	})
	return revised, err
}

// dnsEndpointsCurrent fails while the DNS Service still leads to an address that a pod had before.
func dnsEndpointsCurrent(ctx context.Context, api *kube.Client) error {
	pods, err := api.Pods(metav1.NamespaceSystem).List(ctx, dnsPodSelector)
	if err != nil {
		return err
	}
	ofService := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=kube-dns"}
	lists, err := api.Discovery.EndpointSlices(metav1.NamespaceSystem).List(ctx, ofService)
	if err != nil {
		return err
	}
	for _, list := range lists.Items {
		for _, endpoint := range list.Endpoints {
			current := slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
				return slices.Contains(pod.Status.PodIPs, corev1.PodIP{IP: endpoint.Addresses[0]})
			})
			if ready := endpoint.Conditions.Ready; !current && (ready == nil || *ready) {
				return fmt.Errorf("the DNS Service still leads to %s, which no pod has", endpoint.Addresses[0])
			}
		}
	}
	return nil
}
