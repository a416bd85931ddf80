package kubeadm

import (
	"context"
	"crypto/rand"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/kubeadm/render"
	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/cri"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/steps"
)

const etcdPod = "etcd"

func (m maintainer) EtcdDir() string { return m.of(m.member).EtcdDir() }

func (m maintainer) StopEtcd(ctx context.Context) error {
	if err := m.kubelet().Stop(ctx); err != nil {
		return err
	}
	pods := append([]string{etcdPod, string(distro.APIServer)}, kube.Elected...)
	return node.Exec(ctx, m.member, cri.StopCommand(pods...)...)
}

// StartAlone starts etcd twice: the flag that drops the other members would do so again at every later start.
func (m maintainer) StartAlone(ctx context.Context) error {
	for _, once := range [][]tarstream.File{{render.ForceNewClusterPatch()}, nil} {
		// A kubelet that has not reached the API since it started cannot replace a static pod.
		if err := m.StopEtcd(ctx); err != nil {
			return err
		}
		if err := m.writeConfig(ctx, append(once, render.StampPatch(etcdPod, rand.Text()))...); err != nil {
			return err
		}
		// The member's own config lists no other members, which matters if it has no data.
		if err := node.WriteFiles(ctx, m.member, distro.Private(etcdConfigPath, m.of(m.member).Config)); err != nil {
			return err
		}
		if err := inTurn(m.phases("etcd/local"), m.resumeKubelet)(ctx, m.member); err != nil {
			return err
		}
		if err := awaitStaticPod(ctx, m.member, etcdPod); err != nil {
			return err
		}
		if err := kube.Retry(ctx, func() error { return m.member.Etcd.Health(ctx).Problem }); err != nil {
			return err
		}
	}
	return m.member.API.AwaitReady(ctx)
}

func (m maintainer) resumeKubelet(ctx context.Context, _ distro.Member) error {
	return m.kubelet().Start(ctx)
}

func (m maintainer) Rejoin(plan *steps.Plan, via distro.Member) {
	// A recovery that was cut off may have left a patch.
	clean := func(ctx context.Context, _ distro.Member) error { return m.writeConfig(ctx) }
	cleaned := plan.Then(m.member.Step(distro.RejoiningEtcd, "Writing the config", clean))
	m.planEtcd(plan, m.member, via, m.resumeKubelet, []*steps.Step{cleaned})
}
