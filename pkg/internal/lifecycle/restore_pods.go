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
		if len(removed) > 0 {
			return cmp.Or(p.kill(ctx, n, removed, exists), fmt.Errorf("%d removed pods have not stopped", len(removed)))
		}
		for _, sandbox := range sandboxes {
			exists[sandbox.Metadata.UID] = true
		}
		starting = filter(starting, func(uid string) bool { return !exists[uid] && !p.hasEnded(uid) })
		// The kubelet keeps the directory of a pod whose volume it cannot unmount.
		if len(starting) > 0 && time.Since(began) < 2*p.ProbeTimeout() {
			return fmt.Errorf("the kubelet is still starting %d removed pods", len(starting))
		}
		p.noteEnded(starting...)
		return nil
	})
}

func (p *restorePass) podUIDs(ctx context.Context) (map[string]bool, error) {
	pods, err := p.objectStore().Read(ctx, "pods/")
	exists := map[string]bool{}
	for _, o := range pods {
		exists[string(o.Meta().UID)] = true
	}
	return exists, err
}

func (p *restorePass) kill(ctx context.Context, n *observe.Node, removed []cri.Sandbox, exists map[string]bool) error {
	if err := p.checkLateWriters(ctx, n, exists); err != nil {
		return err
	}
	var ids []string
	for _, sandbox := range removed {
		ids = append(ids, sandbox.ID)
		p.noteEnded(sandbox.Metadata.UID)
	}
	return cri.Kill(ctx, n, ids)
}

func (p *restorePass) noteEnded(uids ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended.Insert(uids...)
}

func (p *restorePass) hasEnded(uid string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ended.Has(uid)
}
