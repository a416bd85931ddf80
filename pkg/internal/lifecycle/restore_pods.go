package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/lifecycle/observe"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/node/kubelet"
)

// killRemoved ends the pods that etcd no longer has. The kubelet would give them their grace periods.
// It would also go on with a sandbox that it has begun, so those are waited for.
func (p *restorePass) killRemoved(ctx context.Context, n *observe.Node) error {
	began := time.Now()
	return kube.Retry(ctx, func() error {
		// In this order, no pod is missed as it moves on, and one that is new is not taken for one that has gone.
		starting, err := kubelet.StartingPods(ctx, n)
		if err != nil {
			return err
		}
		sandboxes, err := cri.Sandboxes(ctx, n)
		if err != nil {
			return err
		}
		exists, err := p.podUIDs(ctx)
		if err != nil {
			return err
		}
		removed := filter(sandboxes, func(s cri.Sandbox) bool { return !s.Static() && !exists[s.Metadata.UID] })
		if err := p.stopSandboxes(ctx, n, removed, exists); err != nil {
			return err
		}
		if err := p.removeLateContainers(ctx, n, removed, exists); err != nil {
			return err
		}
		hasSandbox := setOf(sandboxes, podOf)
		starting = filter(starting, func(uid string) bool { return !exists[uid] && !hasSandbox[uid] })
		// The kubelet keeps the directory of a pod whose volume it cannot unmount.
		if len(starting) > 0 && time.Since(began) < 2*p.ProbeTimeout() {
			return fmt.Errorf("the kubelet is still starting %d removed pods", len(starting))
		}
		return nil
	})
}

func podOf(s cri.Sandbox) string { return s.Metadata.UID }

func (p *restorePass) podUIDs(ctx context.Context) (map[string]bool, error) {
	pods, err := p.objectStore().Read(ctx, "pods/")
	exists := map[string]bool{}
	for _, o := range pods {
		exists[string(o.Meta().UID)] = true
	}
	return exists, err
}

// stopSandboxes fails if there were any to stop, so that the next list shows whether they have.
func (p *restorePass) stopSandboxes(
	ctx context.Context, n *observe.Node, removed []cri.Sandbox, exists map[string]bool,
) error {
	var ids []string
	for _, sandbox := range filter(removed, cri.Sandbox.Ready) {
		ids = append(ids, sandbox.ID)
	}
	if len(ids) == 0 {
		return nil
	}
	if err := p.checkLateWriters(ctx, n, exists); err != nil {
		return err
	}
	return cmp.Or(cri.Kill(ctx, n, ids), fmt.Errorf("%d removed pods have not stopped", len(ids)))
}

// removeLateContainers does the same for containers that were starting as their sandbox stopped, and have outlived it.
func (p *restorePass) removeLateContainers(
	ctx context.Context, n *observe.Node, removed []cri.Sandbox, exists map[string]bool,
) error {
	if len(removed) == 0 {
		return nil
	}
	unfinished, err := cri.Unfinished(ctx, n)
	isRemoved := setOf(removed, podOf)
	var ids []string
	for _, container := range filter(unfinished, func(c cri.Container) bool { return isRemoved[c.Labels.PodUID] }) {
		ids = append(ids, container.ID)
	}
	if len(ids) == 0 {
		return err
	}
	if err := p.checkLateWriters(ctx, n, exists); err != nil {
		return err
	}
	return cmp.Or(cri.Remove(ctx, n, ids), fmt.Errorf("%d containers of removed pods have not stopped", len(ids)))
}
