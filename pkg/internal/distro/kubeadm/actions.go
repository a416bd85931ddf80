package kubeadm

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/kubeadm/render"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// inTurn does one action after another.
func inTurn(actions ...distro.Action) distro.Action {
	return func(ctx context.Context, member distro.Member) error {
		for _, do := range actions {
			if err := do(ctx, member); err != nil {
				return err
			}
		}
		return nil
	}
}

func (in *installer) writeFiles(ctx context.Context, member distro.Member) error {
	files, err := in.filesOf(member)
	if err != nil {
		return err
	}
	if err := node.WriteNewFiles(ctx, member, files...); err != nil {
		return fmt.Errorf("%w\nIf extraMounts put files in /etc/kubernetes/pki or /kind, "+
			"mount them elsewhere: kindlike makes its own", err)
	}
	if err := in.addUsersPatches(ctx, member); err != nil {
		return err
	}
	if !in.SharedKernel && member.ControlPlane() {
		return in.eachPhase([]string{"preflight"}, preflight)(ctx, member)
	}
	return nil
}

// addUsersPatches has the user's directory of patches join ours, since kubeadm reads only one.
func (in *installer) addUsersPatches(ctx context.Context, member distro.Member) (err error) {
	if theirs := in.of(member).UserPatchesDir; theirs != "" {
		// A probe can have only one handler, so ours make way for the user's own.
		const script = `cp --recursive --dereference -- "$1/." "$2"
if grep -qs Probe -- "$1"/kube-apiserver*; then rm -f "$3"; fi`
		_, err = node.Script(ctx, member, script, theirs, render.PatchesDir, render.TCPProbesPatch)
	}
	return err
}

func awaitServing(ctx context.Context, controlPlane distro.Member) error {
	return controlPlane.API.AwaitServing(ctx)
}

// awaitNearlyReady returns when the API server is halfway through making its roles. The rest takes it less
// time than the kubelet needs to start a pod. Controllers that were started sooner would be refused, and back off.
// A server that is slow to get halfway may outlast the controller manager's timeout, and has to be ready.
func awaitNearlyReady(ctx context.Context, controlPlane distro.Member) error {
	const brisk = 4 * time.Second
	began := time.Now()
	if err := controlPlane.API.AwaitFirstBinding(ctx); err != nil || time.Since(began) < brisk {
		return err
	}
	return controlPlane.API.AwaitReady(ctx)
}

// awaitAPI returns when an API server will serve admin.conf.
func awaitAPI(ctx context.Context, controlPlane distro.Member) error {
	if err := controlPlane.API.AwaitReady(ctx); err != nil {
		return err
	}
	return controlPlane.API.MakeAdmins(ctx, "kubeadm:cluster-admins")
}

const proxyPhase = "addon/kube-proxy"

func (in *installer) installProxy(ctx context.Context, via distro.Member) error {
	return inTurn(in.earlyPhases(proxyPhase), in.tuneProxy)(ctx, via)
}

// tuneProxy gives kube-proxy a share of the CPU. With none, it starts after the pods that wait for it.
func (in *installer) tuneProxy(ctx context.Context, via distro.Member) error {
	if in.Config.NoTuning || in.of(via).Skips(proxyPhase) {
		return nil
	}
	return via.API.RequestCPU(ctx, metav1.NamespaceSystem, "kube-proxy", "50m")
}

// letNodesReadConfig is for the ConfigMaps that the cluster's own pods mount. A kubelet may hear of its first pods
// before the node authorizer does. It would be refused, and back off for seconds.
func (in *installer) letNodesReadConfig(ctx context.Context, via distro.Member) error {
	if in.Config.NoTuning {
		return nil
	}
	return via.API.LetGroupRead(ctx, "kindlike:system-pods-config", "system:nodes",
		"coredns", "kube-proxy", "kube-root-ca.crt")
}

func (in *installer) joinWorker(ctx context.Context, worker distro.Member) error {
	args := []string{"kubeadm", "join", "--config", in.configPath()}
	if in.SharedKernel {
		// In a container, preflight would judge the host's kernel and try to pull images.
		args = append(args, "--skip-phases=preflight")
	}
	return allowingCgroupV1(args, func(command []string) error { return node.Exec(ctx, worker, command...) })
}
