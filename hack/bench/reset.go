package main

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const controlPlane = name + "-control-plane"

// volumePod is a namespace, and in it a pod with a volume. It takes the pod's image.
const volumePod = `kubectl create namespace bench
kubectl -n bench create --filename=- <<END
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: db, image: "$1", volumeMounts: [{name: data, mountPath: /data}]}]}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}
END
kubectl -n bench rollout status statefulset/db --timeout=10m
`

// leftovers are ten running pods, a volume, a CRD, and a webhook that refuses every pod.
const leftovers = volumePod + `kubectl -n bench create deployment web --image="$1" --replicas=9
kubectl -n bench rollout status deployment/web --timeout=10m
kubectl create --filename=- <<END
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.invalid}
spec:
  group: example.invalid
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: bench}
webhooks:
- name: bench.example.invalid
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: bench, name: absent}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
END
`

func onControlPlane(ctx context.Context, t tool, script string, args ...string) error {
	return do(ctx, t.binary, append([]string{"exec", controlPlane, "--", "bash", "-ec", script, "bash"}, args...)...)
}

// runMetered returns the most memory that the command has had, in bytes.
func runMetered(ctx context.Context, binary string, args ...string) (int64, error) {
	command := exec.CommandContext(ctx, binary, args...)
	if printed, err := command.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%s %s: %w\n%s", binary, strings.Join(args, " "), err, printed)
	}
	return command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10, nil
}

// timeUntilUsable times a command until a new pod has resolved a name, and returns the command's memory.
func (b *bench) timeUntilUsable(ctx context.Context, work string, t tool, s shape, args ...string) (int64, error) {
	began := time.Now()
	memory, err := runMetered(ctx, t.binary, args...)
	if err != nil {
		return 0, err
	}
	usable, err := b.awaitUsable(ctx, t, s.controlPlanes+s.workers)
	if err == nil {
		b.results.addTime(work, t.name, usable.Sub(began))
	}
	return memory, err
}

func (s shape) reset() string { return s.String() + ": reset, usable" }

func (b *bench) measureReset(ctx context.Context, t tool, s shape) error {
	if err := onControlPlane(ctx, t, leftovers, t.pause); err != nil {
		return err
	}
	_, err := b.timeUntilUsable(ctx, s.reset(), t, s, "reset", "cluster")
	return err
}

func (b *bench) measureManyObjects(ctx context.Context, t tool) error {
	if err := do(ctx, t.binary, "create", "cluster", "--image", t.image); err != nil {
		return err
	}
	for _, thousands := range []int{5, 50} {
		if err := b.createObjects(ctx, thousands*1000); err != nil {
			return err
		}
		work := fmt.Sprintf("reset after %d,000 objects", thousands)
		memory, err := b.timeUntilUsable(ctx, work+", usable", t, single, "reset", "cluster")
		if err != nil {
			return err
		}
		b.results.addSize("the client's memory in a "+work, t.name, memory)
	}
	return nil
}

// createObjects makes ConfigMaps of 1 kB.
func (b *bench) createObjects(ctx context.Context, count int) error {
	api, err := b.connect()
	if err != nil {
		return err
	}
	data := map[string]string{"text": strings.Repeat("x", 1000)}
	var group errgroup.Group
	const clients = 16
	for client := range clients {
		group.Go(func() (err error) {
			for i := client; i < count && err == nil; i += clients {
				object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("bench-", i)}, Data: data}
				_, err = api.ConfigMaps(metav1.NamespaceDefault).Create(ctx, object, metav1.CreateOptions{})
			}
			return err
		})
	}
	return group.Wait()
}

const pairCreated, pairStarted = "1 + 1: usable", "1 + 1: start, usable"

func (b *bench) measurePairStart(ctx context.Context, t tool) error {
	pair := shape{1, 1}
	create := []string{"create", "cluster", "--workers", "1", "--image", t.image}
	if _, err := b.timeUntilUsable(ctx, pairCreated, t, pair, create...); err != nil {
		return err
	}
	if err := do(ctx, t.binary, "stop", "cluster"); err != nil {
		return err
	}
	_, err := b.timeUntilUsable(ctx, pairStarted, t, pair, "start", "cluster")
	return err
}
