// Package kubelet stops and starts Kubernetes on a running machine: the kubelet's service, and the pods.
// It needs no API server.
package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// Service is the systemd unit that runs a node's kubelet.
type Service struct {
	node.Node
	Unit string
}

// On returns the service of a node with a role.
func On(n node.Node, requirements node.HostRequirements, role config.Role) Service {
	return Service{Node: n, Unit: cmp.Or(requirements.Services[role], "kubelet.service")}
}

// cgroups finds and thaws the frozen cgroups of the unit $1 and of pods, and no others of a host.
// runc leaves one behind if it is ended while it changes a container.
const cgroups = `frozen() {
  for group in /sys/fs/cgroup/freezer /sys/fs/cgroup; do
    grep -rlsx -e FROZEN -e FREEZING -e 1 --include=freezer.state --include=cgroup.freeze \
      "$group/kubelet.slice" "$group"/kubepods* \
      "$group/system.slice/containerd.service" "$group/system.slice/$1" || true
  done
}
thaw() {
  frozen "$1" | while read -r file; do
    case $file in *.state) echo THAWED ;; *) echo 0 ;; esac 2>/dev/null >"$file" || true
  done
}
`

var (
	checkScript = node.ShellScript{Name: "kubelet-check", Source: cgroups + `
if [ -n "$(frozen "$1")" ] && sleep 0.5 && [ -n "$(frozen "$1")" ]; then echo "has a frozen cgroup"
elif ! systemctl is-active --quiet "$1"; then echo "is not running its kubelet"
fi`}

	// k3s does not finish starting until it has a quorum, which may need the other nodes.
	startScript = node.ShellScript{Name: "kubelet-start", Source: cgroups + `thaw "$1"
systemctl cat "$1" >/dev/null 2>&1 || exit 0
if [ "$1" != kubelet.service ]; then exec systemctl start --no-block "$1"; fi
systemctl start "$1" && exit 0
systemctl is-failed --quiet ` + etcdUnit + ` || exit 1
journalctl --identifier=etcd-tmpfs.sh --output=cat --lines=1 >&2
exit 65`}

	steadyScript = node.ShellScript{Name: "kubelet-steady", Source: `pid() { systemctl show --value -p MainPID "$1"; }
before=$(pid "$1")
sleep 1
[ "$before" != 0 ] && [ "$before" = "$(pid "$1")" ] || { echo "$1 has exited" >&2; exit 1; }`}

	restartScript = node.ShellScript{Name: "kubelet-restart", Source: `systemctl restart "$1"`}

	stopScript = node.ShellScript{Name: "kubelet-stop", Source: cgroups + `thaw "$1"
systemctl stop "$1" || ! systemctl cat "$1" >/dev/null 2>&1`}
)

// Check says what Start would repair, as a clause that follows the node's name, or is "".
func (s Service) Check(ctx context.Context) (string, error) {
	fault, err := checkScript.Run(ctx, s, s.Unit)
	return strings.TrimSpace(fault), err
}

// Start starts the service if it is installed, and thaws what is frozen. The kubelet then starts the pods.
func (s Service) Start(ctx context.Context) error {
	_, err := startScript.Run(ctx, s, s.Unit)
	if errors.Is(err, node.ExitStatus(65)) {
		return fmt.Errorf("%w: %w", ErrEtcdData, err)
	}
	return err
}

// Stop stops the service, and leaves the pods running.
func (s Service) Stop(ctx context.Context) error {
	_, err := stopScript.Run(ctx, s, s.Unit)
	return err
}

// Restart has the service read its files again, and leaves the pods running.
func (s Service) Restart(ctx context.Context) error {
	_, err := restartScript.Run(ctx, s, s.Unit)
	return err
}

// CheckSteady fails if the service does not go on running. A kubelet answers for a moment before it refuses a setting.
func (s Service) CheckSteady(ctx context.Context) error {
	_, err := steadyScript.Run(ctx, s, s.Unit)
	return err
}
