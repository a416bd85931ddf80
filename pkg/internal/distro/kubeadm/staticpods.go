package kubeadm

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/yaml"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// steadyFor is how long a container must run to count as started. One that refuses a setting exits sooner.
const steadyFor = 3 * time.Second

func manifestOf(pod string) string { return "/etc/kubernetes/manifests/" + pod + ".yaml" }

// awaitStaticPod returns when a static pod runs as its manifest is now, which their stamps show.
func awaitStaticPod(ctx context.Context, n node.Node, name string) error {
	crashloop.Need(ctx, n.Name())
	stamp, err := stampOf(ctx, n, name)
	if err != nil {
		return err
	}
	var running string
	var since time.Time
	return retry.Do(ctx, func(time.Duration) time.Duration { return time.Second / 2 }, func() error {
		id, err := runningContainer(ctx, n, name, stamp)
		if id != running {
			running, since = id, time.Now()
		}
		if err == nil && (id == "" || time.Since(since) < steadyFor) {
			return fmt.Errorf("%s has not started with its settings", name)
		}
		return err
	})
}

func stampOf(ctx context.Context, n node.Node, name string) (string, error) {
	text, err := n.ReadFile(ctx, manifestOf(name))
	if err != nil {
		return "", err
	}
	var manifest metav1.PartialObjectMetadata
	if err := yaml.Unmarshal(text, &manifest); err != nil {
		return "", fmt.Errorf("%s: %w", manifestOf(name), err)
	}
	return manifest.Annotations[cri.SettingsAnnotation], nil
}

// stopUselessAPIServer stops one whose manifest has been replaced, and once, one whose etcd is being replaced.
// The kubelet would wait half a minute for that one's answer before it starts the new etcd.
// Nothing but time depends on it, so it ignores errors.
func stopUselessAPIServer(ctx context.Context, n node.Node) {
	const name = string(distro.APIServer)
	hadEtcd := false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if stamp, err := stampOf(ctx, n, name); err == nil {
			_, _ = runningContainer(ctx, n, name, stamp)
		}
		running, err := cri.List(ctx, n, cri.Running)
		if err != nil {
			return
		}
		hasEtcd := slices.ContainsFunc(running, func(c cri.Container) bool { return c.Metadata.Name == etcdPod })
		if hadEtcd && !hasEtcd {
			_ = node.Exec(ctx, n, cri.StopCommand(name)...)
		}
		hadEtcd = hasEtcd
	}, time.Second)
}

// runningContainer returns the ID of a static pod's container if that has a stamp. It stops one that has another.
func runningContainer(ctx context.Context, n node.Node, name, stamp string) (string, error) {
	running, err := cri.List(ctx, n, cri.Running)
	i := slices.IndexFunc(running, func(c cri.Container) bool { return c.Metadata.Name == name })
	if err != nil || i < 0 {
		return "", err
	}
	sandboxes, err := cri.Sandboxes(ctx, n)
	isCurrent := func(s cri.Sandbox) bool {
		return s.Metadata.UID == running[i].Labels.PodUID && s.Annotations.Settings == stamp
	}
	if err != nil || slices.ContainsFunc(sandboxes, isCurrent) {
		return running[i].ID, err
	}
	// The kubelet would give an API server half a minute to wait for its watches.
	return "", node.Exec(ctx, n, "crictl", "--timeout=1m", "stop", "--timeout=2", running[i].ID)
}
