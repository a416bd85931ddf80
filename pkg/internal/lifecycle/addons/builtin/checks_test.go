package builtin

import (
	"fmt"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/kube/readiness"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

const (
	systemPods = "/api/v1/namespaces/kube-system/pods"
	readyPod   = `{"items": [{"spec": {"nodeName": "a"},
		"status": {"conditions": [{"type": "Ready", "status": "True"}]}}]}`
)

var twoNodes = []readiness.Target{
	{Node: node.Absent("a"), KubernetesName: "a"}, {Node: node.Absent("b"), KubernetesName: "b"},
}

func TestMetricsWorkOnlyOnceEveryServerHasAllThatKubectlTopNeeds(t *testing.T) {
	const (
		root   = "/apis/metrics.k8s.io/v1beta1"
		groups = `{"items": [{"metadata": {"name": "metrics.k8s.io"},
			"versions": [{"version": "v1beta1", "freshness": %q}]}]}`
		both = `{"items": [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]}`
	)
	stages := []struct{ lacks, path, document string }{
		{"node a", root + "/nodes", `{"items": [{"metadata": {"name": "a"}}]}`},
		{"node b", root + "/nodes", both},
		{"metrics of pods", root + "/namespaces/kube-system/pods", both},
		{"does not list", "/apis", fmt.Sprintf(groups, "Stale")},
		{"does not list metrics.k8s.io/v1beta1", "/apis", fmt.Sprintf(groups, "Current")},
	}
	first, firstClient := newAPI(t)
	second, secondClient := newAPI(t)
	first.documents[systemPods] = readyPod
	second.documents["/apis"] = `{}`
	for _, stage := range stages {
		first.documents[stage.path] = stage.document
	}
	check := Check{Servers: []*kube.Client{firstClient, secondClient}, Nodes: twoNodes}
	for _, stage := range stages {
		expectError(t, check.Works(t.Context(), config.Metrics), stage.lacks)
		second.documents[stage.path] = stage.document
	}
	noError(t, check.Works(t.Context(), config.Metrics))
}

func TestTheIngressMustBeAcceptedAndAnswerOnTheNodes(t *testing.T) {
	api, client := newAPI(t)
	noError(t, Install(t.Context(), client, config.Ingress, Settings{}))
	check := Check{Servers: []*kube.Client{client}}
	api.documents[systemPods] = `{"items": []}`
	expectError(t, check.Works(t.Context(), config.Ingress), "there are no pods")
	api.documents[systemPods] = readyPod
	expectError(t, check.Works(t.Context(), config.Ingress), "has not been accepted")
	api.documents["/apis/gateway.networking.k8s.io/v1/gatewayclasses/traefik"] = `{"kind": "GatewayClass",
		"apiVersion": "gateway.networking.k8s.io/v1", "status": {"conditions": [{"type": "Accepted", "status": "True"}]}}`
	noError(t, check.Works(t.Context(), config.Ingress))
	check.Nodes = twoNodes[:1]
	expectError(t, check.Works(t.Context(), config.Ingress), "does not answer on the node a")
}

func TestAnAddonIsExcusedIfTheUserHasStoppedIt(t *testing.T) {
	for _, test := range []struct {
		replicas   int
		down, want string
	}{
		{1, "b", ""},
		{1, "a", "its pod is on a node that is not running, or has a fault"},
		{0, "b", "its Deployment is missing, or is scaled to 0"},
	} {
		api, client := newAPI(t)
		const deployment = `{"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"replicas": %d}}`
		api.documents[systemPods], api.documents[metricsDeployment] = readyPod, fmt.Sprintf(deployment, test.replicas)
		got, err := Check{Servers: []*kube.Client{client}, Down: []string{test.down}}.Excuse(t.Context(), config.Metrics)
		if got != test.want || err != nil {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}
