package kubeadm

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/kubeadm/render"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/software"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/crashloop"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// UpgradePolicy is Kubernetes' own.
func (*Driver) UpgradePolicy() distro.UpgradePolicy { return distro.UpgradePolicy{MaxKubeletSkew: 3} }

var (
	stagedScript = node.ShellScript{Name: "kubeadm-staged", Source: `PATH=$1:$PATH; shift; exec "$@"`}

	// upgradeScript writes to a file, so that kubeadm can finish or roll back after its client has gone.
	// The lock has the next client wait for that. kubeadm's older copies of etcd go once it has succeeded.
	upgradeScript = node.ShellScript{Name: "kubeadm-upgrade", Source: `log=/etc/kindlike/kubeadm-upgrade.log
exec 9>>"$log"
flock 9
older=$(echo /etc/kubernetes/tmp/kubeadm-*[0-9])
"$@" >"$log" 2>&1 </dev/null || { tail -n 20 "$log" >&2; exit 1; }
set -f
rm -rf $older`}
)

// staged has a command find the new kubeadm, whether or not that has been installed yet.
func (m maintainer) staged(command ...string) []string {
	return stagedScript.Args(append([]string{software.StagingDir(m.member.Version)}, command...)...)
}

// Stage lets the add-ons' new images run under AlwaysPullImages, which they do before the workers are upgraded.
func (m maintainer) Stage(ctx context.Context) error {
	files := m.of(m.member).Files
	i := slices.IndexFunc(files, func(file tarstream.File) bool { return file.Path == render.ImagesEnv })
	if i < 0 {
		return nil
	}
	if err := node.ReplaceFile(ctx, m.member, files[i]); err != nil {
		return err
	}
	return node.Exec(ctx, m.member, "systemctl", "try-restart", "kindlike-images.service")
}

// Upgrade runs "kubeadm upgrade", and then the new kubelet with the node's own settings.
func (m maintainer) Upgrade(ctx context.Context, first bool, install func(context.Context) error) error {
	stamp := render.StampPatch(string(distro.APIServer), m.member.Version.String())
	if err := m.writeConfig(ctx, stamp); err != nil {
		return err
	}
	// kubeadm goes by the cluster's ConfigMap, which has the tag of the old etcd.
	if first {
		if err := m.sharedPhases(ctx, "upload-config/all"); err != nil {
			return err
		}
	}
	// The add-ons' images are there, a CoreDNS that kubeadm cannot migrate is kept, and the cluster has been checked.
	ignored := "CoreDNSUnsupportedPlugins,CoreDNSMigration,CreateJob,ControlPlaneNodesReady,SystemVerification"
	command := []string{"kubeadm", "upgrade", "node"}
	if first {
		command = []string{"kubeadm", "upgrade", "apply", m.member.Version.String(), "--yes", "--allow-experimental-upgrades"}
	}
	command = m.staged(append(command, "--patches", render.PatchesDir, "--ignore-preflight-errors="+ignored)...)
	crashloop.Need(ctx, m.member.Name())
	done := progress.WaitingOn(ctx, func() string { return "kubeadm is replacing the node's components" })
	err := m.hurrying(ctx, func() error {
		_, err := upgradeScript.Run(ctx, m.member, command...)
		return err
	})
	done()
	if err != nil {
		return fmt.Errorf("kubeadm upgrade: %w", err)
	}
	if err := install(ctx); err != nil {
		return err
	}
	// A new kubelet gives the static pods other UIDs. It would start them beside the old ones, and kill those
	// seconds later, when the node already counts as healthy.
	if m.member.ControlPlane() {
		if err := m.StopEtcd(ctx); err != nil {
			return err
		}
	}
	return inTurn(m.phases("kubelet-start"), m.resumeKubelet)(ctx, m.member)
}

// syncOftenScript lasts until kubeadm writes the kubelet's config again.
var syncOftenScript = node.ShellScript{Name: "kubelet-sync-often", Source: `
sed -i 's/^syncFrequency:.*/syncFrequency: 2s/' /var/lib/kubelet/config.yaml
systemctl restart kubelet.service`}

// hurrying shortens kubeadm's waits for a control plane's mirror pods, which would add up to minutes.
// The kubelet updates one that it has failed to update only when it next syncs the pod.
func (m maintainer) hurrying(ctx context.Context, upgrade func() error) error {
	if !m.member.ControlPlane() {
		return upgrade()
	}
	if _, err := syncOftenScript.Run(ctx, m.member); err != nil {
		return err
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watching.Go(func() { stopUselessAPIServer(ctx, m.member) })
	return upgrade()
}

// FinishUpgrade adds what kubeadm has left out of the kube-proxy that it wrote after the last control plane.
func (m maintainer) FinishUpgrade(ctx context.Context) error { return m.tuneProxy(ctx, m.member) }
