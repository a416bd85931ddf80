package kubeadm

import (
	"context"
	"fmt"
	"slices"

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
	// The lock has the next client wait for that. Of kubeadm's copies of etcd, only the latest is kept.
	upgradeScript = node.ShellScript{Name: "kubeadm-upgrade", Source: `log=/etc/kindlike/kubeadm-upgrade.log
exec 9>>"$log"
flock 9
rm -rf /etc/kubernetes/tmp/kubeadm-*
"$@" >"$log" 2>&1 </dev/null || { tail -n 20 "$log" >&2; exit 1; }`}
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
	if err := m.writeConfig(ctx); err != nil {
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
	_, err := upgradeScript.Run(ctx, m.member, command...)
	done()
	if err != nil {
		return fmt.Errorf("kubeadm upgrade: %w", err)
	}
	if err := install(ctx); err != nil {
		return err
	}
	return m.phases("kubelet-start")(ctx, m.member)
}

// FinishUpgrade adds what kubeadm has left out of the kube-proxy that it wrote after the last control plane.
func (m maintainer) FinishUpgrade(ctx context.Context) error { return m.tuneProxy(ctx, m.member) }
