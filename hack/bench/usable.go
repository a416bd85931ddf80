package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

// awaitUsable returns when every node was Ready and a new pod had resolved a name, whichever came later.
// It knows the cluster only by the kubeconfig.
func (b *bench) awaitUsable(ctx context.Context, t tool, nodes int) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	api, err := b.connect()
	if err != nil {
		return time.Time{}, err
	}
	var pod *corev1.Pod
	// A pod is refused until the default ServiceAccount is there.
	if wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		pod, err = api.Pods(metav1.NamespaceDefault).Create(ctx, probe(t.pause), metav1.CreateOptions{})
		return err == nil, nil
	}) != nil {
		return time.Time{}, fmt.Errorf("creating a pod: %w", err)
	}
	if err := awaitReady(ctx, api, nodes); err != nil {
		return time.Time{}, fmt.Errorf("waiting for %d Ready nodes: %w", nodes, err)
	}
	ready := time.Now()
	resolved, err := awaitResolved(ctx, api.Pods(pod.Namespace), pod.Name)
	return slices.MaxFunc([]time.Time{ready, resolved}, time.Time.Compare), err
}

func (b *bench) connect() (corev1client.CoreV1Interface, error) {
	settings, err := clientcmd.BuildConfigFromFlags("", b.kubeconfig())
	if err != nil {
		return nil, err
	}
	settings.QPS = -1
	return corev1client.NewForConfig(settings)
}

// probe borrows the node's own binaries, so that it needs no image that a peer's nodes would have to pull.
func probe(pause string) *corev1.Pod {
	const script = "until getent ahostsv4 kubernetes.default; do sleep 0.1; done"
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}}
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	container := corev1.Container{
		Name: "probe", Image: pause, Command: []string{"/usr/bin/bash", "-c", script},
		Env: []corev1.EnvVar{{Name: "RES_OPTIONS", Value: "timeout:1 attempts:1"}, {Name: "PATH", Value: "/usr/bin"}},
	}
	for _, dir := range []string{"usr", "lib", "lib64"} {
		source := &corev1.HostPathVolumeSource{Path: "/" + dir, Type: new(corev1.HostPathDirectoryOrCreate)}
		volume := corev1.Volume{Name: dir, VolumeSource: corev1.VolumeSource{HostPath: source}}
		mount := corev1.VolumeMount{Name: dir, MountPath: source.Path, ReadOnly: true}
		pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
		container.VolumeMounts = append(container.VolumeMounts, mount)
	}
	pod.Spec.Containers = []corev1.Container{container}
	return pod
}

type watchFunc func(context.Context, metav1.ListOptions) (watch.Interface, error)

// until watches objects until done accepts a change to one.
func until[T any](ctx context.Context, start watchFunc, done func(T) bool) error {
	events, err := start(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		if object, ok := event.Object.(T); !ok {
			return fmt.Errorf("the watch broke: %v", event.Object)
		} else if done(object) {
			return nil
		}
	}
	return errors.Join(errors.New("the watch ended"), ctx.Err())
}

func awaitReady(ctx context.Context, api corev1client.CoreV1Interface, count int) error {
	ready := map[string]bool{}
	return until(ctx, api.Nodes().Watch, func(node *corev1.Node) bool {
		delete(ready, node.Name)
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
				ready[node.Name] = true
			}
		}
		return len(ready) == count
	})
}

// awaitResolved returns when the runtime logged the pod's answer. The nodes share this machine's clock.
func awaitResolved(ctx context.Context, pods corev1client.PodInterface, name string) (time.Time, error) {
	if err := until(ctx, pods.Watch, func(pod *corev1.Pod) bool {
		return pod.Name == name && (pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed)
	}); err != nil {
		return time.Time{}, fmt.Errorf("waiting for the pod: %w", err)
	}
	logged, err := pods.GetLogs(name, &corev1.PodLogOptions{Timestamps: true}).DoRaw(ctx)
	if err != nil {
		return time.Time{}, err
	}
	for line := range strings.Lines(string(logged)) {
		if stamp, text, _ := strings.Cut(line, " "); strings.Contains(text, "kubernetes.default.svc") {
			return time.Parse(time.RFC3339Nano, stamp)
		}
	}
	return time.Time{}, errors.New("the pod ended without an answer: " + string(logged))
}
