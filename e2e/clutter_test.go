//go:build e2e

package e2e

import (
	"context"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Everything that these scripts make or change has the word "clutter" in it. They run on a control plane.
const (
	clutterWorkloads = `kubectl create --validate=false --filename=- <<'END'
apiVersion: v1
kind: Namespace
metadata: {name: clutter}
---
apiVersion: v1
kind: Service
metadata: {name: clutter, namespace: clutter}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: 8000}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: clutter}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 600
      containers: [{name: clutter, image: "` + busybox + `", command: [httpd, -f, -p, "8000"]}]
END
`
	// clutterVolume needs the namespace of clutterWorkloads.
	clutterVolume = `kubectl create --validate=false --filename=- <<'END'
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: clutter}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 600
      containers:
      - name: clutter
        image: "` + busybox + `"
        command: [sh, -c, 'while :; do date >>/data/log; sleep 1; done']
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
END
`
	awaitClutterWorkloads = "kubectl -n clutter rollout status deployment/web --timeout=3m\n"
	awaitClutterVolume    = "kubectl -n clutter rollout status statefulset/db --timeout=3m\n"

	clutterStuckResource = `kubectl create --validate=false --filename=- <<'END'
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clutters.example.invalid}
spec:
  group: example.invalid
  scope: Cluster
  names: {kind: Clutter, plural: clutters}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
END
path=/apis/example.invalid/v1/clutters
for try in $(seq 300); do kubectl get --raw $path && break; sleep 0.1; done
kubectl create --raw $path --filename=- <<'END'
{"apiVersion": "example.invalid/v1", "kind": "Clutter",
 "metadata": {"name": "stuck", "finalizers": ["example.invalid/never"]}}
END
kubectl delete --raw $path/stuck
`
	clutterSystem = `kubectl -n kube-system delete role system:controller:token-cleaner
kubectl -n kube-system patch configmap kubeadm-config --patch='{"data": {"clutter": "yes"}}'
`
	clutterNodes = `for node in $(kubectl get nodes --output=name); do
  kubectl patch "$node" --type=merge --patch='{"metadata": {"labels": {"clutter": "yes"}},
    "spec": {"unschedulable": true, "taints": [{"key": "clutter", "effect": "NoSchedule"}]}}'
done
`
	// The webhook refuses every pod, because its Service does not exist.
	clutterWebhook = `kubectl create --validate=false --filename=- <<'END'
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: clutter}
webhooks:
- name: clutter.example.invalid
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: default, name: absent}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
END
`
)

// What a node shows of pods, volumes and Services.
const (
	runningPods  = "crictl ps; crictl pods --state ready"
	volumeFiles  = "find /var/local-path-provisioner -mindepth 1 2>/dev/null || true"
	serviceRules = "iptables-save -t nat"
)

func (c testCluster) onEachNode(script string) (outputs []string) {
	GinkgoHelper()
	for _, node := range c.api(c.name).nodes() {
		outputs = append(outputs, c.onNode(node.Name, script))
	}
	return outputs
}

// makeClutter leaves a cluster as a careless test would.
func (c testCluster) makeClutter(controlPlane string) {
	GinkgoHelper()
	c.onNode(controlPlane, clutterWorkloads+clutterVolume+clutterStuckResource+clutterSystem+
		awaitClutterWorkloads+awaitClutterVolume+clutterNodes+clutterWebhook)
	Eventually(c.api(c.name).admitPod).Should(MatchError(ContainSubstring("clutter.example.invalid")))
	Eventually(c.onNode).WithArguments(controlPlane, serviceRules).Should(ContainSubstring("clutter/clutter"))
}

func (a api) admitPod() error {
	options := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	_, err := a.Pods("default").Create(context.Background(), pod("", "true"), options)
	return err
}

// expectNoClutter does not wait: a reset returns when nothing that it removed still runs or can be reached.
func (c testCluster) expectNoClutter() {
	GinkgoHelper()
	k := c.api(c.name)
	Expect(c.onEachNode(runningPods + "; " + volumeFiles + "; " + serviceRules)).To(HaveEach(containNone("clutter")))
	Expect(k.admitPod()).To(Succeed())
	Expect(k.nodes()).To(HaveEach(HaveField("Spec.Unschedulable", false)))
	objects := k.listObjects()
	Expect(objects.clutter()).To(BeEmpty())
	Expect(objects.uids("roles ")).To(HaveKey("roles kube-system/system:controller:token-cleaner"))
}

func (c testCluster) resetArgs(flags ...string) []string {
	return slices.Concat([]string{"reset", "cluster", "--name", c.name, "--yes"}, flags)
}

func (c testCluster) reset(flags ...string) result {
	GinkgoHelper()
	return c.mustRun(c.resetArgs(flags...)...)
}

func (c testCluster) createSnapshot(name string) {
	GinkgoHelper()
	c.mustRun("create", "snapshot", name, "--name", c.name)
}

// createClone makes one node in a container, whatever the snapshot's cluster had.
func (c testCluster) createClone(from, settings string) {
	GinkgoHelper()
	config := c.configWith(aControlPlane) + settings
	c.typing(config).create(c.name, "--from-snapshot", from, "--config", "-", "--timeout", "10m")
}
